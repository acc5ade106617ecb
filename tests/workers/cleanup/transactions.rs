//! Database connections and locks that outlive a request.

use super::{on_each, workers};
use crate::support::client::Response;
use crate::support::services::Service;
use crate::support::{Server, Tenant, in_parallel, wait_until};

/// Runs statements on the connection that `client` keeps between requests. More query parameters may follow `client`.
fn sql(server: &Server, client: &str, statements: &str) -> Response {
    server.request(&format!("/cleanup/sql.php?with={client}")).post("text/plain", statements).send()
}

/// Reads a table on a new connection, which sees only committed rows.
fn committed(server: &Server, client: &str, table: &str) -> String {
    sql(server, &format!("{client}&fresh"), &format!("SELECT mark FROM {table} ORDER BY mark")).text()
}

fn new_table(server: &Server, client: &str) -> String {
    let table = format!("marks_{}", fastrand::u64(..));
    sql(server, client, &format!("CREATE TABLE {table} (mark TEXT)")).text();
    table
}

fn mariadb() -> Service {
    let database = Service::mariadb();
    let code = "(new mysqli(getenv('HOST'), 'root', port: (int) getenv('PORT')))->query('CREATE DATABASE kept');";
    Tenant::classic().with(&database.keys()).serve().evaluate(code);
    database
}

/// Runs a test with each client in each mode in which its connection outlives a request.
fn with_clients(keys: &str, clients: &[&str], test: impl Fn(&Server, &str, &str) + Sync) {
    on_each(&[Tenant::classic(), Tenant::worker(), Tenant::frankenphp()], keys, |server, mode| {
        for client in clients.iter().filter(|client| mode != "classic" || client.ends_with("-pooled")) {
            test(server, client, &format!("{client} as {mode}"));
        }
    });
}

fn an_open_transaction_is_rolled_back(server: &Server, client: &str, case: &str) {
    let table = new_table(server, client);
    for ending in ["", "exception"] {
        sql(server, &format!("{client}&by={ending}"), &format!("BEGIN; INSERT INTO {table} VALUES ('abandoned')"));
        sql(server, client, &format!("INSERT INTO {table} VALUES ('kept')")).text();
    }
    assert_eq!(committed(server, client, &table), "kept kept", "{case}");
    assert!(server.log_lines("event", "recycled").is_empty(), "{case}");
}

#[test]
fn an_open_sqlite_transaction_is_rolled_back_and_the_next_write_stays() {
    with_clients("", &["pdo-sqlite", "pdo-sqlite-pooled", "sqlite3"], an_open_transaction_is_rolled_back);
}

#[test]
fn an_open_mysql_transaction_is_rolled_back_and_the_next_write_stays() {
    let database = mariadb();
    with_clients(
        &database.keys(),
        &["pdo-mysql", "pdo-mysql-pooled", "mysqli", "mysqli-pooled"],
        |server, client, case| {
            an_open_transaction_is_rolled_back(server, client, case);

            let table = new_table(server, client);
            sql(server, client, "SET autocommit = 0").text();
            sql(server, client, &format!("INSERT INTO {table} VALUES ('kept')")).text();
            assert_eq!(committed(server, client, &table), "kept", "{case}, after autocommit was turned off");

            // Without the rollback, another connection would wait for the row's lock for as long as this one is idle.
            sql(server, client, &format!("BEGIN; UPDATE {table} SET mark = 'abandoned'")).text();
            let update = format!("SET innodb_lock_wait_timeout = 5; UPDATE {table} SET mark = 'free'");
            assert_eq!(sql(server, &format!("{client}&fresh"), &update).status, 200, "{case}");
        },
    );
}

#[test]
fn an_open_postgres_transaction_is_rolled_back_and_the_next_write_stays() {
    let database = Service::postgres();
    let clients = ["pdo-pgsql", "pdo-pgsql-pooled", "pgsql", "pgsql-pooled"];
    with_clients(&database.keys(), &clients, an_open_transaction_is_rolled_back);
}

#[test]
fn an_interrupted_query_gives_the_next_request_its_own_result() {
    let mysql = mariadb();
    let postgres = Service::postgres();
    let cases = [
        (&mysql, "mysqli", "SELECT 'secret', SLEEP(30)"),
        (&mysql, "pdo-mysql-pooled", "SELECT 'secret', SLEEP(30)"),
        (&postgres, "pgsql", "SELECT 'secret', pg_sleep(30)"),
        (&postgres, "pgsql-pooled", "SELECT 'secret', pg_sleep(30)"),
        (&postgres, "pdo-pgsql-pooled", "SELECT 'secret', pg_sleep(30)"),
    ];
    in_parallel(cases.len(), |index| {
        let (database, client, slow) = cases[index];
        with_clients(&database.keys(), &[client], |server, client, case| {
            assert_eq!(sql(server, &format!("{client}&overrun"), slow).status, 504, "{case}");
            assert_eq!(sql(server, client, "SELECT 'mine'").outcome(), (200, "mine"), "{case}");
            if !client.ends_with("-pooled") {
                let send = |ending: &str, query: &str| {
                    let target = format!("/cleanup/async-query.php?with={client}&by={ending}");
                    server.request(&target).post("text/plain", query).send()
                };
                send("exception", slow);
                assert_eq!(send("", "SELECT 'mine'").outcome(), (200, "mine"), "{case}, without waiting");
            }
        });
    });
}

#[test]
fn a_worker_whose_connection_the_server_has_closed_is_replaced() {
    let database = mariadb();
    on_each(&workers(), &database.keys(), |server, mode| {
        let connection = sql(server, "pdo-mysql", "SELECT CONNECTION_ID()").text();
        sql(server, "pdo-mysql&fresh", &format!("KILL {connection}")).text();
        assert_eq!(sql(server, "pdo-mysql", "SELECT 1").status, 500, "{mode}");
        assert_eq!(sql(server, "pdo-mysql", "SELECT 1").outcome(), (200, "1"), "{mode}");
    });
}

#[test]
fn what_a_request_has_queued_or_watched_in_redis_is_dropped() {
    for tenant in workers() {
        let redis = Service::redis();
        on_each(&[tenant], &redis.keys(), |server, mode| {
            let first = server.worker_id();
            for left in ["multi", "pipeline", "raw", "watch"] {
                server.get(&format!("/cleanup/redis.php?do={left}")).text();
                server.get(&format!("/cleanup/redis.php?do=set&mark=after-{left}")).text();
                assert_eq!(server.get("/cleanup/redis.php?do=get").text(), format!("after-{left}"), "{mode}");
            }
            assert_eq!(server.worker_id(), first, "{mode}");
        });
    }
}

#[test]
fn a_layer_that_counts_its_transactions_does_not_lose_the_next_write() {
    on_each(&workers(), "", |server, mode| {
        sql(server, "pdo-sqlite", "CREATE TABLE marks (mark TEXT)").text();
        server.get("/cleanup/counted.php?mark=abandoned").text();
        server.get("/cleanup/counted.php?mark=kept&commit").text();
        assert_eq!(committed(server, "pdo-sqlite", "marks"), "kept", "{mode}");
    });
}

#[test]
fn a_transaction_lasts_until_frankenphps_script_asks_for_the_next_request() {
    on_each(&[Tenant::frankenphp()], "", |server, _| {
        sql(server, "pdo-sqlite", "CREATE TABLE marks (mark TEXT)").text();
        server.get("/cleanup/afterwards.php?mark=committed&commit=1").text();
        server.get("/cleanup/afterwards.php?mark=abandoned&commit=0").text();
        sql(server, "pdo-sqlite", "INSERT INTO marks VALUES ('kept')").text();
        assert_eq!(committed(server, "pdo-sqlite", "marks"), "committed kept");
    });
}

#[test]
fn a_sqlite_statement_with_unread_rows_blocks_no_writer() {
    on_each(&workers(), "", |server, mode| {
        sql(server, "pdo-sqlite", "CREATE TABLE marks (mark TEXT); INSERT INTO marks VALUES ('a'), ('b')").text();
        assert_eq!(server.get("/cleanup/cursor.php").text(), "a");
        let write = sql(server, "pdo-sqlite&fresh", "PRAGMA busy_timeout = 0; DELETE FROM marks");
        assert_eq!(write.status, 200, "{mode}");
    });
}

#[test]
fn a_lock_on_a_kept_file_is_released_if_its_request_does_not_complete() {
    on_each(&workers(), "", |server, mode| {
        for (ending, state) in [("exit", "free"), ("exception", "free"), ("fatal", "free"), ("", "locked")] {
            server.get(&format!("/cleanup/lock.php?by={ending}"));
            let probe = || server.get("/cleanup/lock.php?probe").text();
            // A worker that is being replaced may close its files after the next has started.
            wait_until(&format!("{mode}: {state} after {ending}"), || probe() == state);
        }
    });
}
