//! `kill -9` and upgrades, while tenants are being added and visited.

use super::upgrade::replace;
use crate::support::api::{API_KEYS, request};
use crate::support::{Request, Server, TEST_TIMEOUT, folder_with, in_parallel, wait_until};
use rustix::process::Signal;
use serde_json::json;
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

const TENANTS: usize = 1000;
const PANELS: usize = 4;
const VISITORS: usize = 2;

/// Returns the whole response, or `None` if the server has gone before its first line.
fn send(address: SocketAddr, request: Request) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream.write_all(&request.header("Connection", "close").bytes()).ok()?;
    let mut response = String::new();
    let _ = stream.read_to_string(&mut response);
    response.contains("\r\n").then_some(response)
}

fn names_on(server: &Server) -> BTreeSet<String> {
    let list: serde_json::Value = server.kraal(&["tenant", "list", "--json"]).1.parse().unwrap();
    let tenants = list["tenants"].as_array().unwrap();
    assert_eq!(tenants.iter().find(|tenant| tenant["state"] != "enabled"), None);
    tenants.iter().map(|tenant| tenant["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_acknowledged_tenant_survives_a_kill() {
    let manifest = format!("[server]\n{API_KEYS}\n[tenants.busy]\nhosts = ['busy']\ndir = 'busy'");
    let mut folder = folder_with(&[("kraal.toml", &manifest), ("busy/index.php", "<?php echo 'is ', 'busy';")]);
    let mut random = fastrand::Rng::with_seed(19_000);
    let (next, pages) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let acknowledged = Mutex::new(Vec::<String>::new());
    let count = || acknowledged.lock().unwrap().len();
    let mut kills = 0;
    let server = loop {
        let mut server = Server::start(folder, &["kraal.toml"], &[("RUST_LOG", "kraal=info")]);
        assert_eq!(server.log_lines("event", "manifest_problem"), Vec::<serde_json::Value>::new());
        let present = names_on(&server);
        assert_eq!(
            acknowledged.lock().unwrap().iter().find(|name| !present.contains(*name)),
            None,
            "after {kills} kills"
        );
        if count() >= TENANTS {
            break server;
        }

        let internal = server.listener("internal_address");
        let (goal, delay) = (count() + random.usize(1..200), Duration::from_micros(random.u64(..5000)));
        let is_killed = AtomicBool::new(false);
        let add = || {
            let name = format!("t{}", next.fetch_add(1, SeqCst));
            server.write(&format!("sites/{name}/index.html"), &format!("is {name}"));
            let keys = json!({ "hosts": [name], "dir": format!("sites/{name}"), "writable": ["data"] });
            let response = send(internal, request(internal, "PUT", &format!("/tenants/{name}"), Some(&keys)))?;
            assert!(response.starts_with("HTTP/1.1 201"), "{response}");
            acknowledged.lock().unwrap().push(name);
            Some(())
        };
        // One visitor asks for PHP, and the other for the tenant that has just been acknowledged.
        let visit = |visitor: usize| {
            let newest = acknowledged.lock().unwrap().last().filter(|_| visitor == 0).cloned();
            let host = newest.as_deref().unwrap_or("busy");
            let response = send(server.address, server.request_to(host, "/"))?;
            assert!(response.starts_with("HTTP/1.1 200"), "{host}: {response}");
            assert!(response.contains(&format!("is {host}")) || is_killed.load(SeqCst), "{host}: {response}");
            pages.fetch_add(1, SeqCst);
            Some(())
        };
        in_parallel(VISITORS + PANELS + 1, |client| {
            if client == VISITORS + PANELS {
                // The others end only when the server does, so it is killed even if the wait fails.
                let waited = std::panic::catch_unwind(|| wait_until("more tenants", || count() >= goal));
                std::thread::sleep(delay);
                is_killed.store(true, SeqCst);
                server.process.signal(Signal::KILL);
                return waited.unwrap();
            }
            while (if client < VISITORS { visit(client) } else { add() }).is_some() {}
            assert!(is_killed.load(SeqCst), "a request failed while the server was running");
        });
        kills += 1;
        server.process.wait();
        folder = std::mem::replace(&mut server.folder, tempfile::tempdir().unwrap());
    };
    for name in acknowledged.lock().unwrap().iter() {
        assert_eq!(server.request_to(name, "/").send().text(), format!("is {name}"));
    }
    println!("{} tenants outlasted {kills} kills, beside {pages:?} pages", count());
    assert!(kills >= 3 && pages.into_inner() > kills);
}

#[test]
fn every_tenant_that_is_acknowledged_during_an_upgrade_is_served_by_the_new_server() {
    let folder = folder_with(&[("kraal.toml", &format!("[server]\n{API_KEYS}")), ("site/index.html", "page")]);
    let first = Server::start(folder, &["kraal.toml"], &[]);
    let internal = first.listener("internal_address");
    let acknowledged = AtomicUsize::new(0);
    let second = std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| {
            wait_until("some tenants", || acknowledged.load(SeqCst) > 2);
            replace(&first, &[])
        });
        let mut after_upgrade = 0;
        while after_upgrade < 3 {
            let name = format!("t{}", acknowledged.load(SeqCst));
            let keys = json!({ "hosts": [name], "dir": "site" });
            let response = request(internal, "PUT", &format!("/tenants/{name}"), Some(&keys)).send();
            assert!(matches!(response.status, 200 | 201 | 503), "{:?}", response.outcome());
            acknowledged.fetch_add(usize::from(response.status != 503), SeqCst);
            after_upgrade += usize::from(upgrade.is_finished());
            std::thread::sleep(Duration::from_millis(5));
        }
        upgrade.join().unwrap()
    });
    for number in 0..acknowledged.into_inner() {
        assert_eq!(second.request_to(&format!("t{number}"), "/").send().text(), "page");
    }
    for server in [&first, &second] {
        server.await_line("event", "tenant_edited");
    }
}
