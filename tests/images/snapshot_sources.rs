//! When a snapshot is rebuilt, if its boot has read from a writable folder.

use super::{boots, snapshot_of};
use crate::support::{Server, wait_until};
use serde_json::{Value, json};
use std::thread::sleep;
use std::time::Duration;

/// A little longer than the interval at which the server checks an image's sources.
const RECHECK_INTERVAL: Duration = Duration::from_millis(2100);

fn setting(server: &Server, name: &str) -> Value {
    server.get("/").json()[name].take()
}

#[test]
fn a_change_to_settings_in_a_writable_folder_is_seen() {
    let server = snapshot_of("settings.php").serve();
    assert_eq!(server.get("/").json(), json!({"env": false, "is_down": false, "plugins": []}));
    let assert_seen = |name, value: Value| {
        sleep(RECHECK_INTERVAL);
        assert_eq!(setting(&server, name), value);
    };
    server.write("app/data/.env", "first");
    server.write("app/data/plugins/", "");
    assert_seen("env", json!("first"));
    server.get("/?save=by-the-application").json();
    assert_seen("env", json!("by-the-application"));
    server.write("app/data/plugins/shop", "");
    assert_seen("plugins", json!(["shop"]));
    server.write("app/data/down", "");
    assert_seen("is_down", json!(true));
}

#[test]
fn settings_in_a_writable_folder_are_read_again_at_a_restart_only_if_they_have_changed() {
    let mut server = snapshot_of("settings.php").serve();
    assert_eq!(setting(&server, "env"), false);
    server.write("app/data/.env", "new");
    server.restart_process();
    assert_eq!(setting(&server, "env"), "new");
    server.write("app/data/upload", "no setting");
    server.restart_process();
    assert_eq!((setting(&server, "env"), boots(&server)), (json!("new"), 0));
}

#[test]
fn files_that_each_request_rewrites_rebuild_a_snapshot_only_with_a_backoff() {
    let server = snapshot_of("busy.php").serve();
    let mut visits = 0;
    let mut visit = || {
        let answer = server.get("/").json();
        visits += 1;
        assert_eq!(answer["visits"], visits);
        sleep(Duration::from_millis(50));
        answer
    };
    wait_until("a snapshot that has read the cache again", || visit()["cache_at_boot"] != 1);
    // The next rebuild may not start for 7 s.
    sleep(RECHECK_INTERVAL);
    visit();
    assert_eq!(boots(&server), 2);

    // A change to a settings file still takes effect without that delay.
    server.write("app/data/.env", "new");
    sleep(RECHECK_INTERVAL);
    assert_eq!(visit()["env"], "new");
}

#[test]
fn a_file_that_requests_write_through_the_boots_stream_does_not_make_them_wait_for_a_boot() {
    let server = snapshot_of("journal.php").serve();
    assert_eq!(setting(&server, "at_boot"), "");
    sleep(RECHECK_INTERVAL);
    assert_eq!(setting(&server, "at_boot"), "");
    wait_until("a renewed snapshot", || setting(&server, "at_boot") != "");
}

#[test]
fn a_folder_that_the_boot_has_made_is_made_again_after_it_is_removed() {
    let server = snapshot_of("folders.php").serve();
    assert_eq!(setting(&server, "has_folder"), true);
    assert_eq!(server.get("/?clear").json()["has_folder"], false);
    sleep(RECHECK_INTERVAL);
    assert_eq!(setting(&server, "has_folder"), true);
}
