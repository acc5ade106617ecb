//! A request's fields, body and uploads.

use super::{on_each, workers};
use crate::support::Tenant;

const STRICT: &str = "env.BOOT = 'cleanup/boot-strict.php'";

fn fields(count: usize, separator: &str) -> String {
    (0..count).map(|number| format!("f{number}=1")).collect::<Vec<_>>().join(separator)
}

#[test]
fn too_much_input_is_logged_and_the_script_runs_whatever_handler_the_boot_has_set() {
    on_each(&Tenant::one_per_mode()[1..], STRICT, |server, mode| {
        let post = |body: &str| server.request("/cleanup/fields.php?in=superglobal").form(body).send();
        // PHP keeps the first field over the limit, so there are 1001.
        assert_eq!(post(&fields(1100, "&")).outcome(), (200, "1001 strict"), "{mode}");
        server.await_line("message", "Input variables exceeded 1000");
        assert_eq!(post(&format!("a={}", "x".repeat(9 << 20))).outcome(), (200, "0 strict"), "{mode}");
        server.await_line("message", "exceeds the limit of 8388608 bytes");
    });
}

#[test]
fn the_request_object_logs_that_it_has_dropped_fields() {
    on_each(&[Tenant::worker()], STRICT, |server, _| {
        let request = |place: &str| server.request(&format!("/cleanup/fields.php?in={place}"));
        let names: Vec<_> = (0..1100).map(|number| format!("f{number}")).collect();
        let parts: Vec<_> = names.iter().map(|name| (&**name, "", &b"1"[..])).collect();
        // PHP does not parse a PUT body by itself. It does parse the query and the cookies, so each of those warns
        // twice.
        let cases = [
            (request("payload").form(&fields(1100, "&")).method("PUT"), 1),
            (request("payload").multipart(&parts[..1010]).method("PUT"), 2),
            (request(&format!("query&{}", fields(1100, "&"))), 4),
            (request("cookies").header("Cookie", fields(1100, "; ")), 6),
        ];
        for (request, warnings) in cases {
            assert_eq!(request.send().outcome(), (200, "1000 strict"));
            server.await_lines(warnings, "message", "Input variables exceeded 1000");
        }
    });
}

#[test]
fn max_input_vars_raises_the_request_objects_limit() {
    let server = Tenant::classic().with("ini.max_input_vars = 2000").serve();
    let response = server.get(&format!("/cleanup/fields.php?in=query&{}", fields(1100, "&")));
    assert_eq!(response.text(), "1101");
}

#[test]
fn a_script_that_closes_every_stream_leaves_the_body_and_later_requests_intact() {
    on_each(&workers(), "", |server, mode| {
        // PHP buffers the longer body in a file.
        for body in ["a=1".to_owned(), format!("a={}", "x".repeat(100_000))] {
            let digest =
                server.request("/evaluate.php").post("text/plain", format!("return md5('{body}');")).send().json();
            for _ in 0..3 {
                let response = server.request("/cleanup/close-streams.php").form(&body).send();
                assert_eq!(response.outcome(), (200, &*format!("{} 2", digest.as_str().unwrap())), "{mode}");
                assert_eq!(server.evaluate("return array_map('is_resource', end(Kept::$values['streams']));")[1], true);
            }
        }
        assert!(server.log_lines("event", "instance_lost").is_empty(), "{mode}");
    });
}

#[test]
fn an_uploads_type_is_detected_from_its_contents_and_not_its_name() {
    let server = Tenant::classic().serve();
    let upload = [("file", "data:,GIF89a", &b"<?php echo 'not a picture';"[..])];
    assert_eq!(server.request("/cleanup/upload-type.php").multipart(&upload).send().text(), "text/x-php");
}
