//! How a setting is declared. One declaration gives its field, its key, its variable, its default and its schema.

use super::node::{Node, Value};
use super::problems::Problems;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::marker::PhantomData;

/// What a value may look like, and what it becomes.
pub trait ValueParser {
    type Value;

    /// Reports why, if it gives nothing.
    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value>;

    fn schema() -> Json;
}

/// A form that is one piece of text.
pub trait Scalar {
    type Value;

    /// How it may be written, as JSON Schema's types. With `array`, a list is read as if its items had commas between.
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

/// Its faults never show the text, which may be a secret.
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

/// Blank for none.
pub struct Optional<F>(PhantomData<F>);

impl<F: ValueParser> ValueParser for Optional<F> {
    type Value = Option<F::Value>;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value> {
        if is_blank(node) { Some(None) } else { F::read(node, problems).map(Some) }
    }

    fn schema() -> Json {
        F::schema()
    }
}

/// For a limit that only the tenant of a server with no manifest is without.
pub struct Required<F>(PhantomData<F>);

impl<F: ValueParser> ValueParser for Required<F> {
    type Value = Option<F::Value>;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value> {
        F::read(node, problems).map(Some)
    }

    fn schema() -> Json {
        F::schema()
    }
}

/// An array, or text with commas. Items with faults are left out.
pub struct List<F>(PhantomData<F>);

impl<F: ValueParser> ValueParser for List<F> {
    type Value = Vec<F::Value>;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value> {
        let mut read = |item: &Node| F::read(item, problems);
        Some(match &node.value {
            Value::List(items) => items.iter().filter_map(read).collect(),
            Value::Text(text) => {
                comma_list(text).filter_map(|item| read(&Node::text(node.origin.clone(), item))).collect()
            }
            Value::Table(_) => read(node).into_iter().collect(),
        })
    }

    fn schema() -> Json {
        json!({ "anyOf": [{ "type": "array", "items": F::schema() }, F::schema()] })
    }
}

/// A comma in braces belongs to a glob.
fn comma_list(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0u32;
    let separates = move |character| {
        depth = depth.saturating_add_signed(i32::from(character == '{') - i32::from(character == '}'));
        character == ',' && depth == 0
    };
    text.split(separates).map(str::trim).filter(|item| !item.is_empty())
}

/// A table with any keys.
pub struct Map<F>(PhantomData<F>);

impl<F: ValueParser> ValueParser for Map<F> {
    type Value = BTreeMap<String, F::Value>;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self::Value> {
        let entries = is_table(node, problems).then(|| node.entries().into_iter().flatten())?;
        Some(entries.filter_map(|(key, node)| Some((key.clone(), F::read(node, problems)?))).collect())
    }

    fn schema() -> Json {
        json!({ "type": "object", "additionalProperties": F::schema() })
    }
}

pub fn is_table(node: &Node, problems: &mut Problems) -> bool {
    let is_table = node.entries().is_some() || is_blank(node);
    if !is_table {
        problems.add(&node.origin, "write a table here, like `{ key = \"value\" }`");
    }
    is_table
}
