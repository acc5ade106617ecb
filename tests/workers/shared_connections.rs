//! Requests of one worker that share a PDO, mysqli or phpredis connection.

use crate::support::services::Service;
use crate::support::{Server, Tenant, in_parallel};

/// Runs `test` for each database client, and passes it the name of that client's exception.
fn with_each_client(keys: &str, test: impl Fn(&Server, &str)) {
    let mariadb = Service::mariadb();
    let redis = Service::redis();
    for (client, exception, database) in [
        ("pdo", "PDOException", &mariadb),
        ("mysqli", "mysqli_sql_exception", &mariadb),
        ("redis", "RedisException", &redis),
    ] {
        let tenant = Tenant::worker().with("workers = 1\nruntime_hooks = 'all'\nenv.BOOT = 'connections/boot.php'");
        test(&tenant.with(&format!("env.WITH = '{client}'")).with(&database.keys()).with(keys).serve(), exception);
    }
}

#[test]
fn a_shared_connection_serves_one_request_at_a_time() {
    with_each_client("", |server, _| {
        in_parallel(50, |n| {
            assert_eq!(server.get(&format!("/connections/use.php?value=v{n}")).text(), format!("v{n}"))
        });
    });
}

#[test]
fn a_claim_that_times_out_throws_and_sends_nothing() {
    with_each_client("ini.default_socket_timeout = 1", |server, exception| {
        let mut holder = server.request("/connections/use.php?value=holder&hold").begin();
        server.await_line("message", "claimed");
        let refusal = server.get("/connections/use.php?value=intruder").text();
        assert_eq!(
            refusal,
            format!("{exception}: Another request is using this connection, and it was not free in time")
        );
        server.release_scripts();
        assert_eq!(holder.response().text(), "holder");
    });
}

#[test]
fn of_two_deadlocked_requests_one_throws_at_once() {
    with_each_client("", |server, exception| {
        let queries = ["value=v", "value=v&reversed"];
        let both = queries.map(|query| server.request(&format!("/connections/use.php?{query}&hold&both")).begin());
        server.await_lines(2, "message", "claimed");
        server.release_scripts();
        let mut answers = both.map(|mut connection| connection.response().text());
        answers.sort_by_key(String::len);
        assert_eq!(
            answers,
            [
                "v".to_owned(),
                format!("{exception}: Another request is using this connection, and waiting for it would never end")
            ]
        );
    });
}

#[test]
fn persistent_connections_are_a_pool() {
    let database = Service::mariadb();
    let server = Tenant::worker().with("workers = 1\nruntime_hooks = 'all'").with(&database.keys()).serve();
    let connection_id = || server.get("/connections/persistent.php").text();
    let first = connection_id();
    let mut holder = server.request("/connections/persistent.php?hold").begin();
    server.await_line("message", "parked");
    let second = connection_id();
    assert_ne!(second, first);
    assert_eq!((connection_id(), server.get("/connections/roll-back.php").text()), (second, "false".to_owned()));
    server.release_scripts();
    assert_eq!((holder.response().text(), connection_id()), (first.clone(), first));
    // Concurrent constructors each get their own connection.
    std::fs::remove_file(server.path("data/go")).unwrap();
    let racing: Vec<_> = (0..30).map(|_| server.request("/connections/persistent.php?hold").begin()).collect();
    server.await_lines(31, "message", "parked");
    server.release_scripts();
    let ids: std::collections::HashSet<_> =
        racing.into_iter().map(|mut connection| connection.response().text()).collect();
    assert_eq!(ids.len(), 30);
    assert!(server.log_lines("level", "ERROR").is_empty());
}

#[test]
fn a_transaction_that_a_request_leaves_open_does_not_pass_to_the_next() {
    with_each_client("", |server, _| {
        assert_eq!(server.get("/connections/transaction.php?begin").status, 500);
        assert_eq!(server.get("/connections/transaction.php").text(), "0");
        assert!(server.log_lines("event", "recycled").is_empty());
    });
}

#[test]
fn a_shared_connection_that_a_timeout_interrupts_is_replaced_with_its_worker() {
    with_each_client("", |server, _| {
        assert_eq!(server.get("/connections/transaction.php?overrun").status, 504);
        assert_eq!(server.get("/connections/transaction.php").text(), "0");
    });
}

#[test]
fn closing_a_connection_waits_for_the_request_that_holds_it() {
    with_each_client("", |server, _| {
        let mut holder = server.request("/connections/use.php?value=holder&hold").begin();
        server.await_line("message", "claimed");
        let mut closing = server.request("/connections/transaction.php?close").begin();
        server.get("/hello.php").text();
        server.release_scripts();
        assert_eq!((holder.response().text(), closing.response().text()), ("holder".to_owned(), "closed".to_owned()));
    });
}
