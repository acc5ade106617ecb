//! Settings as they were written, in TOML or in variables, each with its origin.

use super::origin::Origin;
use super::problems::Problems;
use std::collections::BTreeMap;
use toml::de::{DeTable, DeValue};

#[derive(Clone, Debug)]
pub struct Node {
    pub origin: Origin,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Numbers and booleans are kept as text too, so that a key is parsed exactly as its variable is.
    Text(String),
    List(Vec<Node>),
    Table(BTreeMap<String, Node>),
}

impl Node {
    pub fn text(origin: Origin, text: impl Into<String>) -> Self {
        Self { origin, value: Value::Text(text.into()) }
    }

    pub fn table<K: Into<String>>(origin: Origin, entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self { origin, value: Value::Table(entries.into_iter().map(|(key, node)| (key.into(), node)).collect()) }
    }

    /// Fills in the keys that this table lacks.
    pub fn with_defaults(mut self, defaults: &[(&str, &str)]) -> Self {
        let entries = defaults.iter().map(|(key, text)| (*key, Self::text(Origin::Default, *text)));
        self.inherit(&Self::table(Origin::Default, entries), 1);
        self
    }

    pub fn empty() -> Self {
        Self::table::<String>(Origin::Default, [])
    }

    /// Parses as much as possible, even if the text has errors. `origin` turns a line number into an origin.
    pub fn from_toml(text: &str, origin: impl Fn(usize) -> Origin, problems: &mut Problems) -> Self {
        let breaks: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let at = |offset: usize| origin(breaks.partition_point(|end| *end < offset) + 1);
        let (table, errors) = DeTable::parse_recoverable(text);
        for error in errors {
            // The line's text is left out, since it may hold a secret.
            problems.add(&error.span().map_or_else(|| origin(0), |span| at(span.start)), error.message());
        }
        convert(DeValue::Table(table.into_inner()), origin(0), &at)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries()?.get(key)
    }

    pub fn entries(&self) -> Option<&BTreeMap<String, Self>> {
        if let Value::Table(entries) = &self.value { Some(entries) } else { None }
    }

    pub fn is_empty(&self) -> bool {
        match &self.value {
            Value::Text(text) => text.trim().is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Table(entries) => entries.is_empty(),
        }
    }

    pub fn set(&mut self, key: &str, node: Self) {
        if let Value::Table(entries) = &mut self.value {
            entries.insert(key.to_owned(), node);
        }
    }

    /// A copy of this table with only these keys.
    pub fn only<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> Self {
        Self::table(self.origin.clone(), keys.into_iter().filter_map(|key| Some((key, self.get(key)?.clone()))))
    }

    pub fn take(&mut self, key: &str) -> Option<Self> {
        if let Value::Table(entries) = &mut self.value { entries.remove(key) } else { None }
    }

    /// The origin of `key`, or of this table if the key is absent.
    pub fn origin_of(&self, key: &str) -> &Origin {
        &self.get(key).unwrap_or(self).origin
    }

    /// The origin of an item of the list `key`.
    pub fn origin_of_item(&self, key: &str, index: usize) -> &Origin {
        match self.get(key).map(|list| &list.value) {
            Some(Value::List(items)) if index < items.len() => &items[index].origin,
            _ => self.origin_of(key),
        }
    }

    /// Copies from `base` the keys that this table lacks. Nested tables are merged likewise, down to `depth` levels.
    pub fn inherit(&mut self, base: &Self, depth: u8) {
        let (Value::Table(own), Value::Table(inherited), 1..) = (&mut self.value, &base.value, depth) else { return };
        for (key, node) in inherited {
            own.entry(key.clone()).and_modify(|own| own.inherit(node, depth - 1)).or_insert_with(|| node.clone());
        }
    }

    /// Flattens the table `key`. TOML reads an unquoted `date.timezone` as a table `date`, but it is one name to PHP.
    pub fn join_dotted_keys(&mut self, key: &str) {
        let Value::Table(own) = &mut self.value else { return };
        let Some(Self { value: Value::Table(entries), .. }) = own.get_mut(key) else { return };
        let mut pending: Vec<_> = std::mem::take(entries).into_iter().collect();
        while let Some((name, node)) = pending.pop() {
            match node.value {
                Value::Table(table) => {
                    pending.extend(table.into_iter().map(|(key, node)| (format!("{name}.{key}"), node)));
                }
                _ => drop(entries.insert(name, node)),
            }
        }
    }
}

fn convert(value: DeValue, origin: Origin, at: &impl Fn(usize) -> Origin) -> Node {
    let value = match value {
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Integer(number) => Value::Text(number.to_string()),
        DeValue::Float(number) => Value::Text(number.to_string()),
        DeValue::Boolean(switch) => Value::Text(switch.to_string()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Array(items) => {
            let items = items.into_iter().map(|item| (at(item.span().start), item.into_inner()));
            Value::List(items.map(|(origin, item)| convert(item, origin, at)).collect())
        }
        DeValue::Table(table) => {
            let entries = table.into_iter().map(|(key, value)| (at(key.span().start), key.into_inner(), value));
            Value::Table(
                entries.map(|(origin, key, value)| (key.into(), convert(value.into_inner(), origin, at))).collect(),
            )
        }
    };
    Node { origin, value }
}
