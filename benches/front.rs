//! The HTTP server: static files compared with nginx and under `.htaccess`, overload, and shutdown under load.

use crate::baseline::print_ratio;
use crate::comparison::Candidate;
use crate::load::Target;
use crate::support::client::Connection;
use crate::support::process::{free_address, output_of};
use crate::support::services::Service;
use crate::support::{KRAAL, Server, checkout, debian_path, folder_with, in_parallel};
use crate::{build_of_kraal, compare, kraal};
use std::io::{BufRead, Write};
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub fn files() {
    let contents = "a { color: red }".repeat(64);
    let image = "a".repeat(100 << 10);
    let address = free_address();
    let tuning = "sendfile on; tcp_nopush on; open_file_cache max=100; include /etc/nginx/mime.types;";
    let nginx = Service::nginx(
        folder_with(&[("small.css", &contents), ("large.jpg", &image)]),
        address,
        tuning,
        &format!("listen {address}; root .;"),
    );
    let kraal = kraal(1, "");
    kraal.write("site/small.css", &contents);
    kraal.write("site/large.jpg", &image);
    for (title, path) in [("A file of 1 KiB", "/small.css"), ("A file of 100 KiB", "/large.jpg")] {
        let target = Target { address, host: "classic", path, gzip: false };
        let theirs = Candidate { name: "nginx".into(), target, processes: vec![nginx.process.0.id()] };
        compare(title, &[theirs, Candidate::kraal("from memory", &kraal, "classic", path)], 64);
    }
    files_under_htaccess(&contents);
}

/// What WordPress's `.htaccess` costs a static file, and with `BASELINE` what a site without one has paid for it.
fn files_under_htaccess(contents: &str) {
    const PATH: &str = "/wp-content/themes/plain/style.css";
    let script = checkout().join("tests/fixtures/htaccess/wordpress.php");
    let rules = output_of(Command::new("php").arg(script).arg(debian_path("usr/share/wordpress")).arg("single"));
    let site = |program: &str, rules: Option<&str>| {
        let server = build_of_kraal(program, 1, "");
        server.write(&format!("site{PATH}"), contents);
        if let Some(rules) = rules {
            server.write("site/.htaccess", rules);
        }
        server
    };
    println!("\nRequests for the small file per CPU second\n\n| Comparison | Ratio | Middle half |\n|---|--:|--:|");
    print_ratio("WordPress's .htaccess to none", PATH, || [site(KRAAL, Some(&rules)), site(KRAAL, None)]);
    if let Ok(other) = std::env::var("BASELINE") {
        print_ratio("This build to BASELINE, with no .htaccess", PATH, || [site(KRAAL, None), site(&other, None)]);
    }
}

const BUDGET_MS: u32 = 250;

pub fn overload() {
    let kraal = kraal(1, &format!("queue_wait_timeout_ms = {BUDGET_MS}"));
    let capacity = Target { address: kraal.address, host: "classic", path: "/work.php", gzip: false }
        .load(4, Duration::from_secs(5))
        .rate;
    println!("\nOne instance serves at most {capacity:.0} requests/s, and the wait budget is {BUDGET_MS} ms\n");
    println!("| Offered | Served/s | Of the peak | Refused | Slowest refusal, ms |\n|--:|--:|--:|--:|--:|");
    for times in [1.0, 2.0, 5.0] {
        let start = Instant::now();
        let answers = offer(&kraal, capacity * times);
        let served: f64 = answers.iter().filter(|(status, _)| *status == 200).map(|_| 1.0).sum();
        let rate = served / start.elapsed().as_secs_f64();
        let refusals = answers.iter().filter(|(status, _)| *status != 200);
        assert!(refusals.clone().all(|(status, _)| *status == 529));
        let slowest = refusals.clone().map(|(_, took)| took.as_millis()).max().unwrap_or(0);
        println!("| {times}× | {rate:.0} | {:.0}% | {} | {slowest} |", rate / capacity * 100.0, refusals.count());
    }
}

/// Sends requests at a fixed rate, however slow the responses are. Returns the status and the latency of each.
fn offer(server: &Server, rate: f64) -> Vec<(u16, Duration)> {
    let request = server.request_to("classic", "/work.php");
    let sent = AtomicU32::new(0);
    let start = Instant::now();
    let next_time = || {
        Some(Duration::from_secs_f64(f64::from(sent.fetch_add(1, Relaxed)) / rate)).filter(|time| time.as_secs() < 10)
    };
    let client = |_| {
        let mut connection = None;
        let send = |time: Duration| {
            sleep(time.saturating_sub(start.elapsed()));
            let connection = connection.get_or_insert_with(|| Connection::open(server.address));
            let sent = Instant::now();
            connection.write(&request);
            (connection.response().status, sent.elapsed())
        };
        std::iter::from_fn(next_time).map(send).collect::<Vec<_>>()
    };
    in_parallel(400, client).concat()
}

/// Each client sends until the server tells it to close. A request that gets no 200 before that is lost.
pub fn stop() {
    let mut answered = 0;
    let mut lost = 0;
    for host in ["classic", "worker"].repeat(5) {
        let mut kraal = kraal(4, "");
        let request = kraal.request_to(host, "/hello.php").bytes();
        let client = |number| {
            if number == 0 {
                sleep(Duration::from_secs(1));
                kraal.process.terminate();
                return (0, 0);
            }
            let mut connection = Connection::open(kraal.address);
            let mut answered = 0;
            while connection.stream.get_mut().write_all(&request).is_ok()
                && connection.stream.fill_buf().is_ok_and(|bytes| !bytes.is_empty())
            {
                match connection.response() {
                    response if response.status != 200 => break,
                    response if response.header("connection") == Some("close") => return (answered + 1, 0),
                    _ => answered += 1,
                }
            }
            (answered, 1)
        };
        for counts in in_parallel(65, client) {
            answered += counts.0;
            lost += counts.1;
        }
        assert!(kraal.process.wait().success());
    }
    println!("\nTen times SIGTERM under 64 busy connections: {answered} requests answered, {lost} lost");
}
