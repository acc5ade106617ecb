//! What a noisy tenant costs a quiet one, and how tenants share the CPU.

use crate::support::client::Connection;
use crate::support::process::copy_folder;
use crate::support::{Server, checkout, in_parallel};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

/// How long `noisy.php` runs.
const TIME: Duration = Duration::from_secs(5);

/// Starts a server with these tenants, each given as its name and its manifest keys.
fn kraal(tenants: &[(&str, &str)]) -> Server {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("benches/site"), &folder.path().join("site"));
    let table = |(name, keys): &(&str, &str)| format!("[tenants.{name}]\nhosts = ['{name}']\ndir = 'site'\n{keys}\n");
    std::fs::write(folder.path().join("kraal.toml"), tenants.iter().map(table).collect::<String>()).unwrap();
    Server::start(folder, &["kraal.toml"], &[("RUST_LOG", "kraal=info")])
}

pub fn run() {
    println!("\nA quiet tenant, beside one that may use every core\n");
    println!("| The other tenant | Requests | Lost | p50, ms | p99, ms | Rise in p99, ms |\n|---|--:|--:|--:|--:|--:|");
    let mut alone = None;
    for (title, path, clients) in [
        ("Is idle", "", 0),
        ("Runs 16 endless loops", "/noisy.php?cpu", 16),
        ("Floods memory", "/noisy.php?memory", 16),
        ("Floods the disk", "/noisy.php?disk", 16),
        ("Floods the log", "/noisy.php?logs", 16),
        ("Is flooded with requests", "/hello.php", 512),
    ] {
        let server = kraal(&[("quiet", ""), ("noisy", "workers = '0:16'\nlimits = { cpu = 64, disk = '256MiB' }")]);
        let (times, lost) = measure_quiet_tenant(&server, path, clients);
        let [p50, p99] = [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3);
        let rise = p99 - *alone.get_or_insert(p99);
        println!("| {title} | {} | {lost} | {p50:.1} | {p99:.1} | {rise:.1} |", times.len());
    }

    let busy = |workers: usize| format!("workers = {workers}\nlimits.cpu = 64");
    let server = kraal(&[("few", &busy(2)), ("many", &busy(16))]);
    let used = in_parallel(2, |tenant| cores_used(&server, ["few", "many"][tenant], [2, 16][tenant]));
    let share = used[0] / (used[0] + used[1]) * 100.0;
    println!(
        "\nBusy tenants with 2 and 16 workers get {:.2} and {:.2} cores: {share:.1}% to the first",
        used[0], used[1]
    );
    let server = kraal(&[("half", "workers = 4\nlimits.cpu = 0.5")]);
    println!("A busy tenant with 4 workers and `cpu = 0.5` gets {:.3} cores", cores_used(&server, "half", 4));
}

/// Returns the quiet tenant's sorted latencies while the noisy one is under load, and how many of its requests failed.
fn measure_quiet_tenant(server: &Server, path: &str, clients: usize) -> (Vec<Duration>, usize) {
    let quiet = server.request_to("quiet", "/hello.php");
    let is_done = AtomicBool::new(false);
    let expected = quiet.send().text();
    thread::scope(|scope| {
        // Each thread keeps a request going on each of its connections.
        for _ in 0..clients.min(16) {
            scope.spawn(|| {
                let request = server.request_to("noisy", path);
                let mut connections: Vec<_> = (0..clients / 16).map(|_| request.begin()).collect();
                while !is_done.load(Relaxed) {
                    for connection in &mut connections {
                        connection.response();
                        connection.write(&request);
                    }
                }
            });
        }
        let mut connection = Connection::open(server.address);
        let mut times = Vec::new();
        let mut lost = 0;
        let start = Instant::now();
        while start.elapsed() < TIME * 2 - Duration::from_millis(100) {
            thread::sleep(Duration::from_millis(5));
            let sent = Instant::now();
            connection.write(&quiet);
            lost += usize::from(connection.response().outcome() != (200, &expected));
            times.push(sent.elapsed());
        }
        is_done.store(true, Relaxed);
        times.sort();
        (times, lost)
    })
}

fn cores_used(server: &Server, host: &str, requests: usize) -> f64 {
    let start = Instant::now();
    let seconds =
        in_parallel(requests, |_| server.request_to(host, "/noisy.php?cpu").send().text().parse::<f64>().unwrap());
    seconds.iter().sum::<f64>() / start.elapsed().as_secs_f64()
}
