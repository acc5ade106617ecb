//! Many small tenants in one server, compared with PHP-FPM with a pool for each.

use crate::footprint;
use crate::load::median;
use crate::peer::{Extensions, Fpm};
use crate::support::client::Connection;
use crate::support::{Request, Server, checkout, write};
use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// `server.memory` for the crawl. It holds the instances of about a tenth of the tenants.
const CRAWL_MEMORY_MIB: u32 = 1024;

/// Reading the process's memory usage takes far longer than serving a page.
const PAGES_BETWEEN_READINGS: usize = 100;

struct Running {
    name: String,
    address: SocketAddr,
    processes: Vec<u32>,
    elapsed: Duration,
    _kept: Box<dyn std::any::Any>,
}

/// Creates a folder for each tenant, named after its host.
fn sites(count: usize) -> (TempDir, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let page = fs::read_to_string(checkout().join("benches/site/hello.php")).unwrap();
    let names: Vec<_> = (0..count).map(|number| format!("t{number}")).collect();
    for name in &names {
        write(folder.path(), &format!("{name}/hello.php"), &page);
    }
    (folder, names)
}

/// Also writes a manifest, which starts with `preamble`.
fn sites_with_manifest(count: usize, preamble: &str) -> TempDir {
    let (folder, names) = sites(count);
    let tables: String =
        names.iter().map(|name| format!("[tenants.{name}]\nhosts = ['{name}']\ndir = '{name}'\n")).collect();
    let defaults = "defaults.php_workers_idle_seconds = 600\ndefaults.ini.'opcache.file_update_protection' = 0\n";
    write(folder.path(), "kraal.toml", &format!("{preamble}\n{defaults}{tables}"));
    folder
}

fn kraal(count: usize) -> Running {
    let folder = sites_with_manifest(count, "");
    let start = Instant::now();
    let server = Server::start(folder, &["kraal.toml"], &[("RUST_LOG", "kraal=info")]);
    let address = server.address;
    let processes = vec![server.process.0.id()];
    Running { name: "Kraal".into(), address, processes, elapsed: start.elapsed(), _kept: Box::new(server) }
}

fn fpm(count: usize) -> Running {
    let (folder, names) = sites(count);
    let start = Instant::now();
    let fpm = Fpm::with_pools(
        Extensions::Few,
        folder,
        &names,
        "pm = ondemand\npm.max_children = 8\npm.process_idle_timeout = 600",
        ("$host", ""),
    );
    let name = fpm.name.clone();
    let address = fpm.target("").address;
    let processes = fpm.processes();
    Running { name, address, processes, elapsed: start.elapsed(), _kept: Box::new(fpm) }
}

impl Running {
    fn kibibytes(&self) -> f64 {
        footprint::mebibytes(&self.processes) * 1024.0
    }

    fn first_pages_ms(&self, count: usize) -> f64 {
        let mut connection = Connection::open(self.address);
        median((0..count).map(|number| {
            let start = Instant::now();
            connection.write(&Request::new(self.address, &format!("t{number}"), "/hello.php"));
            assert!(connection.response().text().contains("Hello"));
            start.elapsed().as_secs_f64() * 1e3
        }))
    }
}

/// Requests each tenant's page once, as a crawler does. It fails if a request is refused or the process exceeds its
/// limit.
fn crawl(count: usize, workers: &str, limit_mib: u32) {
    let preamble = format!("server.memory = '{limit_mib}MiB'\ndefaults.workers = '{workers}'");
    let server = Server::start(sites_with_manifest(count, &preamble), &["kraal.toml"], &[("RUST_LOG", "kraal=info")]);
    let mut times_ms = Vec::new();
    let mut peak_mib = 0.0_f64;
    for number in 0..count {
        let start = Instant::now();
        let page = server.request_to(&format!("t{number}"), "/hello.php").send();
        times_ms.push(start.elapsed().as_secs_f64() * 1e3);
        assert!(page.status == 200 && page.text().contains("Hello"), "t{number} answered {:?}", page.outcome());
        if (number + 1).is_multiple_of(PAGES_BETWEEN_READINGS) {
            peak_mib = peak_mib.max(footprint::mebibytes(&[server.process.0.id()]));
        }
    }
    let slowest = times_ms.iter().copied().fold(0.0, f64::max);
    let typical = median(times_ms.into_iter());
    println!("| {count} | `{workers}` | {typical:.1} | {slowest:.0} | {peak_mib:.0} | {limit_mib} |");
    assert!(peak_mib <= f64::from(limit_mib), "the process has outgrown `server.memory`");
}

/// The time from the start of the process until it listens.
fn seconds_to_load(folder: &mut TempDir) -> f64 {
    let lent = std::mem::replace(folder, tempfile::tempdir().unwrap());
    let start = Instant::now();
    let mut server = Server::start(lent, &["kraal.toml"], &[("RUST_LOG", "kraal=info")]);
    let seconds = start.elapsed().as_secs_f64();
    std::mem::swap(folder, &mut server.folder);
    seconds
}

pub fn run() {
    compare_with_fpm();

    println!("\n| Tenants crawled | `workers` | p50, ms | Slowest, ms | Peak, MiB | `server.memory`, MiB |");
    println!("|--:|---|--:|--:|--:|--:|");
    for workers in ["0:8", "1"] {
        crawl(10_000, workers, CRAWL_MEMORY_MIB);
    }

    // The two take turns, since the machine's speed drifts.
    let mut folders = [10_000, 100_000].map(|count| sites_with_manifest(count, ""));
    let rounds = [(); 5].map(|()| folders.each_mut().map(seconds_to_load));
    let [few, many] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
    let ratio = median(rounds.iter().map(|[few, many]| many / few));
    println!("\n10,000 tenants load in {few:.1} s, and 100,000 in {many:.1} s: {ratio:.1} times as long");
    assert!(ratio <= 12.0, "loading is not in proportion to the tenants");
}

fn compare_with_fpm() {
    println!(
        "\n| Server | First page of a cold tenant, ms | 1,000 just served, MiB | 10,000 idle, KiB each | Start with 10,000, s |"
    );
    println!("|---|--:|--:|--:|--:|");
    for start in [fpm, kraal] {
        let served = start(1000);
        let first_page = served.first_pages_ms(1000);
        let served_mib = served.kibibytes() / 1024.0;
        drop(served);
        let one = start(1).kibibytes();
        let idle = start(10_000);
        let name = &idle.name;
        let each = (idle.kibibytes() - one) / 1e4;
        let elapsed = idle.elapsed.as_secs_f64();
        println!("| {name} | {first_page:.1} | {served_mib:.0} | {each:.1} | {elapsed:.1} |");
    }
}

pub fn scrape() {
    let variables = [("RUST_LOG", "kraal=info"), ("INTERNAL_ADDR", "0")];
    let server = Server::start(sites_with_manifest(10_000, ""), &["kraal.toml"], &variables);
    for number in 0..100 {
        server.request_to(&format!("t{number}"), "/hello.php").send().text();
    }
    let elapsed = median((0..21).map(|_| {
        let start = Instant::now();
        server.internal("/metrics").text();
        start.elapsed().as_secs_f64() * 1e3
    }));
    let samples = server.internal("/metrics").text().lines().filter(|line| !line.starts_with('#')).count();
    println!("\nWith 100 of 10,000 tenants active, a scrape has {samples} samples and takes {elapsed:.0} ms");
}
