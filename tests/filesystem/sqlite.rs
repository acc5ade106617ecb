//! Kraal's SQLite VFS behaves like SQLite's own Unix VFS.

use super::mode_of;
use crate::support::{Server, Tenant};
use serde_json::{Value, json};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

/// A database connection that a worker keeps between requests.
struct Connection<'a> {
    server: &'a Server,
    target: String,
}

impl<'a> Connection<'a> {
    fn to(server: &'a Server, file: &str) -> Self {
        Self { server, target: format!("/files/sqlite.php?file=/app/data/{file}&connection={}", fastrand::u64(..)) }
    }

    /// Runs a statement, and returns the first column or the error message.
    fn query(&self, sql: &str) -> Value {
        self.server.request(&self.target).form(&format!("sql={sql}")).send().json()
    }

    #[track_caller]
    fn run(self, statements: &[&str]) -> Self {
        for sql in statements {
            let result = self.query(sql);
            assert!(result.is_array(), "{sql}: {result}");
        }
        self
    }

    fn close(self) {
        self.server.get(&self.target).json();
    }
}

fn one_worker() -> Server {
    Tenant::worker().with("workers = 1").serve()
}

#[test]
fn the_journal_wal_and_shm_files_have_the_mode_of_their_database() {
    let server = one_worker();
    for mode in [0o600, 0o660] {
        for (journal, suffixes) in [("wal", &["-wal", "-shm"][..]), ("persist", &["-journal"])] {
            let name = format!("{journal}{mode:o}.db");
            server.write(&format!("worker/data/{name}"), "");
            fs::set_permissions(server.path(&format!("data/{name}")), Permissions::from_mode(mode)).unwrap();
            Connection::to(&server, &name).run(&[&format!("pragma journal_mode={journal}"), "create table t (a)"]);
            for suffix in suffixes {
                assert_eq!(mode_of(&server.path(&format!("data/{name}{suffix}"))), format!("{mode:o}"), "{suffix}");
            }
        }
    }
}

#[test]
fn a_write_to_a_database_that_has_been_replaced_is_an_error() {
    let server = one_worker();
    for journal in ["delete", "memory", "wal"] {
        let name = format!("{journal}.db");
        let setting = format!("pragma journal_mode={journal}");
        let old = Connection::to(&server, &name).run(&["create table t (a)", &setting, "insert into t values (1)"]);
        let path = server.path(&format!("data/{name}"));
        fs::copy(&path, server.path("data/copy")).unwrap();
        fs::rename(server.path("data/copy"), &path).unwrap();
        let result = old.query("insert into t values (2)");
        assert!(result.as_str().is_some_and(|error| error.contains("readonly database")), "{journal}: {result}");
        assert_eq!(old.query("select a from t"), json!([1]));
    }
}

#[test]
fn a_connection_to_a_replaced_database_leaves_the_new_wal_and_journal_alone() {
    let server = one_worker();
    let old = Connection::to(&server, "wal.db").run(&["pragma journal_mode=wal", "create table t (a)"]);
    for suffix in ["", "-wal", "-shm"] {
        fs::remove_file(server.path(&format!("data/wal.db{suffix}"))).unwrap();
    }
    Connection::to(&server, "wal.db").run(&[
        "pragma journal_mode=wal",
        "create table t (a)",
        "insert into t values (7)",
    ]);
    old.close();
    assert!(server.path("data/wal.db-wal").exists());
    assert_eq!(Connection::to(&server, "wal.db").query("select a from t"), json!([7]));

    let old = Connection::to(&server, "plain.db").run(&["create table old (a)"]);
    fs::remove_file(server.path("data/plain.db")).unwrap();
    Connection::to(&server, "plain.db").run(&["create table t (a)"]);
    server.write("worker/data/plain.db-journal", "of a transaction in the new file");
    assert_eq!(old.query("select count(*) from old"), json!([0]));
    assert!(server.path("data/plain.db-journal").exists());
}

#[test]
fn the_shm_file_is_preallocated_before_a_commit_needs_it() {
    let server = one_worker();
    Connection::to(&server, "app.db").run(&["pragma journal_mode=wal", "create table t (a)"]);
    let index = server.path("data/app.db-shm").metadata().unwrap();
    assert!(index.size() > 0 && index.blocks() * 512 >= index.size(), "{index:?}");
}

#[test]
fn a_database_that_is_created_through_a_symlink_has_its_wal_beside_the_target() {
    let server = one_worker();
    symlink("real.db", server.path("data/link.db")).unwrap();
    let statements =
        ["attach '/app/data/link.db' as other", "pragma other.journal_mode=wal", "create table other.t (a)"];
    Connection::to(&server, "main.db").run(&statements);
    assert!(server.path("data/real.db-wal").exists());
    assert_eq!(Connection::to(&server, "real.db").query("select count(*) from t"), json!([0]));
}
