//! This build beside another of Kraal, which `BASELINE` names. A difference of 2% takes many short rounds to see.

use crate::load::{Target, median};
use crate::support::KRAAL;
use std::time::Duration;

const PAIRS: usize = 31;

pub fn run() {
    let Ok(other) = std::env::var("BASELINE") else {
        return println!("\nTo compare with another build, set BASELINE to its program.");
    };
    println!("\nBeside {other}, in {PAIRS} pairs of rounds\n\n| Page | Ratio | Middle half |\n|---|--:|--:|");
    for path in ["/hello.php", "/twig.php"] {
        let servers = [KRAAL, &other].map(|program| crate::build_of_kraal(program, crate::CHILDREN, ""));
        let targets = servers.each_ref().map(|server| Target { address: server.address, host: "classic", path });
        let rate = |index: usize| targets[index].load(16, Duration::from_secs(1)).rate;
        (0..2).for_each(|index| _ = rate(index));
        // Each goes first in turn.
        let ratio = |pair: usize| if pair.is_multiple_of(2) { rate(0) / rate(1) } else { (rate(1) / rate(0)).recip() };
        let mut ratios = Vec::from_iter((0..PAIRS).map(ratio));
        ratios.sort_by(f64::total_cmp);
        let (low, high) = (ratios[PAIRS / 4], ratios[PAIRS * 3 / 4]);
        println!("| {path} | {:.3} | {low:.3} to {high:.3} |", median(ratios.into_iter()));
    }
}
