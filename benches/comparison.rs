//! Puts load on several servers in turn, and prints a table that compares each with the first.

use crate::load::{Load, Target, median};
use crate::support::{Server, current_uid};
use crate::{chart, footprint};
use std::process::Command;
use std::time::Duration;
use tempfile::TempDir;

const ROUNDS: usize = 5;

pub struct Candidate {
    pub name: String,
    pub target: Target,
    pub processes: Vec<u32>,
}

impl Candidate {
    pub fn kraal(mode: &str, server: &Server, host: &'static str, path: &'static str) -> Self {
        let target = Target { address: server.address, host, path, gzip: false };
        Self { name: format!("Kraal, {mode}"), target, processes: vec![server.process.0.id()] }
    }

    /// One round of load, and the CPU seconds that a request takes in it.
    fn measure(&self, connections: usize) -> (Load, f64) {
        let before = footprint::cpu_seconds(&self.processes);
        let load = self.target.load(connections, Duration::from_secs(3));
        // wrk does not count the requests that are under way when it stops, but the server works on them.
        let requests = load.requests as f64 + connections as f64;
        (load, (footprint::cpu_seconds(&self.processes) - before) / requests)
    }
}

/// Starts a copy of the program. Servers that ran the same file would share its pages, and so seem to use less memory.
pub fn serve_copy(original: &str, folder: TempDir, manifest: &str) -> Server {
    let program = folder.path().join("kraal");
    std::fs::copy(original, &program).unwrap();
    std::fs::write(folder.path().join("kraal.toml"), manifest).unwrap();
    Server::start_as(
        Command::new(program).args(["serve", "--user", &current_uid(), "kraal.toml"]),
        folder,
        &[("RUST_LOG", "kraal=info")],
    )
}

pub fn compare(title: &str, candidates: &[Candidate], connections: usize) {
    compare_without("^$", title, candidates, connections);
}

/// All servers must give the same page, but for the parts that match the pattern `varying`.
pub fn compare_without(varying: &str, title: &str, candidates: &[Candidate], connections: usize) {
    let varying = regex_lite::Regex::new(varying).unwrap();
    let page = |target: &Target| varying.replace_all(&target.fetch(), "").into_owned();
    let expected = page(&candidates[0].target);
    for Candidate { name, target, .. } in candidates {
        assert_eq!(page(target), expected, "{name} gives another answer");
        target.load(connections, Duration::from_secs(1));
    }
    let round = |_| candidates.iter().map(|one| one.measure(connections)).unzip();
    let (rounds, cpu_rounds): (Vec<Vec<Load>>, Vec<Vec<f64>>) = (0..ROUNDS).map(round).unzip();

    println!("\n{title}, {connections} connections\n");
    println!(
        "| Server | Requests/s | Ratio | Range | CPU ratio | p50, ms | p99, ms | MiB |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    for (index, Candidate { name, processes, .. }) in candidates.iter().enumerate() {
        let median_of = |figure: fn(&Load) -> f64| median(rounds.iter().map(|round| figure(&round[index])));
        let ratios = || rounds.iter().map(|round| round[index].rate / round[0].rate);
        let min = ratios().fold(f64::MAX, f64::min);
        let max = ratios().fold(0.0, f64::max);
        let rate = median_of(|load| load.rate);
        let ratio = median(ratios());
        let cpu = median(cpu_rounds.iter().map(|round| round[index] / round[0]));
        let memory = footprint::mebibytes(processes);
        let p50 = median_of(|load| load.p50_ms);
        let p99 = median_of(|load| load.p99_ms);
        println!(
            "| {name} | {rate:.0} | {ratio:.2} | {min:.2} to {max:.2} | {cpu:.2} | {p50:.1} | {p99:.1} | {memory:.0} |"
        );
        if let Some(mode) = name.strip_prefix("Kraal").filter(|_| candidates[0].name.contains("PHP-FPM")) {
            chart::add(&format!("{title}{mode}"), ratio);
        }
    }
}
