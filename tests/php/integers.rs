//! In the guest, PHP's integers have 64 bits but its sizes only 32. This compares the results at the boundaries with
//! native PHP.

use crate::support::{KRAAL, checkout};
use std::process::Command;

/// Runs `boundaries.php`, and returns a line for each case. After a fatal error, a new process resumes at the next
/// case.
fn outcomes(php: impl Fn() -> Command) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    while lines.last().is_none_or(|line| line != "end") {
        let script = ["-d", "memory_limit=64M", "boundaries.php", &lines.len().to_string()];
        let run = php().current_dir(checkout().join("tests/fixtures")).args(script).output().unwrap();
        let mut output = String::from_utf8(run.stdout).unwrap();
        if !run.status.success() {
            // At its hard memory limit, PHP exits without running shutdown functions.
            output += if run.status.code() == Some(137) { "too large" } else { "crashed" };
        }
        assert!(!output.is_empty());
        lines.extend(output.lines().map(str::to_owned));
    }
    lines
}

#[test]
fn string_and_array_functions_treat_boundary_integers_as_native_php_does() {
    let native = outcomes(|| Command::new(std::env::var_os("NATIVE_PHP").expect("tests/run unpacks native PHP")));
    let ours = outcomes(|| {
        let mut kraal = Command::new(KRAAL);
        kraal.arg("run");
        kraal
    });
    assert!(native.len() > 2000 && native.len() == ours.len(), "{} and {} outcomes", native.len(), ours.len());
    let differences: Vec<_> = native
        .iter()
        .zip(&ours)
        .filter(|(native, ours)| native != ours)
        .map(|(native, ours)| format!("{native}\n{ours}"))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
