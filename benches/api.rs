//! The time of one change through the API, among ten tenants and among ten thousand.

use crate::load::median;
use crate::support::api::{API_KEYS, request};
use crate::support::{Server, folder_with, write};
use serde_json::{Value, json};
use std::time::Instant;

const COUNTS: [usize; 2] = [10, 10_000];
const ROUNDS: usize = 200;
const TARGET_MS: f64 = 50.0;

/// Each tenant has a file, two hosts, a writable folder and a secret of its own, so that every check has work to do.
fn server(count: usize) -> Server {
    let folder = folder_with(&[("kraal.toml", &format!("[server]\n{API_KEYS}"))]);
    for name in (0..count).map(|number| format!("t{number}")) {
        let file = toml::to_string(&json!({ "tenants": { &name: declaration(&name) } })).unwrap();
        write(folder.path(), &format!("tenants.d/{name}.toml"), &file);
        write_site(folder.path(), &name);
    }
    Server::start(folder, &["kraal.toml"], &[("RUST_LOG", "kraal=info")])
}

fn declaration(name: &str) -> Value {
    json!({
        "hosts": [name, format!("*.{name}")],
        "dir": format!("sites/{name}"),
        "writable": ["data"],
        "env": { "KEY": { "file": format!("secrets/{name}") } },
    })
}

fn write_site(folder: &std::path::Path, name: &str) {
    write(folder, &format!("sites/{name}/index.html"), name);
    write(folder, &format!("secrets/{name}"), name);
}

/// The milliseconds until the answer, which comes when the change is on disk and in effect.
fn time(server: &Server, method: &str, path: &str, body: Option<&Value>) -> f64 {
    let request = request(server.listener("internal_address"), method, path, body);
    let start = Instant::now();
    let response = request.send();
    let elapsed = start.elapsed().as_secs_f64() * 1e3;
    assert!(response.status < 300, "{:?}", response.outcome());
    elapsed
}

/// Takes one more tenant through its life, and checks what visitors get after each change.
fn life(server: &Server, name: &str) -> [f64; 5] {
    let changes = [
        ("PUT", "", Some(declaration(name)), 200),
        ("PATCH", "", Some(json!({ "hosts": [name], "limits": { "memory": "256MiB" } })), 200),
        ("POST", "/suspend", None, 503),
        ("POST", "/resume", None, 200),
        ("DELETE", "", None, 404),
    ];
    changes.map(|(method, action, body, status)| {
        let elapsed = time(server, method, &format!("/tenants/{name}{action}"), body.as_ref());
        assert_eq!(server.request_to(name, "/").send().status, status);
        elapsed
    })
}

pub fn run() {
    let servers = COUNTS.map(server);
    // The names sort among those that exist.
    let names = Vec::from_iter((0..ROUNDS).map(|round| format!("t{}-new", round * 50)));
    for server in &servers {
        names.iter().for_each(|name| write_site(server.folder.path(), name));
    }
    // Otherwise the first change's fsync could wait for all the files above.
    rustix::fs::syncfs(std::fs::File::open(servers[0].folder.path()).unwrap()).unwrap();
    let rounds = Vec::from_iter(names.iter().map(|name| servers.each_ref().map(|server| life(server, name))));

    println!("\nOne change through the API, {ROUNDS} times\n");
    println!(
        "| Change | p50 among 10, ms | p50 among 10,000, ms | Ratio | Slowest among 10,000, ms |\n|---|--:|--:|--:|--:|"
    );
    let mut is_met = true;
    for (index, change) in ["Add", "Set", "Suspend", "Resume", "Remove"].into_iter().enumerate() {
        let [few, many] = [0, 1].map(|server| median(rounds.iter().map(|round| round[server][index])));
        let slowest = rounds.iter().map(|round| round[1][index]).fold(0.0, f64::max);
        println!("| {change} | {few:.2} | {many:.2} | {:.2} | {slowest:.1} |", many / few);
        is_met &= many < TARGET_MS && many < 2.0 * few;
    }
    let [few, many] = servers.each_ref().map(|server| median((0..3).map(|_| time(server, "POST", "/reload", None))));
    println!("| A whole reload | {few:.2} | {many:.0} | {:.0} | |", many / few);
    assert!(is_met, "a change among 10,000 takes over {TARGET_MS} ms, or twice as long as among 10");
}
