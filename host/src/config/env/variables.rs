//! Reads environment variables as the keys of a table.

use crate::config::parse::values::switch;
use crate::config::parse::{Key, Node, Origin, Problems, Settings, Severity, Value};
use crate::config::system::is_set;
use std::env;

fn variable(name: &str, problems: &mut Problems) -> Option<Node> {
    let value = env::var_os(name).filter(|_| is_set(name))?;
    let origin = Origin::Variable(name.to_owned());
    let text = value.into_string().map_err(|_| problems.add(&origin, "write it in UTF-8")).ok()?;
    Some(Node::text(origin, text.trim()))
}

/// The variables of `S` that are set, as a table with the keys of `S`.
pub fn table<S: Settings>(problems: &mut Problems) -> Node {
    let name_of = |key: &str| if key == "workers" { "PHP_WORKERS".to_owned() } else { key.to_uppercase() };
    let entries = S::KEYS.iter().filter_map(|key| Some((key.name, variable(&name_of(key.name), problems)?)));
    let mut table = Node::table(Origin::Default, entries);
    add_deprecated(&mut table, S::KEYS, problems);
    table
}

/// The variables that OxPHP has deprecated, each with the key that replaces it. They still work, with a warning, unless
/// that key is set. If two stand for one key, the first wins.
const DEPRECATED: [(&str, &str); 6] = [
    ("WORKER_FILE", "entry_file"),
    ("INDEX_FILE", "entry_file"),
    ("PHP_DENY_DIRS", "php_deny_paths"),
    ("STATIC_CACHE_TTL", "static_max_age"),
    ("STATIC_CACHE", "static_revalidate"),
    ("COMPRESSION_LEVEL", "compression_brotli_level"),
];

/// Adds the deprecated variables that stand for one of `keys`.
fn add_deprecated(table: &mut Node, keys: &[Key], problems: &mut Problems) {
    for (name, key) in DEPRECATED.into_iter().filter(|(_, key)| keys.iter().any(|known| known.name == *key)) {
        let Some(node) = variable(name, problems) else { continue };
        let (origin, Value::Text(text)) = (&node.origin, &node.value) else { continue };
        problems.report(Severity::Notice, origin, format_args!("it is deprecated: use {}", key.to_uppercase()));
        let meaning = |text: String| Node::text(origin.clone(), text);
        match (name, switch(text)) {
            ("COMPRESSION_LEVEL", _) if text == "0" => table.set("compression_encodings", meaning("off".into())),
            _ if table.get(key).is_some() => {}
            ("STATIC_CACHE", Some(is_on)) => table.set(key, meaning((!is_on).to_string())),
            _ => {
                if name == "WORKER_FILE" && !is_set("WORKER_MODE_ENABLED") {
                    table.set("worker_mode_enabled", meaning("true".into()));
                }
                table.set(key, node);
            }
        }
    }
}
