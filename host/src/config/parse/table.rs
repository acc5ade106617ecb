//! The `settings!` macro. One declaration gives a setting its field, key, environment variable, default and schema.

use super::node::Node;
use super::origin::Origin;
use super::problems::Problems;
use super::value_parser::{ValueParser, is_table};
use serde_json::{Value as Json, json};
use std::marker::PhantomData;

/// A table with the keys of `S`.
pub struct Table<S>(PhantomData<S>);

impl<S: Settings> ValueParser for Table<S> {
    type Value = S;

    fn read(node: &Node, problems: &mut Problems) -> Option<S> {
        check_keys(node, &[S::KEYS], problems).then(|| S::read(node, problems))
    }

    fn schema() -> Json {
        table_schema(&[S::KEYS])
    }
}

pub struct Key {
    pub name: &'static str,
    pub about: &'static str,
    pub default: &'static str,
    pub schema: fn() -> Json,
}

/// A group of settings. Several groups can share a table.
pub trait Settings: Sized {
    const KEYS: &[Key];

    /// An invalid value is reported and replaced by its default, so that further problems can still be found.
    fn read(table: &Node, problems: &mut Problems) -> Self;

    fn defaults() -> Self {
        Self::read(&Node::empty(), &mut Problems::default())
    }
}

/// Reports the keys that none of `groups` has. Returns false if the node is not a table at all.
pub fn check_keys(table: &Node, groups: &[&[Key]], problems: &mut Problems) -> bool {
    let known = || groups.iter().copied().flatten().map(|key| key.name);
    for (key, node) in table.entries().into_iter().flatten().filter(|(key, _)| known().all(|name| name != *key)) {
        let nearest = known().min_by_key(|name| strsim::damerau_levenshtein(&key.to_lowercase(), name));
        let nearest = nearest.unwrap_or_default();
        problems.add(&node.origin, format_args!("unknown key `{key}`; the nearest known one is `{nearest}`"));
    }
    is_table(table, problems)
}

pub fn table_schema(groups: &[&[Key]]) -> Json {
    let property = |key: &Key| {
        let mut schema = (key.schema)();
        schema["description"] = key.about.trim().into();
        if !key.default.is_empty() {
            schema["default"] = key.default.into();
        }
        (key.name.to_owned(), schema)
    };
    let properties: serde_json::Map<_, _> = groups.iter().copied().flatten().map(property).collect();
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

pub fn read_key<P: ValueParser>(table: &Node, key: &str, default: &str, problems: &mut Problems) -> P::Value {
    let written = table.get(key).and_then(|node| P::read(node, problems));
    written.or_else(|| P::read(&Node::text(Origin::Default, default), problems)).expect("every default is valid")
}

/// Declares a struct of settings, each as `key: Parser = "default"`. A key's comment is its description in the schema.
macro_rules! settings {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[doc = $about:literal])+ $key:ident: $parser:ty = $default:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, PartialEq)]
        pub struct $name {
            $($(#[doc = $about])+ pub $key: <$parser as $crate::config::parse::ValueParser>::Value,)+
        }

        impl $crate::config::parse::Settings for $name {
            const KEYS: &[$crate::config::parse::Key] = &[$($crate::config::parse::Key {
                name: stringify!($key),
                about: concat!($($about),+),
                default: $default,
                schema: <$parser as $crate::config::parse::ValueParser>::schema,
            }),+];

            fn read(table: &$crate::config::parse::Node, problems: &mut $crate::config::parse::Problems) -> Self {
                Self { $($key: $crate::config::parse::read_key::<$parser>(table, stringify!($key), $default, problems),)+ }
            }
        }
    };
}
pub(in crate::config) use settings;
