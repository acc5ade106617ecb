//! The interpreter alone, compared with native PHP. Both have opcache, and neither has a JIT.

use crate::load::median;
use crate::support::process::output_of;
use crate::support::{KRAAL, checkout};
use std::path::Path;
use std::process::Command;

/// Runs a script, whose last word of output is the time that it took.
fn seconds(php: &mut Command, script: &Path) -> f64 {
    php.args(["-d", "opcache.enable_cli=1", "-d", "opcache.file_update_protection=0"]);
    php.args(["-d", "error_reporting=E_ALL&~E_DEPRECATED"]).current_dir(script.parent().unwrap());
    output_of(php.arg(script)).split_whitespace().last().unwrap().parse().unwrap()
}

pub fn run() {
    let source = php_wasm_build::php_source(&php_wasm_build::Cache::open().unwrap()).unwrap();
    println!("\n| Script | Native, s | Kraal, s | Ratio | Range |\n|---|--:|--:|--:|--:|");
    for (name, script) in
        [("Twig render", checkout().join("benches/site/render.php")), ("Zend/bench.php", source.join("Zend/bench.php"))]
    {
        let round = |_| {
            let private = tempfile::tempdir().unwrap();
            let mut native = Command::new(std::env::var("NATIVE_PHP").expect("benches/run unpacks native PHP"));
            let ours = seconds(Command::new(KRAAL).args(["run", "--dir", "/usr/share/php"]), &script);
            (seconds(native.env("TMPDIR", private.path()), &script), ours)
        };
        let rounds: Vec<_> = (0..5).map(round).collect();
        let ratios = || rounds.iter().map(|(native, ours)| ours / native);
        let native = median(rounds.iter().map(|round| round.0));
        let ours = median(rounds.iter().map(|round| round.1));
        let min = ratios().fold(f64::MAX, f64::min);
        let max = ratios().fold(0.0, f64::max);
        println!("| {name} | {native:.2} | {ours:.2} | {:.2} | {min:.2} to {max:.2} |", median(ratios()));
    }
}
