//! The SAPI: what PHP sees of a request, and what the client sees of the response, in every mode.

use crate::support::client::Connection;
use crate::support::server::in_every_mode;
use crate::support::{Server, Tenant, in_parallel};
use serde_json::json;
use std::fs;
use std::io::Write;
use std::net::Shutdown;

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[test]
fn superglobals_describe_the_request() {
    in_every_mode("env.GREETING = 'hello'", |server| {
        let request = server.request("/sapi/describe.php?n=7&list[]=a+b").form("field=%C3%A9");
        let request =
            request.header("Cookie", "one=1").header("Cookie", "two=2").header("X-Twice", "a").header("X-Twice", "b");
        let response = request.header("Authorization", "Basic YWRhOnNlY3JldA==").send();
        let seen = response.json();
        assert_eq!(seen["get"], json!({"n": "7", "list": ["a b"]}));
        assert_eq!(seen["post"], json!({"field": "é"}));
        assert_eq!(seen["cookie"], json!({"one": "1", "two": "2"}));
        assert_eq!((&seen["filtered"], &seen["sapi"]), (&json!(7), &json!("kraal")));
        assert_eq!((&seen["headers"]["X-Twice"], &seen["headers"]["Content-Length"]), (&json!("a, b"), &json!("12")));
        assert_eq!(seen["id"].as_str(), response.header("x-request-id"));
        for (name, value) in [
            ("REQUEST_METHOD", "POST"),
            ("REQUEST_URI", "/sapi/describe.php?n=7&list[]=a+b"),
            ("DOCUMENT_ROOT", "/app"),
            ("REMOTE_ADDR", "127.0.0.1"),
            ("CONTENT_TYPE", "application/x-www-form-urlencoded"),
            ("PHP_AUTH_USER", "ada"),
            ("PHP_AUTH_PW", "secret"),
            ("GREETING", "hello"),
        ] {
            assert_eq!(seen["server"][name], value, "{name}");
        }

        let next = server.get("/sapi/describe.php").json();
        assert_eq!([&next["get"], &next["post"], &next["cookie"]], [&json!([]); 3]);
        assert!(next["server"]["PHP_AUTH_USER"].is_null() && next["filtered"].is_null());
    });
}

#[test]
fn a_header_can_neither_pose_as_another_nor_set_the_proxy() {
    let server = Tenant::classic().serve();
    let seen = server.request("/sapi/describe.php").header("X_Real_Ip", "1").header("Proxy", "evil").send().json();
    assert!(seen["server"]["HTTP_X_REAL_IP"].is_null() && seen["server"]["HTTP_PROXY"].is_null(), "{seen}");
}

#[test]
fn concurrent_requests_each_get_their_own_response() {
    in_every_mode("", |server| {
        in_parallel(100, |n| {
            let request = server.request(&format!("/sapi/numbered.php?n={n}")).header("Cookie", format!("n={n}"));
            let response = request.form(&format!("n={n}")).send();
            assert_eq!((response.text(), response.header("x-number")), (format!("{n} {n} {n}"), Some(&*n.to_string())));
        });
    });
}

#[test]
fn the_request_superglobal_is_current_in_a_file_that_is_loaded_late() {
    in_every_mode("", |server| {
        assert_eq!(server.get("/hello.php?k=0").text(), "hello");
        assert_eq!(server.get("/sapi/request-late.php?k=1").text(), "1");
        assert_eq!(server.get("/sapi/request-late.php?k=2").text(), "2");
    });
}

#[test]
fn a_status_does_not_outlive_its_request() {
    in_every_mode("", |server| {
        assert_eq!(server.get("/sapi/headers.php?status=404&h[]=X-One:1").outcome(), (404, "body"));
        let next = server.get("/hello.php");
        assert_eq!((next.outcome(), next.header("x-one")), ((200, "hello"), None));
    });
}

#[test]
fn a_location_with_no_space_redirects() {
    in_every_mode("", |server| {
        let response = server.request("/sapi/headers.php?h[]=Location:/next").form("a=1").send();
        assert_eq!((response.status, response.header("location")), (302, Some("/next")));
    });
}

#[test]
fn each_cookie_has_its_own_header() {
    in_every_mode("", |server| {
        assert_eq!(server.get("/sapi/cookies.php").header_values("set-cookie"), ["one=a%20b", "two=2; HttpOnly"])
    });
}

#[test]
fn php_cannot_forge_the_framing() {
    let server = Tenant::classic().serve();
    let mut connection = server.request("/sapi/headers.php?h[]=Content-Length:1&h[]=Transfer-Encoding:chunked").begin();
    assert_eq!(connection.response().outcome(), (200, "b"));
    connection.write(&server.request("/hello.php").method("HEAD"));
    assert_eq!(connection.response().outcome(), (200, ""));
    connection.write(&server.request("/sapi/headers.php?status=101"));
    assert_eq!(connection.response().status, 500);
    connection.write(&server.request("/sapi/headers.php?h[]=Status:418+Teapot"));
    assert_eq!(connection.response().outcome(), (418, "body"));
}

#[test]
fn a_session_is_visible_only_to_its_own_client() {
    in_every_mode("", |server| {
        let first = server.get("/sapi/session.php?name=ada");
        let stranger = server.get("/sapi/session.php").json();
        assert_eq!(
            [&stranger["before"], &stranger["idBefore"], &stranger["name"]],
            [&json!(null), &json!(""), &json!(null)]
        );
        assert_ne!(stranger["id"], first.json()["id"]);
        assert_eq!(server.request("/sapi/session.php").header("Cookie", first.cookie()).send().json()["name"], "ada");
    });
}

#[test]
fn binary_bodies_pass_unchanged_at_any_size() {
    in_every_mode("", |server| {
        for body in [0, 1, 70_000, 12 << 20].map(noise) {
            let request = server.request("/sapi/echo-body.php").method("PUT").header("Content-Length", body.len());
            // The response starts before the request has been sent in full, so another thread must write.
            let mut connection = request.begin();
            let mut upload = connection.stream.get_ref().try_clone().unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| upload.write_all(&body).unwrap());
                assert!(connection.response().body == body, "{} bytes", body.len());
            });
        }
    });
}

#[test]
fn a_chunked_form_is_parsed() {
    let server = Tenant::classic().serve();
    let request = server.request("/sapi/describe.php").method("POST").header("Transfer-Encoding", "chunked");
    let mut connection = request.header("Content-Type", "application/x-www-form-urlencoded").begin();
    connection.write_bytes(b"2\r\na=\r\n3\r\none\r\n0\r\n\r\n");
    assert_eq!(connection.response().json()["post"], json!({"a": "one"}));
}

#[test]
fn an_upload_can_be_moved() {
    in_every_mode("", |server| {
        let contents = noise(1 << 20);
        let request =
            server.request("/sapi/upload.php").multipart(&[("f", "photo.bin", &contents), ("title", "", b"Sea")]);
        assert_eq!(request.send().json(), json!([true, true, {"title": "Sea"}]));
        assert!(fs::read(server.path("data/photo.bin")).unwrap() == contents);
    });
}

#[test]
fn uploads_that_are_not_moved_are_removed() {
    in_every_mode("", |server| {
        let request = server.request("/sapi/temporary-files.php").multipart(&[("f[]", "a", b"a"), ("f[]", "b", b"b")]);
        assert_eq!(request.send().json(), json!({"uploads": 2, "files": 2}));
        assert_eq!(server.get("/sapi/temporary-files.php").json(), json!({"uploads": 0, "files": 0}));
    });
}

#[test]
fn reading_bodies_leaks_nothing_and_spares_the_applications_stream() {
    for tenant in [Tenant::worker(), Tenant::frankenphp()] {
        let server = tenant.with("workers = 1\nenv.BOOT = 'sapi/boot-stream.php'").serve();
        let request = server.request("/sapi/input-memory.php").post("text/plain", noise(1000));
        let mut connection = Connection::open(server.address);
        let mut post = |count| {
            let answers = (0..count).map(|_| {
                connection.write(&request);
                connection.response().json()
            });
            answers.last().unwrap()
        };
        let early = post(1000);
        let late = post(9000);
        assert_eq!((&late["length"], &late["written"]), (&json!(1000), &json!(10_000)));
        assert_eq!((&late["memory"], &late["streams"]), (&early["memory"], &early["streams"]));
    }
}

#[test]
fn a_flushed_byte_arrives_before_the_script_continues() {
    in_every_mode("", |server| {
        let mut connection = server.request("/sapi/flush.php").begin();
        assert_eq!((connection.head().status, connection.chunk().unwrap()), (200, b"a".to_vec()));
        server.release_scripts();
        assert_eq!(connection.rest_of_stream().unwrap(), b"b");
    });
}

#[test]
fn a_truncated_or_oversized_body_reaches_no_script() {
    in_every_mode("limits.body = '1MiB'", |server| {
        for method in ["POST", "PUT"] {
            let request = server.request("/sapi/store-body.php").method(method).header("Content-Type", "text/plain");
            assert_eq!(request.clone().header("Content-Length", 2 << 20).send().status, 413);

            let mut chunked = request.clone().header("Transfer-Encoding", "chunked").begin();
            chunked.write_bytes(&[&b"100001\r\n"[..], &noise((1 << 20) + 1)].concat());
            assert_eq!(chunked.response().status, 413);

            let mut broken = request.header("Content-Length", 1 << 20).begin();
            broken.write_bytes(&noise(600_000));
            broken.stream.get_ref().shutdown(Shutdown::Write).unwrap();
            assert_eq!(broken.response().status, 400);
        }
        assert_eq!(server.get("/hello.php").text(), "hello");
        assert!(!server.path("data/stored").exists());
        server.await_line("limit", "limits.body");
    });
}

#[test]
fn a_finished_response_is_sent_while_the_script_continues() {
    in_every_mode("", |server| {
        assert_eq!(server.get("/sapi/finish.php").text(), "early");
        server.release_scripts();
        server.await_line("message", "after the response: [true,false,false]");
    });
}

#[test]
fn integers_have_64_bits() {
    in_every_mode("", |server| {
        assert_eq!(
            server.get("/sapi/integers.php").text(),
            "int(8)\nint(2147483648)\nstring(0) \"\"\nstring(4) \"2242\"\n"
        );
    });
}

#[test]
fn a_fiber_suspends_inside_a_built_in_function() {
    in_every_mode("", |server| assert_eq!(server.get("/sapi/fiber.php").text(), "1[[7],true]"));
}

#[test]
fn an_instance_keeps_its_opcache_between_requests() {
    in_every_mode("ini.'opcache.file_update_protection' = 0", |server| {
        assert_eq!([(); 3].map(|()| server.get("/sapi/opcache.php").text()), ["0", "1", "2"]);
    });
}

#[test]
fn a_tenant_has_its_own_environment_and_ini_values() {
    let keys = "env = { PORT = 80, DEBUG = true }\nlimits.request_time = '1500ms'
        ini = { date.timezone = 'Asia/Tokyo', error_reporting = 'E_ALL & ~E_NOTICE', expose_php = 'Off', user_agent = 'a; \"b\"' }";
    let server = Server::with_variables(&[Tenant::classic().with(keys)], &[("SECRET", "the host's")]);
    let names =
        ["date.timezone", "error_reporting", "expose_php", "user_agent", "max_execution_time", "display_errors"];
    let query = names.map(|name| format!("ini[]={name}")).join("&");
    let expected = json!([{"DEBUG": "true", "PORT": "80"}, ["Asia/Tokyo", "30711", "", "a; \"b\"", "2", "0"]]);
    assert_eq!(server.get(&format!("/sapi/settings.php?{query}")).json(), expected);
}
