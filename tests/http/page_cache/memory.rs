//! The cache's memory is the tenant's.

use super::{HIT, METRICS, STORED, classic_with, fill, status};
use crate::support::{metrics, wait_until};

const MIB: f64 = (1 << 20) as f64;

#[test]
fn the_cache_keeps_to_its_share_gives_way_to_php_and_is_released() {
    let server = classic_with("workers = 1\nlimits.memory = '128MiB'", METRICS);
    let mebibytes = |selector| metrics::current(&server, selector).unwrap() / MIB;
    let cached = || mebibytes("kraal_page_cache_bytes");
    let used = || mebibytes(r#"kraal_usage limit="limits.memory""#);
    let favourite = server.request("/cached.php?favourite");
    fill(&favourite);
    let flood = || {
        for number in 0..24 {
            assert_eq!(status(&server.get(&format!("/cached.php?pad=2000000&{number}"))), STORED);
            favourite.send();
        }
    };
    flood();
    assert!((28.0..=32.0).contains(&cached()) && used() > cached(), "{} of {}", cached(), used());
    assert_eq!(status(&favourite.send()), HIT, "a page that is in use outlasts those that are not");

    let before = used();
    server.evaluate("kraal_page_cache_purge();");
    wait_until("the memory to be released", || cached() == 0.0 && used() < before - 20.0);

    flood();
    server.release_scripts();
    assert_eq!(server.get("/faults/hold.php?megabytes=100").status, 200);
    assert!(cached() < 28.0 && server.log_lines("limit", "limits.memory").is_empty());
}

#[test]
fn a_popular_page_is_sent_from_a_file_which_outlasts_its_purge() {
    let server = classic_with("", METRICS);
    let numbers = "<?php header('Cache-Control: s-maxage=600'); echo implode(',', range($_GET[0], $_GET[0] + 150000));";
    server.write("classic/numbers.php", numbers);
    let cached = || metrics::current(&server, "kraal_page_cache_bytes").unwrap();
    let files = || server.process.bodies_in_files();
    let make_popular = |first: u32| {
        let request = server.request(&format!("/numbers.php?0={first}"));
        let page = Vec::from_iter((first..=first + 150_000).map(|number| number.to_string())).join(",");
        assert!((0..40).all(|_| request.send().text() == page));
        assert!(files() == 1 && cached() > 2.0 * page.len() as f64);
        (request, page)
    };
    let (request, page) = make_popular(0);

    // One client hangs up, and another reads nothing until a different page has taken this one's place.
    drop(request.begin());
    let mut slow = request.begin();
    slow.stream.get_ref().peek(&mut [0]).unwrap();
    server.evaluate("kraal_page_cache_purge();");
    wait_until("the file to be closed", || files() == 0);
    make_popular(7);
    assert!(slow.response().text() == page);
}
