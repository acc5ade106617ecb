//! The profiler: which requests are profiled, what a profile contains, and where it is stored or sent.

use super::INTERNAL;
use super::metrics::assert_metrics_change;
use crate::support::client::Response;
use crate::support::process::{free_address, output_of};
use crate::support::{Request, Server, Tenant, eventually, folder_with, in_parallel, kraal_in, mocks, wait_until};
use serde_json::{Value, json};
use std::io::{BufReader, Read, Write};
use std::process::Command;
use std::sync::mpsc;

const TOKEN: &str = "s3cret";

/// Starts a server with the profiler on. `keys` are added to `[server]`.
fn profiled(tenants: &[Tenant], keys: &str) -> Server {
    let preamble = format!("[server]\nprofiler_enabled = true\nprofiler_auth_token = '{TOKEN}'\n{keys}");
    Server::with_preamble(&preamble, tenants, &[INTERNAL])
}

fn route(server: &Server, route: &str) -> Request {
    Request::new(server.listener("internal_address"), "localhost", &format!("/__profiler/{route}"))
        .header("Authorization", format!("Bearer {TOKEN}"))
}

fn runs(server: &Server) -> Vec<Value> {
    serde_json::from_value(route(server, "runs").send().json()["runs"].take()).unwrap()
}

/// Waits for the profile of this response, and returns its route.
fn run_of(server: &Server, response: &Response) -> String {
    let matches_request = |run: &Value| run["request_id"] == response.header("x-request-id").unwrap();
    format!(
        "runs/{}",
        eventually("a profile", || runs(server).into_iter().find(matches_request))["run_id"].as_str().unwrap()
    )
}

fn script(server: &Server, code: &str) -> Request {
    server.script(&format!("require_once 'profiled/code.php'; {code}"))
}

fn profile(server: &Server, code: &str) -> String {
    run_of(server, &script(server, code).header("X-OxPHP-Profile", TOKEN).send())
}

/// How often each function was called by another, as `caller==>callee`. The script's closure is `script`.
fn calls(server: &Server, run: &str) -> Value {
    let edges = route(server, &format!("{run}.xhprof.json")).send().json();
    let closure = regex_lite::Regex::new(r"\{closure:[^}]*\}").unwrap();
    let edges = edges.as_object().unwrap().iter();
    edges.map(|(edge, figures)| (closure.replace_all(edge, "script").into_owned(), figures["ct"].clone())).collect()
}

#[test]
fn a_manifest_needs_a_token() {
    let manifest = "server.profiler_enabled = true\n[tenants.a]\nhosts = ['a']\ndir = 'a'";
    let folder = folder_with(&[("kraal.toml", manifest), ("a/", "")]);
    let (is_valid, report) = kraal_in(folder.path(), &["config", "--check", "kraal.toml"]);
    assert!(!is_valid && report.contains("kraal.toml:1") && report.contains("set `profiler_auth_token`"), "{report}");
}

#[test]
fn with_the_profiler_off_its_functions_do_nothing() {
    let server = Server::with_variables(&[Tenant::classic()], &[INTERNAL, ("PROFILER_MAX_SPANS", "many")]);
    let code = r"OxPHP\Profile\start(); (new Hidden)->skipped(); return OxPHP\Profile\is_active();";
    assert_eq!(script(&server, code).header("X-OxPHP-Profile", "1").send().json(), false);
    assert_eq!(server.internal("/__profiler/runs").status, 404);
}

#[test]
fn only_the_token_triggers_a_profile_and_php_never_sees_it() {
    let server = profiled(&[Tenant::classic()], "");
    server
        .write("classic/seen.php", r"<?php echo json_encode([OxPHP\Profile\is_active(), $_GET, $_COOKIE, $_SERVER]);");
    let [own, others] = ["classic", "other"].map(|name| route(&server, &format!("token?tenant={name}")).send().text());
    for (header, token) in [(&*own, TOKEN), ("wrong", &others), (TOKEN, &own)] {
        for (source, request) in [
            ("Header", server.request("/seen.php?a=1").header("Cookie", "b=2").header("X-OxPHP-Profile", header)),
            ("Cookie", server.request("/seen.php?a=1").header("Cookie", format!("OXPROF={token}; b=2"))),
            ("Query", server.request(&format!("/seen.php?__oxprof={token}&a=1")).header("Cookie", "b=2")),
        ] {
            let response = request.send();
            let seen = response.json();
            assert_eq!(
                [&seen[0], &seen[1], &seen[2]],
                [&json!(header == TOKEN), &json!({"a": "1"}), &json!({"b": "2"})]
            );
            assert!(!response.text().contains(token) && !response.text().contains(header));
            if header == TOKEN {
                let run = route(&server, &run_of(&server, &response)).send().json();
                assert_eq!([&run["source"], &run["url"], &run["tenant"]], [source, "/seen.php?a=1", "classic"]);
                assert_eq!(run["status"], 200);
            }
        }
    }
    assert_eq!(runs(&server).len(), 3);
    assert_eq!(server.internal("/__profiler/runs").status, 401);
    assert!(!route(&server, "config").send().text().contains(TOKEN));
}

#[test]
fn sampling_skips_excluded_paths() {
    let server = profiled(&[Tenant::classic()], "profiler_sample_rate = 1\nprofiler_exclude_paths = ['/hel*']");
    server.get("/hello.php").text();
    assert_metrics_change(&server, r#"oxphp_profiler_runs_total source="sample""#, || server.run("return 1;"));
    assert_eq!(runs(&server).len(), 1);
}

#[test]
fn each_format_has_the_calls_in_every_mode() {
    for tenant in Tenant::one_per_mode() {
        let server = profiled(&[tenant], "");
        let changed = r#"oxphp_profiler_runs_total source="header", oxphp_profiler_spans_collected_total,
            oxphp_profiler_in_memory_runs, oxphp_profiler_bytes_written_total format="speedscope""#;
        let run = assert_metrics_change(&server, changed, || profile(&server, "branch(3); return recurse(2);"));
        let file = |extension| route(&server, &format!("{run}.{extension}")).send();
        let calls = calls(&server, &run);
        assert_eq!([&calls["script==>branch"], &calls["branch==>leaf"], &calls["recurse@1==>recurse@2"]], [1, 3, 1]);
        let leaf = &file("xhprof.json").json()["branch==>leaf"];
        assert!(leaf["wt"].as_u64() >= Some(30_000) && leaf["cpu"].as_u64() < Some(15_000), "{leaf}");

        let collapsed = file("collapsed").text();
        let line = collapsed.lines().find_map(|line| line.strip_prefix("main();")?.split_once(";branch;leaf "));
        assert_eq!(line.unwrap().1, leaf["wt"].to_string());
        let speedscope = file("speedscope.json").json();
        let top = |stack: &Value| stack.as_array()?.last()?.as_u64();
        let name = |stack| &speedscope["shared"]["frames"][usize::try_from(top(stack).unwrap()).unwrap()]["name"];
        assert!(speedscope["profiles"][0]["samples"].as_array().unwrap().iter().any(|stack| name(stack) == "leaf"));
    }
}

#[test]
fn go_tool_pprof_opens_a_profile() {
    let server = profiled(&[Tenant::classic()], "profiler_output_formats = ['pprof']");
    let run = profile(&server, "branch(3);").replace("runs/", "state/profiles/");
    let file = server.folder.path().join(format!("{run}.pprof"));
    wait_until("the file", || file.exists());
    let mut go = Command::new("go");
    let top = output_of(go.env("HOME", server.folder.path()).args(["tool", "pprof", "-top", "-lines"]).arg(file));
    let heaviest = top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap();
    assert!(top.contains("Type: wall") && heaviest.ends_with("leaf /app/profiled/code.php:5"), "{top}");
}

#[test]
fn attributes_and_functions_shape_a_profile() {
    let server = profiled(&[Tenant::classic()], "");
    let code = r"branch(1); OxPHP\Profile\start(); (new Hidden)->skipped(); never(); OxPHP\Profile\mark('m', ['k' => 1]);
        OxPHP\Profile\pause(); branch(1); OxPHP\Profile\resume(); recurse(0); OxPHP\Profile\stop(); branch(1);";
    let run = run_of(&server, &script(&server, code).send());
    let expected = json!({ "main()": 1, "main()==>Hidden::shown": 1, "Hidden::shown==>leaf": 1, "main()==>leaf": 1, "main()==>recurse": 1 });
    assert_eq!(calls(&server, &run), expected);
    let metadata = route(&server, &run).send().json();
    let notes = metadata["notes"].as_array().unwrap();
    let kinds = Vec::from_iter(notes.iter().map(|note| note["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["tag", "mark", "tag", "slow", "memory_spike", "mark"]);
    assert_eq!([&notes[0]["attributes"]["layer"], &notes[2]["attributes"]["metric.items"]], ["shop", "1.5"]);
    assert_eq!(
        [&metadata["source"], &metadata["error_count"], &metadata["event_count"]],
        [&json!("Sdk"), &json!(1), &json!(4)]
    );
}

#[test]
fn overlapping_requests_of_one_worker_keep_their_calls_apart() {
    let server = profiled(&[Tenant::worker().with("workers = 1")], "profiler_internal = true");
    script(&server, "").send().text();
    in_parallel(6, |number| {
        if number == 0 {
            return assert_eq!(script(&server, r"branch(9); return OxPHP\Profile\is_active();").send().json(), false);
        }
        let calls = calls(&server, &profile(&server, &format!("branch({number});")));
        assert_eq!([&calls["branch==>leaf"], &calls["leaf==>oxphp_usleep"]], [number; 2]);
    });
}

#[test]
fn a_profile_survives_a_trap_and_is_truncated_at_its_limits() {
    let server = profiled(&[Tenant::classic()], "profiler_max_spans = 50\nprofiler_max_depth = 6");
    let run = profile(&server, "recurse(100); require 'faults/trap.php';");
    let metadata = route(&server, &run).send().json();
    assert!(metadata["status"] == 500 && metadata["leaked_count"].as_u64() >= Some(3), "{metadata}");
    let calls = calls(&server, &run);
    assert!(calls["recurse@2==>recurse@3"] == 1 && calls.get("recurse@3==>recurse@4").is_none(), "{calls}");

    let many = "for ($i = 0; $i < 100; $i++) recurse(0);";
    let run = assert_metrics_change(&server, "oxphp_profiler_truncated_total", || profile(&server, many));
    let metadata = route(&server, &run).send().json();
    assert!(metadata["truncated"] == true && metadata["span_count"] == 50);
    server.await_line("limit", "profiler_max_spans");
}

#[test]
fn the_latest_runs_are_retained_fairly_and_survive_a_restart() {
    let keys = "internal_addr = '0'\nprofiler_retention_count = 3\nprofiler_disk_max_per_sec = 99";
    let mut server = profiled(&[Tenant::classic(), Tenant::worker()], keys);
    let others =
        run_of(&server, &server.request_to("worker", "/hello.php?a&lt;").header("X-OxPHP-Profile", TOKEN).send());
    let [.., last] = [(); 5].map(|()| profile(&server, ""));
    let folder = server.folder.path().join("state/profiles");
    let index = || std::fs::read_to_string(folder.join("index.json")).unwrap_or_default();
    wait_until("the index", || index().contains(&last["runs/".len()..]));
    server.restart_process();
    assert_eq!((runs(&server).len(), folder.read_dir().unwrap().count()), (3, 7));
    assert!(route(&server, "").send().text().contains("/hello.php?a&amp;lt;"));
    assert_eq!(route(&server, &format!("{others}.xhprof.json")).send().json()["main()"]["ct"], 1);
    let viewer = route(&server, &format!("{others}/speedscope")).send();
    assert!(viewer.status == 302 && viewer.header("location").unwrap().contains("profileURL="));
    assert_eq!(route(&server, &others).method("DELETE").send().status, 204);
    assert_eq!(
        (route(&server, &others).send().status, route(&server, "stats").send().json()["runs"].take()),
        (404, json!(2))
    );
}

#[test]
fn a_run_is_exported_in_its_receivers_format_and_losses_are_counted() {
    let (sender, posts) = mpsc::channel();
    let receiver = mocks::tcp(move |mut stream| {
        let mut reader = BufReader::new(&stream);
        let head = mocks::read_head(&mut reader);
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        sender.send((head, serde_json::from_reader::<_, Value>(reader.take(length)).unwrap())).unwrap();
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    });
    let keys = "profiler_export_auth_token = 'key'\nprofiler_export_tags = 'a=b'";
    for (path, field, value) in
        [("/run/import", "/meta/SERVER/REQUEST_METHOD", "GET"), ("/api/profiler/store", "/tags/a", "b")]
    {
        let server =
            profiled(&[Tenant::classic()], &format!("{keys}\nprofiler_export_url = 'http://{receiver}{path}'"));
        profile(&server, "branch(2);");
        let (head, body) = eventually("a post", || posts.try_recv().ok());
        assert!(head.contains(&"authorization: Bearer key".to_owned()) && body.pointer(field).unwrap() == value);
        assert_eq!(body["profile"]["branch==>leaf"]["ct"], 2);
    }
    let keys = format!("profiler_export_url = 'http://{}/'\nprofiler_disk_max_per_sec = 0", free_address());
    let server = profiled(&[Tenant::classic()], &keys);
    assert_metrics_change(&server, "oxphp_profiler_http_push_failures_total, oxphp_profiler_disk_drops_total", || {
        profile(&server, "")
    });
    server.await_line("event", "profile_lost");
    assert_eq!(server.internal("/health").json()["plugins"]["profiler"], "degraded");
}
