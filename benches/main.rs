//! Measures Kraal beside nginx + PHP-FPM, in one run on the same cores. `benches/run` starts this.
//!
//! Arguments choose among the benchmarks by name; with none, all run.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod density;
mod front;
mod load;
mod neighbours;
mod peer;
#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
#[path = "../tests/support/mod.rs"]
mod support;

use load::{Load, Target, median};
use peer::Fpm;
use std::time::{Duration, Instant};
use support::process::copy_folder;
use support::services::keys_for;
use support::{Server, checkout, eventually, mocks};

const BENCHMARKS: [(&str, fn()); 9] = [
    ("pages", pages),
    ("backend", backend),
    ("parked", parked),
    ("memory", memory),
    ("neighbours", neighbours::run),
    ("density", density::run),
    ("files", front::files),
    ("overload", front::overload),
    ("stop", front::stop),
];

/// Both servers get this many processes or instances, but for a worker that is to overlap its requests.
const CHILDREN: usize = 4;

fn main() {
    support::raise_descriptor_limit();
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (_, run) in BENCHMARKS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name)) {
        run();
    }
}

/// Serves `benches/site` as the tenants `classic` and `worker`.
fn kraal(workers: usize, keys: &str) -> Server {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("benches/site"), &folder.path().join("site"));
    let tenant = |name: &str, mode: &str| {
        format!(
            "[tenants.{name}]\nhosts = ['{name}']\ndir = 'site'\nworkers = '0:{workers}'\n{mode}\n{keys}
            mounts = [{{ host = '/usr/share/php', guest = '/usr/share/php' }}]\nini.error_reporting = 'E_ALL & ~E_DEPRECATED'
            ini.'opcache.file_update_protection' = 0\n"
        )
    };
    let manifest = "defaults.limits.cpu = 64\nserver.max_connections = 20000\n".to_owned()
        + &tenant("classic", "")
        + &tenant("worker", "mode = 'worker'\nentry = 'worker.php'\nruntime_hooks = 'all'");
    std::fs::write(folder.path().join("kraal.toml"), manifest).unwrap();
    Server::start(folder, &["kraal.toml"], &[("RUST_LOG", "kraal=info")])
}

/// Loads each in turn, round after round, and prints it beside the first.
fn compare(title: &str, targets: &[(&str, Target)], connections: usize) {
    const ROUNDS: usize = 5;
    let expected = targets[0].1.fetch();
    for (name, target) in targets {
        assert_eq!(target.fetch(), expected, "{name} gives another answer");
        target.load(connections, Duration::from_secs(1));
    }
    let rounds: Vec<Vec<Load>> = (0..ROUNDS)
        .map(|_| targets.iter().map(|(_, target)| target.load(connections, Duration::from_secs(3))).collect())
        .collect();

    println!("\n{title}, {connections} connections\n");
    println!("| Server | Requests/s | Ratio | Ratio, least to most | p50, ms | p99, ms |\n|---|--:|--:|--:|--:|--:|");
    for (index, (name, _)) in targets.iter().enumerate() {
        let of = |figure: fn(&Load) -> f64| median(rounds.iter().map(|round| figure(&round[index])));
        let ratios = || rounds.iter().map(|round| round[index].rate / round[0].rate);
        let (least, most) = (ratios().fold(f64::MAX, f64::min), ratios().fold(0.0, f64::max));
        let (rate, ratio, p50, p99) =
            (of(|load| load.rate), median(ratios()), of(|load| load.p50_ms), of(|load| load.p99_ms));
        println!("| {name} | {rate:.0} | {ratio:.2} | {least:.2} to {most:.2} | {p50:.1} | {p99:.1} |");
    }
}

fn pages() {
    let (fpm, kraal) = (Fpm::start(CHILDREN, &[]), kraal(CHILDREN, ""));
    for (title, path) in [("Hello", "/hello.php"), ("A Twig page", "/twig.php")] {
        let ours = |host| Target { address: kraal.address, host, path };
        compare(
            title,
            &[(&fpm.name, fpm.target(path)), ("Kraal, classic", ours("classic")), ("Kraal, worker", ours("worker"))],
            16,
        );
    }
}

fn backend() {
    const PATH: &str = "/backend.php";
    let backend = mocks::http(1, Duration::from_millis(50));
    let fpm = Fpm::start(CHILDREN, &[("HOST", backend.ip().to_string()), ("PORT", backend.port().to_string())]);
    let kraal = kraal(1, &format!("limits.connections = 256\nlimits.concurrent_requests = 512\n{}", keys_for(backend)));
    let worker = Target { address: kraal.address, host: "worker", path: PATH };
    compare(
        "A page that waits 50 ms for a backend",
        &[(&fpm.name, fpm.target(PATH)), ("Kraal, one worker", worker)],
        128,
    );
}

fn resident_kib(server: &Server) -> f64 {
    server.process.kibibytes("VmRSS").into()
}

fn parked() {
    const REQUESTS: u32 = 10_000;
    let keys = "limits = { memory = '4GiB', concurrent_requests = 20000, request_time = '5min', log_rate = 100000 }
        queue_capacity = 20000";
    let kraal = kraal(10, keys);
    kraal.request_to("worker", "/hello.php").send().text();
    let (before, start) = (resident_kib(&kraal), Instant::now());
    let connections: Vec<_> = (0..REQUESTS).map(|_| kraal.request_to("worker", "/park.php").begin()).collect();
    eventually("all to be parked", || (kraal.lines("message", "parked").len() == connections.len()).then_some(()));
    let (after, took) = (resident_kib(&kraal), start.elapsed());
    let each = (after - before) / f64::from(REQUESTS);
    println!("\n{REQUESTS} parked requests: {each:.0} KiB resident each, instances included; parked in {took:.1?}");
}

fn memory() {
    const STEP: u64 = 200_000;
    let kraal = kraal(1, "");
    let target = Target { address: kraal.address, host: "worker", path: "/busy.php?page=1" };
    println!(
        "\nOne worker, with each request suspending\n\n| Requests | Process, MiB | PHP's heap, KiB |\n|--:|--:|--:|"
    );
    let mut served = 0;
    for mark in (0..=5).map(|steps| steps * STEP) {
        while served <= mark {
            served += target.load(64, Duration::from_secs(1)).requests;
        }
        std::thread::sleep(Duration::from_millis(100));
        let heap: f64 = kraal.request_to("worker", "/heap.php").send().text().parse().unwrap();
        println!("| {served} | {:.1} | {:.0} |", resident_kib(&kraal) / 1024.0, heap / 1024.0);
    }
    assert!(kraal.lines("event", "recycled").is_empty() && kraal.lines("event", "instance_lost").is_empty());
}
