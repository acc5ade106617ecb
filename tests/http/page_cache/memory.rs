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
