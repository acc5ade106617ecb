//! Tests that imports between the top-level modules point one way.

use regex_lite::Regex;
use std::path::Path;
use walkdir::WalkDir;

/// A module may import only those that come after it.
const LAYERS: &[&str] = &[
    "fuzz",
    "cli",
    "hardening",
    "admin",
    "server",
    "http",
    "tenant",
    "runtime",
    "context",
    "capability",
    "exchange",
    "sources",
    "async_call",
    "descriptor",
    "shared_state",
    "filesystem",
    "memory",
    "cluster",
    "telemetry",
    "network",
    "limits",
    "wit",
    "config",
    "property",
];

fn depth(module: &str) -> usize {
    LAYERS.iter().position(|layer| *layer == module).unwrap_or_else(|| panic!("add `{module}` to LAYERS"))
}

#[test]
fn no_module_imports_one_above_it() -> anyhow::Result<()> {
    // Cargo runs a unit test in the folder of its package. By hand, it may be run in that of the workspace.
    let root = ["src", "host/src"].into_iter().map(Path::new).find(|root| root.join("layers.rs").exists());
    let root = root.expect("the test runs in the checkout");
    // `crate::module`, or `crate::{…}` with the modules in the braces.
    let import = Regex::new(r"\bcrate::(?:(\w+)|\{([\w\s,]*)\})")?;
    let mut upward = Vec::new();
    for entry in WalkDir::new(root).min_depth(2) {
        let path = entry?.into_path();
        if path.extension() != Some("rs".as_ref()) {
            continue;
        }
        let folder = path.strip_prefix(root)?.iter().next().unwrap_or_default().to_string_lossy();
        let text = std::fs::read_to_string(&path)?;
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            for found in import.captures_iter(line) {
                let modules = found.get(1).or(found.get(2)).map_or("", |names| names.as_str());
                if modules.split(',').any(|module| depth(module.trim()) < depth(&folder)) {
                    upward.push(format!("{}: {}", path.display(), line.trim()));
                }
            }
        }
    }
    assert!(upward.is_empty(), "these imports point up:\n{}", upward.join("\n"));
    Ok(())
}
