//! A real Prometheus, with our rules and our dashboard.

use super::watched;
use crate::support::process::output_of;
use crate::support::services::Service;
use crate::support::{Request, Server, Tenant, checkout, eventually};
use serde_json::Value;
use std::fs;
use std::process::Command;

/// It has had a request, a crash and a refusal, and has a tenant that is broken.
fn eventful() -> Server {
    let broken = Tenant::classic().named("broken").with("mode = 'worker'\nentry = 'hello.php'");
    let server = watched(&[Tenant::worker().with("limits.body = '1KiB'"), broken]);
    let large = server.request("/hello.php").post("text/plain", vec![0; 2000]);
    let requests =
        [server.request("/faults/trap.php"), server.request("/hello.php"), large, server.request_to("broken", "/")];
    assert_eq!(requests.map(|request| request.send().status), [500, 200, 413, 503]);
    server
}

fn ask(prometheus: &Service, query: &str) -> Vec<Value> {
    let form = format!("query={}", percent_encoding::utf8_percent_encode(query, percent_encoding::NON_ALPHANUMERIC));
    let answer = Request::new(prometheus.address, "localhost", "/api/v1/query").form(&form).send().json();
    answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {answer}")).clone()
}

#[test]
fn promtool_minds_only_the_names_that_are_oxphps() {
    let server = eventful();
    server.write("scrape", &server.internal("/metrics").text());
    let scrape = fs::File::open(server.folder.path().join("scrape")).unwrap();
    let output = Command::new("promtool").args(["check", "metrics"]).stdin(scrape).output().unwrap();
    // 3 is for style alone: its `_us` is short, and its `_count` is no histogram's.
    assert_eq!(output.status.code(), Some(3));
    let complaints = String::from_utf8(output.stderr).unwrap();
    assert!(complaints.lines().all(|line| line.starts_with("oxphp_")), "{complaints}");
}

#[test]
fn prometheus_answers_each_query_of_the_dashboard_and_raises_an_alert() {
    let (server, rules) = (eventful(), checkout().join("monitoring/alerts.yml"));
    output_of(Command::new("promtool").args(["check", "rules"]).arg(&rules));
    let prometheus = Service::prometheus(server.listener("internal_address"), &rules);
    let alert = eventually("an alert", || ask(&prometheus, "ALERTS{alertname='KraalTenantBroken'}").pop());
    assert_eq!(alert["metric"]["tenant"], "broken");

    let dashboard: Value =
        serde_json::from_slice(&fs::read(checkout().join("monitoring/dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for query in targets.map(|target| target["expr"].as_str().unwrap()) {
        let query = query.replace("$tenant", ".*").replace("$__rate_interval", "1m");
        eventually(&query, || ask(&prometheus, &query).pop());
    }
    let rules = fs::read_to_string(rules).unwrap();
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for name in words.filter(|word| word.starts_with("kraal_") || word.starts_with("oxphp_")) {
        assert!(!ask(&prometheus, name).is_empty(), "{name}");
    }
}
