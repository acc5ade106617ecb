//! The ways to remove pages.

use super::{HIT, PAGE, classic, fill, status};
use crate::server::upgrade::replace;
use crate::support::api::{API_KEYS, Api};
use crate::support::{Request, Server, Tenant, current_uid, folder_with, wait_until};
use rustix::process::Signal;
use serde_json::json;

/// Which of the requests miss after `purge`, as a `-` for each that does and a `+` for each hit.
fn after(requests: &[Request], purge: impl FnOnce()) -> String {
    requests.iter().for_each(|request| drop(request.send()));
    purge();
    requests.iter().map(|request| if status(&request.send()) == HIT { '+' } else { '-' }).collect()
}

#[test]
fn php_the_api_and_the_command_purge_by_url_and_by_prefix_and_only_their_own_tenant() {
    let server =
        Server::with_preamble(&format!("[server]\n{API_KEYS}"), &[Tenant::classic(), Tenant::site("other")], &[]);
    let api = Api::of(&server);
    server.edit_manifest(|manifest| manifest.replace("['classic']", "['classic', 'alias']"));
    assert!(server.kraal(&["reload"]).0);
    let pages = [
        ("classic", "/caf%c3%a9"),
        ("classic", "/caf%C3%A9?a"),
        ("classic", "/tea"),
        ("alias:81", "/tea"),
        ("other", "/tea"),
    ];
    let requests = pages.map(|(host, rest)| server.request_to(host, &format!("{PAGE}{rest}")));
    let uid = current_uid();
    for (pattern, expected) in [
        ("/cached.php/café", "-++++"),
        ("/cached.php/caf*", "--+++"),
        ("/cached.php/tea", "++--+"),
        ("https://Alias/cached.php/tea", "+++-+"),
        ("http://classic/*", "---++"),
        ("http://other/*", "+++++"),
        ("*", "----+"),
    ] {
        let code = format!("kraal_page_cache_purge('{pattern}');");
        assert_eq!(after(&requests, || drop(server.evaluate(&code))), expected, "{pattern}");
        let call = || drop(api.expect(200, "POST", "/tenants/classic/purge", Some(json!({ "patterns": [pattern] }))));
        assert_eq!(after(&requests, call), expected, "{pattern}");
        let command = ["purge", "classic", pattern];
        let other_process = ["run", "--user", &uid, "-m", "kraal.toml", "-t", "classic", "-r", &code];
        for arguments in [&command[..], &other_process] {
            assert_eq!(after(&requests, || assert!(server.kraal(arguments).0)), expected, "{arguments:?}");
        }
    }
    api.expect(400, "POST", "/tenants/classic/purge", Some(json!({ "patterns": ["*", "tea"] })));
    assert_eq!(server.kraal(&["purge", "classic"]), (true, "purged 4 pages\n".into()));
    for (arguments, message) in [(["purge", "classic", "tea"], "write a path"), (["purge", "nobody", "*"], "nobody")] {
        let (succeeded, output) = server.kraal(&arguments);
        assert!(!succeeded && output.contains(message), "{output}");
    }
}

#[test]
fn a_successful_post_purges_its_url_and_its_location_and_a_restart_purges_all() {
    let server = classic("");
    let requests = ["?a", "?b", "?c"].map(|query| server.request(&format!("{PAGE}{query}")));
    let post = |headers| drop(requests[0].clone().header("X-Headers", headers).form("").send());
    assert_eq!(after(&requests, || post("Status: 403")), "+++");
    assert_eq!(after(&requests, || post("Location: http://classic/cached.php?b")), "--+");
    assert_eq!(after(&requests, || post("Location: http://elsewhere/cached.php?b")), "-++");
    assert_eq!(after(&requests, || post("Location: cached.php?b#top|Content-Location: ?c")), "---");
    assert_eq!(after(&requests, || assert!(server.kraal(&["restart", "classic"]).0)), "---");
}

#[test]
fn a_prefix_reaches_each_of_many_pages() {
    let server = classic("");
    for number in 0..200 {
        server.get(&format!("{PAGE}?{}{number}", if number < 150 { 'a' } else { 'b' })).text();
    }
    for (pattern, count) in [("http://other/*", 0), ("http://classic/cached.php?a*", 150), ("/*", 50)] {
        assert_eq!(server.kraal(&["purge", "classic", pattern]), (true, format!("purged {count} pages\n")));
    }
}

#[test]
fn a_directory_that_is_replaced_takes_its_pages_with_it_even_while_the_site_is_idle() {
    for is_idle in [false, true] {
        let server = classic("php_workers_idle_seconds = 1");
        let old = fill(&server.request(PAGE));
        let folder = |name| server.folder.path().canonicalize().unwrap().join(name);
        let is_open = || server.process.open_files().any(|file| file.starts_with(folder("classic")));
        wait_until("the folders to be closed", || !is_idle || !is_open());
        server.write("next/cached.php", &server.read("classic/cached.php"));
        std::fs::rename(folder("classic"), folder("earlier")).unwrap();
        std::fs::rename(folder("next"), folder("classic")).unwrap();
        wait_until("a new page", || Some(server.get(PAGE)).is_some_and(|page| page.status == 200 && page.body != old));
    }
}

#[test]
fn a_post_to_a_server_that_has_been_replaced_purges_its_successor() {
    let server = classic("");
    let mut edit = server.request(PAGE).header("X-Do", "hold").form("").begin();
    server.await_line("message", "holding");
    let _successor = replace(&server, &[]);
    server.await_line("message", "Draining");
    let old = fill(&server.request(PAGE));
    server.release_scripts();
    edit.response().text();
    assert_ne!(server.get(PAGE).body, old);
}

#[test]
fn a_purge_by_a_generation_or_a_server_that_is_draining_reaches_its_successor() {
    let server = classic("");
    let code = "error_log('holding'); while (!file_exists('data/go')) usleep(10000); kraal_page_cache_purge();";
    for round in [1, 2] {
        let mut edit = server.request("/evaluate.php").post("text/plain", code).begin();
        server.await_lines(round, "message", "holding");
        let _successor = (round == 2).then(|| replace(&server, &[]));
        assert!(server.kraal(&["restart", "classic"]).0);
        let old = fill(&server.request(PAGE));
        server.release_scripts();
        edit.response().text();
        assert_ne!(server.get(PAGE).body, old);
        std::fs::remove_file(server.path("data/go")).unwrap();
    }
}

#[test]
fn a_purge_reaches_the_replicas_that_share_a_records_dir_but_a_visitors_post_does_not() {
    let records = folder_with(&[]);
    let preamble = format!("server.records_dir = {:?}", records.path());
    let [first, second] =
        [(); 2].map(|()| Server::with_preamble(&preamble, &[Tenant::classic(), Tenant::site("other")], &[]));
    let neighbour = second.request_to("other", PAGE);
    fill(&neighbour);
    fill(&second.request(PAGE));
    first.request_to("other", PAGE).form("").send().text();
    let by_php = || drop(first.evaluate("kraal_page_cache_purge('/cached.php');"));
    let by_command = || assert!(first.kraal(&["purge", "classic"]).0);
    let by_restart = || assert!(first.kraal(&["restart", "classic"]).0);
    let before_it_stops = || {
        by_php();
        first.process.signal(Signal::TERM);
    };
    for purge in [&by_php as &dyn Fn(), &by_command, &by_restart, &before_it_stops] {
        let old = second.get(PAGE).body;
        assert_eq!(status(&second.get(PAGE)), HIT);
        purge();
        wait_until("the other replica's page to be purged", || second.get(PAGE).body != old);
    }
    assert_eq!(status(&neighbour.send()), HIT);
}
