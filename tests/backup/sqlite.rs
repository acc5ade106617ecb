//! SQLite's databases, while they are written to, locked or corrupt.

use super::{INCOMPLETE, back_up, kraal, members, second_server, succeed, while_writing};
use crate::support::{Server, Tenant, wait_until};
use serde_json::json;
use std::fs;
use std::path::Path;

const TRANSFERS_PER_REQUEST: usize = 20;

fn ledger(mode: &str) -> Server {
    let server =
        Tenant::new("ledger", "backup/ledger").with("writable = ['data']\nlimits.request_time = '1min'").serve();
    assert_eq!(server.get(&format!("/?create={mode}")).text(), "");
    server
}

fn assert_copies_are_consistent(mode: &str) {
    let (first, second) = (ledger(mode), second_server(""));
    let copies = while_writing(
        2,
        || assert_eq!(first.get("/").text(), ""),
        |writes| {
            let copy = |round| {
                let before = writes();
                wait_until("the writers to go on", || writes() > before);
                let committed = writes() * TRANSFERS_PER_REQUEST;
                succeed(&first.folder, &format!("backup ledger -o {}/{round}.tar", second.folder.path().display()));
                (round, committed)
            };
            Vec::from_iter((0..8).map(copy))
        },
    );
    for (round, committed) in copies {
        let place = if round == 0 { "--dir ledger --trust" } else { "-t ledger --replace" };
        succeed(&second.folder, &format!("restore {round}.tar {place}"));
        let found = second.request_to("ledger", "/?verify").send().json();
        assert_eq!((&found[0], &found[1]), (&json!("ok"), &json!(0)), "round {round}");
        assert!(found[2].as_u64().unwrap() >= committed as u64, "{found} lacks some of {committed} transfers");
    }
}

#[test]
fn a_database_in_rollback_mode_is_copied_consistently_under_constant_writes() {
    assert_copies_are_consistent("delete");
}

#[test]
fn a_database_in_wal_mode_is_copied_consistently_under_constant_writes() {
    assert_copies_are_consistent("wal");
}

/// Has a request spoil every balance in a transaction that it never ends, and then run `waiting` over and over.
fn hold_a_transaction(server: &Server, waiting: &str) -> crate::support::client::Connection {
    let script = format!(
        "<?php $db = new PDO('sqlite:data/ledger');
         $db->exec('PRAGMA cache_size = 10; BEGIN EXCLUSIVE; UPDATE accounts SET balance = 1');
         for (touch('data/held'); true; usleep(100000)) {{ {waiting} }}"
    );
    server.write("ledger/hold.php", &script);
    let request = server.request("/hold.php").begin();
    wait_until("the lock", || server.path("data/held").exists());
    request
}

#[test]
fn a_database_that_stays_locked_is_restored_as_of_its_last_commit() {
    let first = ledger("delete");
    let _request = hold_a_transaction(&first, "");
    first.write("ledger/data/corrupt", "SQLite format 3\0 and then nonsense");
    let archive = back_up(&first.folder, "ledger");
    assert!(members(&fs::read(&archive).unwrap()).contains_key(Path::new("files/data/ledger-journal")));

    let second = second_server("");
    succeed(&second.folder, &format!("restore {archive} --dir ledger --trust"));
    assert_eq!(second.request_to("ledger", "/?verify").send().json(), json!(["ok", 0, 0]));
    assert_eq!(second.read("ledger/data/corrupt"), first.read("ledger/data/corrupt"));
}

#[test]
fn a_database_that_stays_locked_and_keeps_changing_does_not_stop_the_backup() {
    let server = ledger("delete");
    let _request = hold_a_transaction(&server, "touch('data/ledger');");
    let (status, output) = kraal(&server.folder, "backup ledger -o ledger.tar");
    assert!(status == INCOMPLETE && output.contains("files/data/ledger stayed locked"), "{output}");
    let archive = members(&fs::read(server.folder.path().join("ledger.tar")).unwrap());
    assert!(archive.contains_key(Path::new("files/index.php")) && archive.contains_key(Path::new("report.json")));
}
