//! Requests of one worker that share a PDO, mysqli or phpredis connection.

use crate::support::services::Service;
use crate::support::{Server, Tenant, at_once};

/// Runs a test with each client, and the name of its exception.
fn with_each_client(keys: &str, test: impl Fn(&Server, &str)) {
    let (mariadb, redis) = (Service::mariadb(), Service::redis());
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
        at_once(50, |n| assert_eq!(server.get(&format!("/connections/use.php?value=v{n}")).text(), format!("v{n}")));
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
        server.give_sign();
        assert_eq!(holder.response().text(), "holder");
    });
}

#[test]
fn of_two_requests_that_wait_for_each_other_one_throws_at_once() {
    with_each_client("", |server, exception| {
        let queries = ["value=v", "value=v&reversed"];
        let both = queries.map(|query| server.request(&format!("/connections/use.php?{query}&hold&both")).begin());
        server.await_lines(2, "message", "claimed");
        server.give_sign();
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
    server.give_sign();
    assert_eq!((holder.response().text(), connection_id()), (first.clone(), first));
    // Constructors that race each get a connection of their own.
    at_once(30, |_| connection_id());
    assert!(server.lines("level", "ERROR").is_empty());
}
