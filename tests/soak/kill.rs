//! `kill -9`, while tenants commit and an image is being written.

use super::{MODES, ask, is_right, table};
use crate::support::{PATIENCE, Server, at_once};
use rustix::process::Signal;
use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

const JOURNALS: [&str; 2] = ["wal", "delete"];

/// It waits until the tenant `booting` has a part of a new image on the disk.
fn kill_during_capture(server: &Server) {
    let (unfinished, start) = (server.folder.path().join("state/images/.unfinished"), Instant::now());
    let is_capturing = || fs::read_dir(&unfinished).is_ok_and(|mut names| names.next().is_some());
    std::thread::sleep(Duration::from_millis(700));
    let mut is_caught = false;
    while !is_caught && start.elapsed() < PATIENCE {
        let end = Instant::now() + Duration::from_secs(2);
        server.kraal(&["restart", "booting"]);
        let _ = ask(server.address, "booting", "echo", "", 0);
        while !is_caught && Instant::now() < end {
            is_caught = is_capturing();
        }
    }
    server.process.signal(Signal::KILL);
    assert!(is_caught, "no image was made");
}

#[test]
fn every_commit_that_was_acknowledged_outlasts_a_kill() {
    let mut folder = tempfile::tempdir().unwrap();
    let kinds =
        Vec::from_iter(JOURNALS.iter().flat_map(|journal| MODES.map(|mode| (format!("{journal}-{mode}"), mode))));
    let manifest: String = kinds.iter().map(|(name, mode)| table(&folder, name, mode, "")).collect();
    let manifest = manifest + &table(&folder, "booting", "snapshot", "workers = 1");
    fs::write(folder.path().join("kraal.toml"), manifest).unwrap();

    let mut acknowledged = vec![Vec::<String>::new(); kinds.len()];
    let kills = if super::minutes().is_some() { 20 } else { 3 };
    for life in 0..=kills {
        let mut server = Server::start(folder, &["kraal.toml"], &[]);
        let answer = |name: &str, action, token: &str| ask(server.address, name, action, token, u64::MAX);
        assert!(is_right(&answer("booting", "echo", "up").unwrap(), "booting", "up"));
        for ((name, _), tokens) in kinds.iter().zip(&acknowledged) {
            let journal = name.split('-').next().unwrap();
            assert!(is_right(&answer(name, "journal", journal).unwrap(), name, journal));
            let ledger = server.request_to(name, "/?do=ledger").send().text();
            let kept = HashSet::<_>::from_iter(ledger.strip_prefix(&format!("{name} ok")).unwrap().split(' '));
            assert_eq!(tokens.iter().find(|token| !kept.contains(token.as_str())), None, "{name}");
        }
        if life == kills {
            break;
        }
        // Two write for each tenant, until the server has gone.
        let written = at_once(2 * kinds.len() + 1, |client| {
            let Some((name, _)) = kinds.get(client / 2) else {
                kill_during_capture(&server);
                return Vec::new();
            };
            let tokens = (0..).map(|number| format!("{life}-{client}-{number}"));
            tokens
                .take_while(|token| answer(name, "commit", token).is_ok_and(|text| is_right(&text, name, token)))
                .collect()
        });
        acknowledged.iter_mut().zip(written.chunks(2)).for_each(|(tokens, new)| tokens.extend(new.concat()));
        server.process.wait();
        folder = std::mem::replace(&mut server.folder, tempfile::tempdir().unwrap());
    }
    println!("{} commits outlasted {kills} kills", acknowledged.concat().len());
    assert!(acknowledged.iter().all(|tokens| !tokens.is_empty()));
}
