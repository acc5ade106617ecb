//! Objects that a request leaves to the cycle collector, or whose destructors keep creating more.

use super::{on_each, workers};
use crate::support::{Server, Tenant};

fn leave(server: &Server, what: &str) -> (u16, String) {
    let response = server.get(&format!("/cleanup/destructors.php?leave={what}"));
    (response.status, response.outcome().1.to_owned())
}

#[test]
fn the_destructor_of_an_object_in_a_cycle_does_not_run_in_the_next_request() {
    on_each(&workers(), "", |server, mode| {
        let first = server.worker_id();
        leave(server, "cycle");
        assert_eq!(leave(server, "nothing"), (200, String::new()), "{mode}");
        assert_eq!(server.worker_id(), first, "{mode}");
    });
}

#[test]
fn the_destructor_of_an_object_in_a_cycle_runs_in_every_mode() {
    on_each(&Tenant::one_per_mode(), "", |server, _| {
        leave(server, "logging-cycle");
        server.await_line("message", "destructed");
    });
}

#[test]
fn a_destructor_that_throws_and_makes_another_ends_its_request_and_its_worker() {
    on_each(&workers(), "limits.request_time = '10s'", |server, mode| {
        for what in ["exception", "throwing-cycle"] {
            let first = server.worker_id();
            assert_ne!(leave(server, what).0, 504, "{mode}, {what}");
            assert_eq!(leave(server, "nothing"), (200, String::new()), "{mode}, {what}");
            assert_ne!(server.worker_id(), first, "{mode}, {what}");
        }
        server.await_lines(2, "event", "recycled");
        assert!(server.log_lines("event", "php_fatal_error").len() < 20, "{mode}");
    });
}

#[test]
fn a_destructor_that_throws_and_makes_another_floods_no_log_where_nothing_outlives_the_request() {
    on_each(&[Tenant::classic(), Tenant::snapshot()], "limits.request_time = '10s'", |server, mode| {
        assert_eq!(leave(server, "exception").0, 500, "{mode}");
        assert_eq!(leave(server, "nothing"), (200, String::new()), "{mode}");
        assert!(server.log_lines("event", "php_fatal_error").len() < 20, "{mode}");
    });
}

#[test]
fn errors_that_a_script_handles_do_not_suppress_destructors() {
    on_each(&Tenant::one_per_mode(), "", |server, mode| {
        assert_eq!(server.get("/cleanup/handled-errors.php").text(), "saved", "{mode}");
    });
}
