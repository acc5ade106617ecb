//! Compares this build with the build of Kraal that `BASELINE` names. A machine's speed varies by more than the 2% that
//! this must detect, so both run under load at the same time on one core, and are compared by requests per CPU second.

use crate::footprint::cpu_seconds;
use crate::load::{Target, median};
use crate::support::process::output_of;
use crate::support::{KRAAL, Server, in_parallel};
use std::process::Command;
use std::time::Duration;

const ROUNDS: usize = 21;

/// Runs one round.
fn ratio(servers: [Server; 2], path: &'static str) -> f64 {
    for server in &servers {
        let pid = server.process.0.id().to_string();
        output_of(Command::new("taskset").args(["--all-tasks", "--cpu-list", "--pid", "0", &pid]));
    }
    let efficiency = |seconds| {
        in_parallel(2, |index| {
            let server = &servers[index];
            let target = Target { address: server.address, host: "classic", path, gzip: false };
            let before = cpu_seconds(&[server.process.0.id()]);
            target.load(16, Duration::from_secs(seconds)).requests as f64
                / (cpu_seconds(&[server.process.0.id()]) - before)
        })
    };
    let [_warm_up, measured] = [1, 3].map(efficiency);
    measured[0] / measured[1]
}

/// Prints a row with the ratio of the first server's efficiency to the second's. Each round starts new servers, because
/// a process's memory layout affects its speed.
pub fn print_ratio(title: &str, path: &'static str, start: impl Fn() -> [Server; 2]) {
    let mut ratios = Vec::from_iter((0..ROUNDS).map(|_| ratio(start(), path)));
    ratios.sort_by(f64::total_cmp);
    let low = ratios[ROUNDS / 4];
    let high = ratios[ROUNDS * 3 / 4];
    println!("| {title} | {:.3} | {low:.3} to {high:.3} |", median(ratios.into_iter()));
}

pub fn run() {
    let Ok(other) = std::env::var("BASELINE") else {
        return println!("\nTo compare with another build, set BASELINE to its program.");
    };
    println!("\nBeside {other}, in {ROUNDS} rounds\n\n| Page | Ratio | Middle half |\n|---|--:|--:|");
    for path in ["/hello.php", "/twig.php"] {
        print_ratio(path, path, || [KRAAL, &other].map(|program| crate::build_of_kraal(program, crate::CHILDREN, "")));
    }
}
