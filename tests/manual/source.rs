//! Tables in the manual that repeat a list in the source must agree with it.

use super::markdown::{code_spans, prose};
use crate::support::checkout;

/// The string literals in a source file, from `start` to the next `end`.
fn literals(file: &str, start: &str, end: &str) -> Vec<String> {
    let source = std::fs::read_to_string(checkout().join(file)).unwrap();
    let list = source.split_once(start).unwrap().1.split_once(end).unwrap().0;
    list.split('"').skip(1).step_by(2).map(str::to_owned).collect()
}

/// The code spans in the first column of the table that has this heading row.
fn first_column(page: &str, headings: &str) -> Vec<String> {
    let prose = prose(page);
    let rows = prose.lines().skip_while(|line| *line != headings).take_while(|line| line.starts_with('|'));
    rows.flat_map(|row| code_spans(row.split('|').nth(1).unwrap())).map(str::to_owned).collect()
}

#[test]
fn the_architecture_lists_the_layers_in_their_order() {
    let layers = literals("host/src/layers.rs", "const LAYERS", "];");
    // The layers that are single files exist only for tests.
    let directories = layers.iter().filter(|layer| checkout().join("host/src").join(layer).is_dir());
    let expected = Vec::from_iter(directories.map(|layer| format!("{layer}/")));
    assert_eq!(first_column("docs/internals/architecture.md", "| Module | Subject |"), expected);
}

#[test]
fn every_route_of_the_internal_listener_is_documented() {
    let documented = first_column("docs/reference/observability.md", "| Path | Response |");
    let routes = literals("host/src/admin/routes.rs", "fn route(", "\n}");
    assert!(routes.len() > 5);
    for route in routes {
        assert!(documented.contains(&route), "{route} is not in the table of routes");
    }
}
