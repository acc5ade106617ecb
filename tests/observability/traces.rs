//! Trace context propagation, and the spans that a collector receives.

use super::INTERNAL;
use super::collector::{Collector, KEY, hex, value};
use super::metrics::assert_metrics_change;
use crate::support::process::free_address;
use crate::support::services::Service;
use crate::support::{Server, Tenant, folder_with, in_parallel, kraal_in, mocks, wait_until};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use serde_json::json;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

/// Starts a collector, and a server that exports to it. `keys` are added to `[server]`.
fn traced(tenants: &[Tenant], protocol: &'static str, keys: &str) -> (Server, Collector) {
    let collector = Collector::default();
    let preamble = format!(
        "[server]\notel_enabled = true\notel_apm_enabled = true\notel_exporter_otlp_protocol = '{protocol}'
        otel_exporter_otlp_endpoint = 'http://{}'\notel_exporter_otlp_headers = '{KEY}'\n{keys}",
        collector.listen(protocol)
    );
    (Server::with_preamble(&preamble, tenants, &[]), collector)
}

/// Runs `code`, and returns the response's `traceparent`.
fn trace_of(server: &Server, code: &str) -> String {
    server.script(code).send().header("traceparent").unwrap().to_owned()
}

#[test]
fn a_valid_trace_is_continued_and_an_invalid_one_is_replaced() {
    let server = Server::with_variables(&[Tenant::classic()], &[("TRACE_CONTEXT", "On"), ("ACCESS_LOG", "all")]);
    let request = server
        .script("return [$_SERVER['OXPHP_TRACE_ID'], $_SERVER['OXPHP_SPAN_ID'], $_SERVER['OXPHP_PARENT_SPAN_ID']];");
    let response = request.header("traceparent", format!("00-{TRACE}-{PARENT}-00")).header("tracestate", "a=b").send();
    let [trace, span, parent]: [String; 3] = serde_json::from_value(response.json()).unwrap();
    assert!(trace == TRACE && parent == PARENT && span != PARENT);
    assert_eq!(response.header("traceparent").unwrap(), format!("00-{TRACE}-{span}-00"));
    assert_eq!(response.header("tracestate"), Some("a=b"));
    assert_eq!(server.await_line("trace_id", TRACE)["span_id"], span);

    let request = server.script("return $_SERVER['OXPHP_PARENT_SPAN_ID'];");
    let response = request.header("traceparent", format!("00-{TRACE}-0000000000000000-01")).send();
    assert!(response.json() == "" && !response.header("traceparent").unwrap().contains(TRACE));
}

#[test]
fn with_tracing_off_its_settings_are_not_read_and_its_functions_do_nothing() {
    let server = Server::with_variables(&[Tenant::classic()], &[("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]);
    let code = "oxphp_apm_attribute('a', 1); oxphp_apm_event('b'); oxphp_apm_error('c'); oxphp_apm_status(2); oxphp_apm_end(1);
        return [oxphp_apm_start('d'), oxphp_apm_trace('e', fn ($id) => [$id]), oxphp_apm_trace_id() . oxphp_apm_header()];";
    let response = server.script(code).send();
    assert_eq!((response.json(), response.header("traceparent")), (json!([0, [0], ""]), None));
}

#[test]
fn concurrent_requests_of_one_worker_keep_their_spans_apart_in_both_protocols() {
    let mariadb = Service::mariadb();
    let worker = Tenant::worker().with("workers = 1\nruntime_hooks = 'all'").with(&mariadb.keys());
    for protocol in ["grpc", "http/protobuf"] {
        let (server, collector) =
            traced(std::slice::from_ref(&worker), protocol, "otel_resource_attributes = 'zone=a'");
        let code = |number| {
            format!(
                r#"return oxphp_apm_trace('outer', function () {{
                    $here = Registry::counter('here', fn () => new Counter());
                    for ($here->add(); $here->get() < 8;) usleep(1000);
                    $database = new PDO('mysql:host=' . getenv('HOST') . ';port=' . getenv('PORT') . ';password=secret', 'app');
                    return $database->query("SELECT 'secret' AS n{number}, SLEEP(0.2)")->rowCount();
                }}, ['number' => {number}]);"#
            )
        };
        for (number, header) in in_parallel(8, |number| trace_of(&server, &code(number))).iter().enumerate() {
            let [root, outer, query] = ["GET", "outer", "PDO::query"].map(|name| collector.await_span(header, name));
            assert!(header.contains(&hex(&root.span_id)) && root.parent_span_id.is_empty());
            assert_eq!([&outer.parent_span_id, &query.parent_span_id], [&root.span_id, &outer.span_id]);
            assert_eq!(value(&outer.attributes, "number"), number.to_string());
            let keys =
                ["db.statement", "db.operation", "db.system", "server.port", "oxphp.db.slow", "kraal.tenant", "zone"];
            let statement = format!("SELECT ? AS n{number}, SLEEP(?)");
            let port = mariadb.address.port().to_string();
            assert_eq!(
                keys.map(|key| value(&query.attributes, key)),
                [&*statement, "SELECT", "mysql", &port, "true", "worker", "a"]
            );
            assert_eq!(value(&root.attributes, "http.response.status_code"), "200");
        }
        assert!(!format!("{:?}", collector.all()).contains("secret"));
    }
}

#[test]
fn php_can_shape_its_spans_and_an_uncaught_exception_is_on_the_root_span_in_every_mode() {
    for tenant in Tenant::one_per_mode() {
        let (server, collector) = traced(std::slice::from_ref(&tenant), "grpc", "");
        let code = "for ($i = 0; $i < 2000; $i++) oxphp_apm_attribute('kraal.tenant', 'another'); $first = oxphp_apm_start('first'); oxphp_apm_start('leaked');
            oxphp_apm_attribute('ids', oxphp_apm_trace_id() . ' ' . oxphp_apm_span_id() . ' ' . oxphp_apm_header());
            oxphp_apm_event('seen', ['yes' => true], $first); oxphp_apm_error(new LogicException('minor'), $first);
            oxphp_apm_status(1, null, $first); oxphp_apm_end($first); oxphp_apm_end($first); file_get_contents(__FILE__);
            oxphp_apm_trace('thrower', fn () => throw new RangeException('no luck in here'));";
        let header = trace_of(&server, code);
        let [root, first, leaked, read, thrower] =
            ["GET", "first", "leaked", "file_get_contents", "thrower"].map(|name| collector.await_span(&header, name));
        let trace = hex(&root.trace_id);
        let id = hex(&leaked.span_id);
        assert_eq!(value(&leaked.attributes, "ids"), format!("{trace} {id} 00-{trace}-{id}-01"));
        assert!(value(&leaked.attributes, "oxphp.span.leaked") == "true" && read.parent_span_id == leaked.span_id);
        assert!(value(&first.events[0].attributes, "yes") == "true" && first.status.unwrap().code() == StatusCode::Ok);
        assert!(value(&first.events[1].attributes, "exception.stacktrace").contains("{main}"));
        for span in [&thrower, &root] {
            let thrown = ["exception.type", "exception.message"].map(|key| value(&span.events[0].attributes, key));
            assert_eq!(thrown, ["RangeException", "no luck in here"]);
            assert_eq!(span.status.as_ref().unwrap().code(), StatusCode::Error);
        }
        assert_eq!(["kraal.tenant", "error.type"].map(|key| value(&root.attributes, key)), [tenant.name(), "500"]);
    }
}

#[test]
fn mysqlis_functions_make_spans_and_values_are_recorded_if_asked_for() {
    let mariadb = Service::mariadb();
    let (server, collector) =
        traced(&[Tenant::classic().with(&mariadb.keys())], "grpc", "otel_apm_db_capture_params_enabled = true");
    let code = "$link = mysqli_connect(getenv('HOST'), 'app', port: (int) getenv('PORT')); mysqli_query($link, 'DO 1');
        $link->prepare('DO ?')->execute(['a']);";
    let header = trace_of(&server, code);
    let query = collector.await_span(&header, "mysqli_query").attributes;
    assert_eq!(
        ["db.statement", "server.address"].map(|key| value(&query, key)),
        ["DO ?", &mariadb.address.ip().to_string()]
    );
    assert_eq!(value(&collector.await_span(&header, "mysqli_stmt::execute").attributes, "db.params"), r#"["a"]"#);
}

#[test]
fn only_sampled_spans_are_sent_and_shutdown_flushes_them() {
    let (mut server, collector) = traced(&[Tenant::classic()], "http/protobuf", "otel_traces_sampler_arg = 0");
    assert!(trace_of(&server, "oxphp_apm_start('unseen');").ends_with("-00"));
    let response = server.request("/hello.php").header("traceparent", format!("00-{TRACE}-{PARENT}-01")).send();
    assert!(response.header("x-request-id").unwrap().starts_with(&TRACE[..16]));
    server.process.terminate();
    assert!(server.process.wait().success());
    assert_eq!(Vec::from_iter(collector.all().iter().map(|span| hex(&span.parent_span_id))), [PARENT]);
}

#[test]
fn a_dead_collector_blocks_no_request_and_one_tenant_cannot_fill_its_queue() {
    let serve = |address| {
        let endpoint = format!("http://{address}");
        let variables = [
            INTERNAL,
            ("OTEL_ENABLED", "1"),
            ("OTEL_APM_ENABLED", "1"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
        ];
        Server::with_variables(&[Tenant::classic(), Tenant::worker()], &variables)
    };
    let server = serve(mocks::silent());
    server.run("for ($i = 0; $i < 5000; $i++) oxphp_apm_end(oxphp_apm_start('flood'));");
    for _ in 0..50 {
        assert_eq!(server.request_to("worker", "/hello.php").send().text(), "hello");
    }
    assert!(server.await_lines(1, "limit", "otel_bsp_max_queue_size").iter().all(|line| line["tenant"] == "classic"));

    let server = serve(free_address());
    let changed =
        "oxphp_otel_export_failures_total, oxphp_otel_export_failed_spans_total, oxphp_otel_export_retries_total";
    assert_metrics_change(&server, changed, || server.get("/hello.php").text());
    server.await_line("event", "export_failed");
}

#[test]
fn over_tls_spans_are_sent_only_to_a_collector_with_a_trusted_certificate() {
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::default();
        let front = if protocol == "grpc" { Service::tls_proxy_for_grpc } else { Service::tls_proxy };
        let proxy = front(collector.listen(protocol));
        let endpoint = format!("https://{}", proxy.address);
        let bundle = proxy.file("own.crt");
        let variables = [
            ("SSL_CERT_FILE", bundle.to_str().unwrap()),
            ("OTEL_ENABLED", "1"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint),
            ("OTEL_EXPORTER_OTLP_HEADERS", KEY),
        ];
        let untrusting = Server::with_variables(&[Tenant::classic()], &variables[1..]);
        trace_of(&untrusting, "return 1;");
        assert!(untrusting.await_line("event", "export_failed").to_string().contains("certificate"));
        assert!(collector.all().is_empty());

        let trusting = Server::with_variables(&[Tenant::classic()], &variables);
        collector.await_span(&trace_of(&trusting, "return 1;"), "GET");
    }
}

#[test]
fn a_malformed_header_for_the_collector_is_not_shown() {
    let manifest = "[server]\notel_enabled = true\notel_exporter_otlp_headers = 'Authorization: hunter2'";
    let folder = folder_with(&[("kraal.toml", manifest)]);
    let (is_valid, report) = kraal_in(folder.path(), &["config", "--check", "kraal.toml"]);
    assert!(!is_valid && report.contains("`name=value`") && !report.contains("hunter2"), "{report}");
}

#[test]
fn the_attribute_makes_a_span_and_a_refusal_says_why() {
    let (server, collector) = traced(&[Tenant::classic().with("limits.concurrent_requests = 1")], "grpc", "");
    let code = r"#[OxPHP\Apm\Trace] function inner() { throw new Exception('no'); }
        #[OxPHP\Apm\Trace('named')] function outer() { try { inner(); } catch (Exception) {} } outer();";
    let trace = trace_of(&server, code);
    let [inner, outer] = ["inner", "named"].map(|name| collector.await_span(&trace, name));
    assert!(inner.parent_span_id == outer.span_id && inner.events.len() == 1 && outer.events.is_empty());

    let _held = server.script("touch('data/held'); until(fn () => file_exists('data/go'));").begin();
    wait_until("the request", || server.path("data/held").exists());
    let refused = collector.await_span(&trace_of(&server, ""), "GET");
    assert_eq!(value(&refused.attributes, "oxphp.shed_reason"), "concurrent_requests");
    server.release_scripts();
}
