//! Reads environment variables as the keys of a table.

use super::form::Settings;
use super::node::{Node, Origin};
use super::{Problems, former_variables};
use std::env;

/// An empty one counts as unset.
pub fn is_set(name: &str) -> bool {
    env::var_os(name).is_some_and(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
}

pub(super) fn variable(name: &str, problems: &mut Problems) -> Option<Node> {
    let (value, origin) = (env::var_os(name).filter(|_| is_set(name))?, Origin::Variable(name.to_owned()));
    let text = value.into_string().map_err(|_| problems.add(&origin, "write it in UTF-8")).ok()?;
    Some(Node::text(origin, text.trim()))
}

/// The variables of a group that are set, as a table with its keys.
pub(super) fn table<S: Settings>(problems: &mut Problems) -> Node {
    let name_of = |key: &str| if key == "workers" { "PHP_WORKERS".to_owned() } else { key.to_uppercase() };
    let entries = S::KEYS.iter().filter_map(|key| Some((key.name, variable(&name_of(key.name), problems)?)));
    let mut table = Node::table(Origin::Default, entries);
    former_variables::add_to(&mut table, S::KEYS, problems);
    table
}
