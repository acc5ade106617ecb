//! Compares Kraal with nginx + PHP-FPM, in one run on the same cores. `benches/run` starts this.
//!
//! Arguments choose among the benchmarks by name; with none, all run.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod api;
mod applications;
mod baseline;
mod chart;
mod comparison;
mod density;
mod footprint;
mod front;
mod interpreter;
mod load;
mod neighbours;
mod peer;
mod proxy;
#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
#[path = "../tests/support/mod.rs"]
mod support;
mod tasks;

use comparison::{Candidate, compare, serve_copy};
use load::Target;
use peer::Fpm;
use std::time::{Duration, Instant};
use support::process::copy_folder;
use support::services::keys_for;
use support::{Server, checkout, mocks, wait_until};

const BENCHMARKS: [(&str, fn()); 19] = [
    ("pages", pages),
    ("frameworks", applications::frameworks),
    ("wordpress", applications::wordpress),
    ("page-cache", applications::cached_wordpress),
    ("mediawiki", applications::mediawiki),
    ("interpreter", interpreter::run),
    ("backend", backend),
    ("tasks", tasks::run),
    ("parked", parked),
    ("memory", memory),
    ("neighbours", neighbours::run),
    ("scrape", density::scrape),
    ("api", api::run),
    ("baseline", baseline::run),
    ("files", front::files),
    ("proxy", proxy::run),
    ("overload", front::overload),
    ("stop", front::stop),
    ("density", density::run),
];

/// Both servers get this many processes or instances, except where one worker is meant to overlap its requests.
const CHILDREN: usize = 4;

fn main() {
    support::raise_descriptor_limit();
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (_, run) in BENCHMARKS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name)) {
        run();
    }
    chart::write();
}

/// Serves `benches/site` as the tenants `classic` and `worker`.
fn kraal(workers: usize, keys: &str) -> Server {
    build_of_kraal(support::KRAAL, workers, keys)
}

fn build_of_kraal(program: &str, workers: usize, keys: &str) -> Server {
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
    serve_copy(program, folder, &manifest)
}

fn pages() {
    let fpm = Fpm::start(CHILDREN, &[]);
    let modes = ["classic", "worker"];
    for (title, path) in [("Hello", "/hello.php"), ("Twig", "/twig.php")] {
        let servers = modes.map(|_| kraal(CHILDREN, ""));
        let ours = modes.iter().zip(&servers).map(|(mode, server)| Candidate::kraal(mode, server, mode, path));
        compare(title, &Vec::from_iter([fpm.candidate("fpm", path)].into_iter().chain(ours)), 16);
    }
}

fn backend() {
    const PATH: &str = "/backend.php";
    let backend = mocks::http(1, Duration::from_millis(50));
    let fpm = Fpm::start(CHILDREN, &[("HOST", backend.ip().to_string()), ("PORT", backend.port().to_string())]);
    let kraal = kraal(1, &format!("limits.connections = 256\nlimits.concurrent_requests = 512\n{}", keys_for(backend)));
    compare(
        "A backend of 50 ms",
        &[fpm.candidate("fpm", PATH), Candidate::kraal("one worker", &kraal, "worker", PATH)],
        128,
    );
}

fn resident_kib(server: &Server) -> f64 {
    server.process.status_kib("VmRSS").into()
}

fn parked() {
    const REQUESTS: u32 = 10_000;
    let keys = "limits = { memory = '4GiB', concurrent_requests = 20000, request_time = '5min', log_rate = 100000 }
        queue_capacity = 20000";
    let kraal = kraal(10, keys);
    kraal.request_to("worker", "/hello.php").send().text();
    let before = resident_kib(&kraal);
    let start = Instant::now();
    let connections: Vec<_> = (0..REQUESTS).map(|_| kraal.request_to("worker", "/park.php").begin()).collect();
    wait_until("all to be parked", || kraal.log_lines("message", "parked").len() == connections.len());
    let after = resident_kib(&kraal);
    let took = start.elapsed();
    let each = (after - before) / f64::from(REQUESTS);
    println!("\n{REQUESTS} parked requests: {each:.0} KiB resident each, instances included; parked in {took:.1?}");
}

fn memory() {
    const STEP: u64 = 200_000;
    let kraal = kraal(1, "");
    let target = Target { address: kraal.address, host: "worker", path: "/busy.php?page=1", gzip: false };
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
    assert!(kraal.log_lines("event", "recycled").is_empty() && kraal.log_lines("event", "instance_lost").is_empty());
}
