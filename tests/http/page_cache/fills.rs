//! Simultaneous misses.

use super::{HIT, METRICS, PAGE, STORED, classic_with, status};
use crate::support::client::Connection;
use crate::support::{Request, Server, metrics, wait_until};
use std::time::{Duration, Instant};

fn start() -> Server {
    let server = classic_with("page_cache = true\nworkers = '0:4'", METRICS);
    server.get("/hello.php").text();
    server
}

/// Sends the request several times, and returns once the server has them all.
fn begin(server: &Server, request: &Request, count: u8) -> Vec<Connection> {
    let arrived = || metrics::current(server, "oxphp_requests_total").unwrap();
    let expected = arrived() + f64::from(count);
    let connections = (0..count).map(|_| request.begin()).collect();
    wait_until("the requests to arrive", || arrived() == expected);
    connections
}

#[test]
fn simultaneous_misses_run_the_script_once() {
    let server = start();
    let connections = begin(&server, &server.request(PAGE).header("X-Do", "hold"), 20);
    server.release_scripts();
    let responses = Vec::from_iter(connections.into_iter().map(|mut connection| connection.response()));
    assert!(responses.iter().all(|response| response.text() == responses[0].text()));
    assert_eq!(responses.iter().filter(|response| status(response) == STORED).count(), 1);
    assert_eq!(server.await_lines(1, "message", "holding").len(), 1);
}

#[test]
fn requests_for_a_page_that_has_proved_uncacheable_do_not_wait_for_each_other() {
    let server = start();
    let private = server.request(PAGE).header("X-Headers", "Set-Cookie: a=b").header("X-Do", "hold");
    let connections = begin(&server, &private, 3);
    server.await_line("message", "holding");
    server.release_scripts();
    let pages = Vec::from_iter(connections.into_iter().map(|mut connection| connection.response().text()));
    assert!(pages[0] != pages[1] && pages[1] != pages[2] && pages[0] != pages[2]);

    std::fs::remove_file(server.path("data/go")).unwrap();
    let start = Instant::now();
    let _held = begin(&server, &private, 3);
    // A request that waited for another would not be counted until it gave up, five seconds after that one began.
    while metrics::current(&server, "oxphp_pending_requests") != Some(3.0) {
        assert!(start.elapsed() < Duration::from_secs(4), "the requests wait for each other");
    }
    assert_eq!([server.get(PAGE), server.get(PAGE)].each_ref().map(status), [STORED, HIT]);
    server.release_scripts();
}

#[test]
fn a_fill_that_streams_stalls_or_loses_its_client_does_not_hold_up_others() {
    let server = start();
    for (number, actions) in ["flush,hold", "hold", "hold"].into_iter().enumerate() {
        let target = format!("{PAGE}?{number}");
        let leader = server.request(&target).header("X-Do", actions).begin();
        server.await_lines(number + 1, "message", "holding");
        let mut follower = begin(&server, &server.request(&target), 1).remove(0);
        let _still_there = (number < 2).then_some(leader);
        assert_eq!(status(&follower.response()), STORED, "{number}");
    }
    server.release_scripts();
}

#[test]
fn a_page_that_was_begun_before_a_purge_is_not_stored() {
    // The first round is that of a site which has yet to cache anything.
    let server = classic_with("", METRICS);
    let purges: [&dyn Fn(); 3] = [
        &|| drop(server.evaluate("kraal_page_cache_purge();")),
        &|| drop(server.evaluate("kraal_page_cache_purge('/cached*');")),
        &|| drop(server.request(PAGE).form("").send().text()),
    ];
    for (round, purge) in purges.iter().enumerate() {
        let mut early = server.request(PAGE).header("X-Do", "hold").begin();
        server.await_lines(round + 1, "message", "holding");
        purge();
        server.release_scripts();
        assert_eq!(status(&early.response()), "kraal; fwd=miss; detail=purged");
        std::fs::remove_file(server.path("data/go")).unwrap();
    }
    assert_eq!(status(&server.get(PAGE)), STORED);
}
