//! The variables that OxPHP has deprecated. Each still works, with a warning, unless its successor is set.

use super::form::Key;
use super::node::{Node, Value};
use super::values::switch;
use super::variables::{is_set, variable};
use super::{Problems, Weight};

/// Each with the key that it stands for. Of two for one key, the first wins.
const FORMER: [(&str, &str); 6] = [
    ("WORKER_FILE", "entry_file"),
    ("INDEX_FILE", "entry_file"),
    ("PHP_DENY_DIRS", "php_deny_paths"),
    ("STATIC_CACHE_TTL", "static_max_age"),
    ("STATIC_CACHE", "static_revalidate"),
    ("COMPRESSION_LEVEL", "compression_brotli_level"),
];

/// Adds those that stand for one of `keys`.
pub fn add_to(table: &mut Node, keys: &[Key], problems: &mut Problems) {
    for (name, key) in FORMER.into_iter().filter(|(_, key)| keys.iter().any(|known| known.name == *key)) {
        let Some(node) = variable(name, problems) else { continue };
        let (origin, Value::Text(text)) = (&node.origin, &node.value) else { continue };
        problems.report(Weight::Notice, origin, format_args!("it is deprecated: use {}", key.to_uppercase()));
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
