//! Handlers, output buffers and the settings of libraries.

use super::{on_each, workers};
use crate::support::{Server, Tenant};
use serde_json::json;
use std::io::Read;

fn notice(server: &Server) -> String {
    server.get("/cleanup/handlers.php").text()
}

#[test]
fn each_request_starts_with_the_handlers_of_the_boot() {
    for keys in ["", "env.BOOT = 'workers/boot-settings.php'\nini.display_errors = 0"] {
        on_each(&Tenant::one_per_mode(), keys, |server, mode| {
            let first = notice(server);
            server.get("/cleanup/handlers.php?set=secret").text();
            assert_eq!(notice(server), first, "{mode}");
            assert_eq!(first.contains("boot handler"), !keys.is_empty() && mode != "classic", "{mode}");
        });
    }
}

#[test]
fn frankenphps_first_request_counts_as_its_boot() {
    on_each(&[Tenant::frankenphp()], "", |server, _| {
        server.get("/cleanup/handlers.php?set=all").text();
        server.get("/cleanup/handlers.php?set=secret").text();
        assert_eq!(notice(server), "handled for all and one for exceptions");
    });
}

#[test]
fn php_compresses_only_for_the_client_that_has_asked() {
    for (keys, query) in [("", "?handler"), ("ini.'zlib.output_compression' = 1", "")] {
        on_each(&Tenant::one_per_mode(), keys, |server, mode| {
            let request = server.request(&format!("/cleanup/compress.php{query}"));
            for _ in 0..2 {
                let compressed = request.clone().header("Accept-Encoding", "gzip").send();
                let mut text = String::new();
                flate2::read::GzDecoder::new(&compressed.body[..]).read_to_string(&mut text).expect(mode);
                assert_eq!((&*text, compressed.header("content-encoding")), ("plain text", Some("gzip")), "{mode}");
                let plain = request.send();
                assert_eq!((&plain.body[..], plain.header("content-encoding")), (&b"plain text"[..], None), "{mode}");
            }
        });
    }
}

const LIBRARY_SETTINGS: &str = "env.BOOT = 'cleanup/boot-library-settings.php'\nenv.REMOVED = 'present'";

#[test]
fn library_settings_are_reset_after_each_request() {
    on_each(&[Tenant::classic(), Tenant::worker(), Tenant::snapshot()], LIBRARY_SETTINGS, |server, mode| {
        let baseline = server.get("/cleanup/library-settings.php").json();
        let changed = server.get("/cleanup/library-settings.php?change").json();
        for (old, new) in baseline[0].as_array().unwrap().iter().zip(changed[0].as_array().unwrap()) {
            assert_ne!(old, new, "{mode}");
        }
        assert_eq!(server.get("/cleanup/library-settings.php").json(), baseline, "{mode}");
    });
}

#[test]
fn library_settings_are_swapped_out_while_their_request_is_suspended() {
    on_each(&[Tenant::worker()], LIBRARY_SETTINGS, |server, _| {
        let mut changing = server.request("/cleanup/library-settings.php?change&park").begin();
        server.await_line("message", "parked");
        let others = server.get("/cleanup/library-settings.php").json();
        let expected =
            json!(["/app/cleanup", 0o27, "kept", false, "present", 3, false, [], false, "U_ZERO_ERROR", 0, 0]);
        assert_eq!(others[0], expected);
        server.release_scripts();
        let changed = changing.response().json();
        assert_eq!(changed[0], changed[1]);
    });
}

#[test]
fn under_frankenphp_settings_persist_but_errors_do_not() {
    on_each(&[Tenant::frankenphp()], LIBRARY_SETTINGS, |server, _| {
        server.get("/cleanup/library-settings.php?change").json();
        let expected = json!(["/tmp", 0o77, "changed", "secret", false, 0, true, [], true, "U_ZERO_ERROR", 0, 0]);
        assert_eq!(server.get("/cleanup/library-settings.php").json()[0], expected);
    });
}

#[test]
fn a_timeout_ends_frankenphps_script_whose_finally_blocks_have_not_run() {
    on_each(&[Tenant::frankenphp()], "", |server, _| {
        let first = server.worker_id();
        assert_eq!(server.get("/cleanup/end.php?by=exception").status, 500);
        assert_eq!(server.worker_id(), first);
        assert_eq!(server.get("/cleanup/end.php?by=timeout").status, 504);
        assert_ne!(server.worker_id(), first);
    });
}

#[test]
fn a_stream_wrapper_that_a_failed_request_unregistered_is_restored() {
    on_each(&workers(), "", |server, mode| {
        assert_eq!(server.get("/cleanup/wrapper.php?by=exception").status, 500);
        assert_eq!(server.get("/cleanup/wrapper.php").text(), "readable", "{mode}");
    });
}
