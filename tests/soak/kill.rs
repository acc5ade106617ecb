//! `kill -9`, while tenants commit and an image is being written.

use super::{MODES, add_tenant, fetch, is_expected_response};
use crate::support::{Server, TEST_TIMEOUT, in_parallel};
use rustix::process::Signal;
use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

const JOURNALS: [&str; 2] = ["wal", "delete"];

/// Kills the server at a moment when the tenant `booting` has a partly written image on disk.
fn kill_during_capture(server: &Server) {
    let unfinished = server.folder.path().join("state/images/.unfinished");
    let start = Instant::now();
    let is_capturing = || fs::read_dir(&unfinished).is_ok_and(|mut names| names.next().is_some());
    std::thread::sleep(Duration::from_millis(700));
    let mut is_caught = false;
    while !is_caught && start.elapsed() < TEST_TIMEOUT {
        let end = Instant::now() + Duration::from_secs(2);
        server.kraal(&["restart", "booting"]);
        let _ = fetch(server.address, "booting", "echo", "", 0);
        while !is_caught && Instant::now() < end {
            is_caught = is_capturing();
        }
    }
    server.process.signal(Signal::KILL);
    assert!(is_caught, "no image was made");
}

#[test]
fn every_acknowledged_commit_survives_a_kill() {
    let mut folder = tempfile::tempdir().unwrap();
    let tenants =
        Vec::from_iter(JOURNALS.iter().flat_map(|journal| MODES.map(|mode| (format!("{journal}-{mode}"), mode))));
    let manifest: String = tenants.iter().map(|(name, mode)| add_tenant(&folder, name, mode, "")).collect();
    let manifest = manifest + &add_tenant(&folder, "booting", "snapshot", "workers = 1");
    fs::write(folder.path().join("kraal.toml"), manifest).unwrap();

    let mut acknowledged = vec![Vec::<String>::new(); tenants.len()];
    let kills = if super::minutes().is_some() { 20 } else { 3 };
    for round in 0..=kills {
        let mut server = Server::start(folder, &["kraal.toml"], &[]);
        let send = |name: &str, action, token: &str| fetch(server.address, name, action, token, u64::MAX);
        assert!(is_expected_response(&send("booting", "echo", "up").unwrap(), "booting", "up"));
        for ((name, _), tokens) in tenants.iter().zip(&acknowledged) {
            let journal = name.split('-').next().unwrap();
            assert!(is_expected_response(&send(name, "journal", journal).unwrap(), name, journal));
            let ledger = server.request_to(name, "/?do=ledger").send().text();
            let kept = HashSet::<_>::from_iter(ledger.strip_prefix(&format!("{name} ok")).unwrap().split(' '));
            assert_eq!(tokens.iter().find(|token| !kept.contains(token.as_str())), None, "{name}");
        }
        if round == kills {
            break;
        }
        // Two clients write to each tenant until the server dies. One more thread kills it.
        let written = in_parallel(2 * tenants.len() + 1, |client| {
            let Some((name, _)) = tenants.get(client / 2) else {
                kill_during_capture(&server);
                return Vec::new();
            };
            let tokens = (0..).map(|number| format!("{round}-{client}-{number}"));
            tokens
                .take_while(|token| {
                    send(name, "commit", token).is_ok_and(|text| is_expected_response(&text, name, token))
                })
                .collect()
        });
        for (tokens, new) in acknowledged.iter_mut().zip(written.chunks(2)) {
            tokens.extend(new.concat());
        }
        server.process.wait();
        folder = std::mem::replace(&mut server.folder, tempfile::tempdir().unwrap());
    }
    println!("{} commits outlasted {kills} kills", acknowledged.concat().len());
    assert!(acknowledged.iter().all(|tokens| !tokens.is_empty()));
}
