//! The interpreter's fast paths are ours. A program must print on them exactly what it prints on native PHP.

use crate::support::process::{copy_folder, output_of};
use crate::support::{KRAAL, checkout};
use std::path::Path;
use std::process::Command;

fn native_php() -> Command {
    Command::new(std::env::var_os("NATIVE_PHP").expect("tests/run unpacks native PHP"))
}

/// Returns how many lines the script prints.
fn assert_same_as_native(folder: &Path, script: &str) -> usize {
    let mut lines = 0;
    // The optimiser chooses other opcodes and other kinds of operand.
    for opcache in ["opcache.enable_cli=0", "opcache.enable_cli=1"] {
        let output = |php: &mut Command| {
            php.args([
                "-d",
                opcache,
                "-d",
                "opcache.file_update_protection=0",
                "-d",
                "error_reporting=E_ERROR",
                script,
            ]);
            let run = php.current_dir(folder).output().unwrap();
            assert!(run.status.success(), "{php:?} has ended with {}", run.status);
            run.stdout.split(|byte| *byte == b'\n').map(|line| line.escape_ascii().to_string()).collect::<Vec<_>>()
        };
        let native = output(&mut native_php());
        let ours = output(Command::new(KRAAL).arg("run"));
        for (number, (native, ours)) in native.iter().zip(&ours).enumerate() {
            assert_eq!(ours, native, "{script}, {opcache}, line {number} of the output");
        }
        assert_eq!(ours.len(), native.len());
        lines = native.len();
    }
    lines
}

#[test]
fn generated_programs_print_what_they_print_on_native_php() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("tests/fixtures/interpreter/."), folder.path());
    let seeds: u32 = std::env::var("GENERATED_PROGRAMS").map_or(8, |count| count.parse().unwrap());
    for seed in 1..=seeds {
        let script = format!("seed-{seed}.php");
        let program = output_of(native_php().current_dir(&folder).args(["generate.php", &seed.to_string()]));
        std::fs::write(folder.path().join(&script), program).unwrap();
        assert!(assert_same_as_native(folder.path(), &script) > 1000, "{script} has ended early");
    }
}

#[test]
fn rare_cases_print_what_they_print_on_native_php() {
    assert_same_as_native(&checkout().join("tests/fixtures/interpreter"), "rare-cases.php");
}
