//! Loads servers in turn, and prints each beside the first.

use crate::load::{Load, Target, median};
use crate::support::{KRAAL, Server, own_user};
use crate::{chart, footprint};
use std::process::Command;
use std::time::Duration;
use tempfile::TempDir;

const ROUNDS: usize = 5;

pub struct Contender {
    pub name: String,
    pub target: Target,
    pub processes: Vec<u32>,
}

impl Contender {
    pub fn kraal(mode: &str, server: &Server, host: &'static str, path: &'static str) -> Self {
        let target = Target { address: server.address, host, path };
        Self { name: format!("Kraal, {mode}"), target, processes: vec![server.process.0.id()] }
    }
}

pub fn own_kraal(folder: TempDir, manifest: &str) -> Server {
    serve_copy(KRAAL, folder, manifest)
}

/// It runs a copy of the program, or the servers of one comparison would share the cost of its pages.
pub fn serve_copy(original: &str, folder: TempDir, manifest: &str) -> Server {
    let program = folder.path().join("kraal");
    std::fs::copy(original, &program).unwrap();
    std::fs::write(folder.path().join("kraal.toml"), manifest).unwrap();
    Server::start_as(
        Command::new(program).args(["serve", "--user", &own_user(), "kraal.toml"]),
        folder,
        &[("RUST_LOG", "kraal=info")],
    )
}

pub fn compare(title: &str, contenders: &[Contender], connections: usize) {
    let expected = contenders[0].target.fetch();
    for Contender { name, target, .. } in contenders {
        assert_eq!(target.fetch(), expected, "{name} gives another answer");
        target.load(connections, Duration::from_secs(1));
    }
    let round = |_| contenders.iter().map(|one| one.target.load(connections, Duration::from_secs(3))).collect();
    let rounds: Vec<Vec<Load>> = (0..ROUNDS).map(round).collect();

    println!("\n{title}, {connections} connections\n");
    println!(
        "| Server | Requests/s | Ratio | Least to most | p50, ms | p99, ms | MiB |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for (index, Contender { name, processes, .. }) in contenders.iter().enumerate() {
        let of = |figure: fn(&Load) -> f64| median(rounds.iter().map(|round| figure(&round[index])));
        let ratios = || rounds.iter().map(|round| round[index].rate / round[0].rate);
        let (least, most) = (ratios().fold(f64::MAX, f64::min), ratios().fold(0.0, f64::max));
        let (rate, ratio, memory) = (of(|load| load.rate), median(ratios()), footprint::mebibytes(processes));
        let (p50, p99) = (of(|load| load.p50_ms), of(|load| load.p99_ms));
        println!("| {name} | {rate:.0} | {ratio:.2} | {least:.2} to {most:.2} | {p50:.1} | {p99:.1} | {memory:.0} |");
        name.strip_prefix("Kraal").into_iter().for_each(|mode| chart::add(&format!("{title}{mode}"), ratio));
    }
}
