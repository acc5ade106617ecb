//! Fuzz targets for what an operator or a tenant writes.

use super::manifest;
use super::parse::{Line, Node, Origin, Problems};
use super::settings::site::deny;

/// As the keys of a tenant and of `[server]`. No file is opened.
pub fn manifest(data: &[u8]) {
    let problems = &mut Problems::default();
    let file = std::sync::Arc::<std::path::Path>::from("kraal.toml".as_ref());
    let origin = |number| Origin::Manifest(Line { file: file.clone(), number });
    let mut table = Node::from_toml(&String::from_utf8_lossy(data), origin, problems);
    table.join_dotted_keys("ini");
    manifest::read_as_every_table(&table, problems);
    assert_eq!(problems.has_errors(), problems.errors().count() > 0);
}

/// A path on the first line, and then a `.oxphpdeny`.
pub fn deny_rules(data: &[u8]) {
    let (path, file) = data.split_at(data.iter().position(|byte| *byte == b'\n').unwrap_or(0));
    let segments = Vec::from_iter(path.split(|byte| *byte == b'/').filter(|segment| !segment.is_empty()));
    let Ok(rules) = deny::parse_file(file) else { return };
    for script in [None].into_iter().chain((1..=segments.len()).last().map(Some)) {
        let _ = deny::matching_rule(&rules, &segments.join(&b'/'), path.ends_with(b"/"), script);
    }
}
