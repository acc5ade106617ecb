//! The alert rules and the dashboard in `monitoring/`, against a real Prometheus.

use super::with_internal_listener;
use crate::support::process::output_of;
use crate::support::services::Service;
use crate::support::{Request, Server, Tenant, checkout, eventually};
use serde_json::Value;
use std::fs;
use std::process::Command;

/// Starts a server that has had a request, a crash and a refusal, and has a broken tenant.
fn server_with_activity() -> Server {
    let broken = Tenant::classic().named("broken").with("mode = 'worker'\nentry = 'hello.php'");
    let server = with_internal_listener(&[Tenant::worker().with("limits.body = '1KiB'"), broken]);
    let large = server.request("/hello.php").post("text/plain", vec![0; 2000]);
    let requests =
        [server.request("/faults/trap.php"), server.request("/hello.php"), large, server.request_to("broken", "/")];
    assert_eq!(requests.map(|request| request.send().status), [500, 200, 413, 503]);
    server
}

fn run_query(prometheus: &Service, query: &str) -> Vec<Value> {
    let form = format!("query={}", percent_encoding::utf8_percent_encode(query, percent_encoding::NON_ALPHANUMERIC));
    let answer = Request::new(prometheus.address, "localhost", "/api/v1/query").form(&form).send().json();
    answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {answer}")).clone()
}

#[test]
fn promtool_objects_only_to_the_names_that_come_from_oxphp() {
    let server = server_with_activity();
    server.write("scrape", &server.internal("/metrics").text());
    let scrape = fs::File::open(server.folder.path().join("scrape")).unwrap();
    let output = Command::new("promtool").args(["check", "metrics"]).stdin(scrape).output().unwrap();
    // Status 3 means only style problems: OxPHP's names abbreviate a unit as `_us`, and use `_count` outside a
    // histogram.
    assert_eq!(output.status.code(), Some(3));
    let stderr_text = String::from_utf8(output.stderr).unwrap();
    assert!(stderr_text.lines().all(|line| line.starts_with("oxphp_")), "{stderr_text}");
}

#[test]
fn prometheus_answers_each_query_of_the_dashboard_and_raises_an_alert() {
    let server = server_with_activity();
    let rules = checkout().join("monitoring/alerts.yml");
    output_of(Command::new("promtool").args(["check", "rules"]).arg(&rules));
    let prometheus = Service::prometheus(server.listener("internal_address"), &rules);
    let alert = eventually("an alert", || run_query(&prometheus, "ALERTS{alertname='KraalTenantBroken'}").pop());
    assert_eq!(alert["metric"]["tenant"], "broken");

    let dashboard: Value =
        serde_json::from_slice(&fs::read(checkout().join("monitoring/dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for query in targets.map(|target| target["expr"].as_str().unwrap()) {
        let query = query.replace("$tenant", ".*").replace("$__rate_interval", "1m");
        eventually(&query, || run_query(&prometheus, &query).pop());
    }
    let rules = fs::read_to_string(rules).unwrap();
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for name in words.filter(|word| word.starts_with("kraal_") || word.starts_with("oxphp_")) {
        assert!(!run_query(&prometheus, name).is_empty(), "{name}");
    }
}
