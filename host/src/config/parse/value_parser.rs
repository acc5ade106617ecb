//! The traits that parse one setting, and the parsers that wrap another: optional values, lists and maps.

use super::node::{Node, Value};
use super::problems::Problems;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::marker::PhantomData;

/// Parses the value of a setting, and describes it in the JSON Schema.
pub trait ValueParser {
    type Value;

    /// Returns `None` only after it has reported a problem.
    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value>;

    fn schema() -> Json;
}

/// A simpler way to implement `ValueParser`, for a value that is one piece of text.
pub trait Scalar {
    type Value;

    /// The JSON Schema types that the value may have. With `array`, a list is parsed as its items joined by commas.
    const TYPES: &[&str] = &["string"];

    /// The error says what to write instead.
    fn parse(text: &str) -> anyhow::Result<Self::Value>;
}

impl<S: Scalar> ValueParser for S {
    type Value = S::Value;

    fn read(node: &Node, problems: &mut Problems) -> Option<S::Value> {
        let text = match &node.value {
            Value::List(items) if S::TYPES.contains(&"array") => {
                items.iter().map(|item| text_of(item, problems)).collect::<Option<Vec<_>>>()?.join(",")
            }
            _ => text_of(node, problems)?.to_owned(),
        };
        S::parse(&text).map_err(|fix| problems.add(&node.origin, format_args!("cannot use `{text}`: {fix:#}"))).ok()
    }

    fn schema() -> Json {
        json!({ "type": S::TYPES })
    }
}

/// The node's text. The error messages never quote it, since it may be a secret.
pub fn text_of<'a>(node: &'a Node, problems: &mut Problems) -> Option<&'a str> {
    let error = match &node.value {
        Value::Text(text) if !text.contains('\0') => return Some(text),
        Value::Text(_) => "a value cannot hold a zero byte",
        Value::List(_) => "write one value here, not a list",
        Value::Table(_) => "write a plain value here, not a table",
    };
    problems.add(&node.origin, error);
    None
}

fn is_blank(node: &Node) -> bool {
    matches!(&node.value, Value::Text(text) if text.trim().is_empty())
}

/// A value that may be left blank.
pub struct Optional<P>(PhantomData<P>);

impl<P: ValueParser> ValueParser for Optional<P> {
    type Value = Option<P::Value>;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value> {
        if is_blank(node) { Some(None) } else { P::read(node, problems).map(Some) }
    }

    fn schema() -> Json {
        P::schema()
    }
}

/// A value that cannot be blank, but is stored as an `Option`. A manifest cannot switch such a limit off: only a server
/// without a manifest leaves it `None`.
pub struct Required<P>(PhantomData<P>);

impl<P: ValueParser> ValueParser for Required<P> {
    type Value = Option<P::Value>;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value> {
        P::read(node, problems).map(Some)
    }

    fn schema() -> Json {
        P::schema()
    }
}

/// An array, or comma-separated text. Invalid items are reported and left out.
pub struct List<P>(PhantomData<P>);

impl<P: ValueParser> ValueParser for List<P> {
    type Value = Vec<P::Value>;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value> {
        let mut read = |item: &Node| P::read(item, problems);
        Some(match &node.value {
            Value::List(items) => items.iter().filter_map(read).collect(),
            Value::Text(text) => {
                comma_list(text).filter_map(|item| read(&Node::text(node.origin.clone(), item))).collect()
            }
            Value::Table(_) => read(node).into_iter().collect(),
        })
    }

    fn schema() -> Json {
        json!({ "anyOf": [{ "type": "array", "items": P::schema() }, P::schema()] })
    }
}

/// Splits at commas, except for those in braces, which belong to a glob.
fn comma_list(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0u32;
    let separates = move |character| {
        depth = depth.saturating_add_signed(i32::from(character == '{') - i32::from(character == '}'));
        character == ',' && depth == 0
    };
    text.split(separates).map(str::trim).filter(|item| !item.is_empty())
}

/// A table with any keys.
pub struct Map<P>(PhantomData<P>);

impl<P: ValueParser> ValueParser for Map<P> {
    type Value = BTreeMap<String, P::Value>;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value> {
        let entries = is_table(node, problems).then(|| node.entries().into_iter().flatten())?;
        Some(entries.filter_map(|(key, node)| Some((key.clone(), P::read(node, problems)?))).collect())
    }

    fn schema() -> Json {
        json!({ "type": "object", "additionalProperties": P::schema() })
    }
}

/// Whether the node is a table or blank. Anything else is reported.
pub fn is_table(node: &Node, problems: &mut Problems) -> bool {
    let is_table = node.entries().is_some() || is_blank(node);
    if !is_table {
        problems.add(&node.origin, "write a table here, like `{ key = \"value\" }`");
    }
    is_table
}
