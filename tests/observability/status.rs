//! The status page, and `kraal status`.

use super::with_internal_listener;
use crate::support::process::{chromium, output_of};
use crate::support::{Server, Tenant, eventually};

const MARKUP: &str = "<img/src=x/onerror=document.title=1></samp><h1>hijacked</h1>";

/// In this server `busy` has hit its CPU limit, `worker` has thrown an exception with markup, and `idle` is unused.
fn server_with_activity() -> Server {
    let busy = Tenant::site("busy").with("limits.request_cpu = '1s'");
    let server = with_internal_listener(&[Tenant::worker(), busy, Tenant::site("idle")]);
    assert_eq!(
        server
            .get(&format!("/faults/exception.php?message=%1B{}", MARKUP.replace('<', "%3C").replace('>', "%3E")))
            .status,
        500
    );
    assert_eq!(server.request_to("busy", "/faults/loop.php").send().status, 504);
    server
}

#[test]
fn in_chromium_a_tenants_markup_stays_text() {
    let server = server_with_activity();
    let profile = tempfile::tempdir().unwrap();
    let mut browser = chromium(profile.path(), "status", server.listener("internal_address"));
    let page = output_of(browser.args(["--dump-dom", "http://status/status"]));
    assert!(page.contains(&MARKUP.replace('<', "&lt;").replace('>', "&gt;")), "{page}");
    assert!(page.matches("<h1>").count() == 1 && !page.contains("<img"), "{page}");
    assert!(page.contains("limits.request_cpu refused 1") && page.contains("/ 512.0 MiB"), "{page}");
}

#[test]
fn the_busiest_tenants_come_first_and_idle_ones_are_left_out() {
    let server = server_with_activity();
    let status = server.internal("/status.json").json();
    let names = Vec::from_iter(status["tenants"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()));
    assert_eq!((names, &status["all_tenants"]), (vec!["busy", "worker"], &3.into()));

    let table = eventually("the error", || Some(server.kraal(&["status"]).1).filter(|table| table.contains(MARKUP)));
    let first = table.lines().skip_while(|line| !line.starts_with("Tenant ")).nth(1).unwrap();
    assert!(first.starts_with("busy ") && first.contains("limits.request_cpu 1"), "{table}");
    assert!(!table.contains('\x1b'), "{table}");
}
