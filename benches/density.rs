//! Many small tenants in one server, beside PHP-FPM with a pool for each.

use crate::footprint;
use crate::load::median;
use crate::peer::Fpm;
use crate::support::client::Connection;
use crate::support::{Request, Server, checkout, write};
use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use tempfile::TempDir;

struct Running {
    name: String,
    address: SocketAddr,
    processes: Vec<u32>,
    took: Duration,
    _kept: Box<dyn std::any::Any>,
}

/// A folder for each tenant, named as its host.
fn sites(count: usize) -> (TempDir, Vec<String>) {
    let (folder, page) =
        (tempfile::tempdir().unwrap(), fs::read_to_string(checkout().join("benches/site/hello.php")).unwrap());
    let names: Vec<_> = (0..count).map(|number| format!("t{number}")).collect();
    names.iter().for_each(|name| write(folder.path(), &format!("{name}/hello.php"), &page));
    (folder, names)
}

fn sites_with_manifest(count: usize) -> TempDir {
    let (folder, names) = sites(count);
    let tables: String =
        names.iter().map(|name| format!("[tenants.{name}]\nhosts = ['{name}']\ndir = '{name}'\n")).collect();
    let defaults = "[defaults]\nphp_workers_idle_seconds = 600\nini.'opcache.file_update_protection' = 0\n";
    write(folder.path(), "kraal.toml", &format!("{defaults}{tables}"));
    folder
}

fn kraal(count: usize) -> Running {
    let (folder, start) = (sites_with_manifest(count), Instant::now());
    let server = Server::start(folder, &["kraal.toml"], &[("RUST_LOG", "kraal=info")]);
    let (address, processes) = (server.address, vec![server.process.0.id()]);
    Running { name: "Kraal".into(), address, processes, took: start.elapsed(), _kept: Box::new(server) }
}

fn fpm(count: usize) -> Running {
    let (folder, names) = sites(count);
    let start = Instant::now();
    let fpm = Fpm::with_pools(
        folder,
        &names,
        "pm = ondemand\npm.max_children = 8\npm.process_idle_timeout = 600",
        ("$host", ""),
    );
    let (name, address, processes) = (fpm.name.clone(), fpm.target("").address, fpm.processes());
    Running { name, address, processes, took: start.elapsed(), _kept: Box::new(fpm) }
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

pub fn run() {
    println!(
        "\n| Server | First page of a cold tenant, ms | 1,000 just served, MiB | 10,000 idle, KiB each | Start with 10,000, s |"
    );
    println!("|---|--:|--:|--:|--:|");
    for start in [fpm, kraal] {
        let served = start(1000);
        let (first_page, served_mib) = (served.first_pages_ms(1000), served.kibibytes() / 1024.0);
        drop(served);
        let one = start(1).kibibytes();
        let idle = start(10_000);
        let (name, each, took) = (&idle.name, (idle.kibibytes() - one) / 1e4, idle.took.as_secs_f64());
        println!("| {name} | {first_page:.1} | {served_mib:.0} | {each:.1} | {took:.1} |");
    }
}

pub fn scrape() {
    let variables = [("RUST_LOG", "kraal=info"), ("INTERNAL_ADDR", "0")];
    let server = Server::start(sites_with_manifest(10_000), &["kraal.toml"], &variables);
    (0..100).for_each(|number| drop(server.request_to(&format!("t{number}"), "/hello.php").send().text()));
    let took = median((0..21).map(|_| {
        let start = Instant::now();
        server.internal("/metrics").text();
        start.elapsed().as_secs_f64() * 1e3
    }));
    let samples = server.internal("/metrics").text().lines().filter(|line| !line.starts_with('#')).count();
    println!("\nWith 100 of 10,000 tenants active, a scrape has {samples} samples and takes {took:.0} ms");
}
