//! A database in WAL mode, in a folder that the tenant cannot write to.

use crate::support::{Server, Tenant};
use serde_json::{Value, json};
use std::fs;

#[test]
fn a_wal_database_in_a_read_only_folder_is_read_with_and_without_a_writer() {
    let server = Tenant::worker().with("workers = 1").serve();
    let query = |server: &Server, file: &str, sql: &str| -> Value {
        let target = format!("/files/sqlite.php?file={file}&connection={file}");
        server.request(&target).form(&format!("sql={sql}")).send().json()
    };
    // The writer is another server, to which the reader's folder is writable.
    let mount = format!("mounts = [{{ host = '{}', guest = '/db', writable = true }}]", server.path("api").display());
    let writer = Tenant::worker().with("workers = 1").with(&mount).serve();
    let write = |sql| assert!(query(&writer, "/db/live.db", sql).is_array(), "{sql}");
    ["pragma journal_mode=wal", "create table t (a)", "insert into t values (1)"].into_iter().for_each(write);
    for suffix in ["", "-wal", "-shm"] {
        fs::copy(server.path(&format!("api/live.db{suffix}")), server.path(&format!("api/copy.db{suffix}"))).unwrap();
    }
    // Without a writer the index may be stale, so nothing must be read from it.
    fs::write(server.path("api/copy.db-shm"), "").unwrap();
    for file in ["/app/api/live.db", "/app/api/copy.db"] {
        assert_eq!(query(&server, file, "select a from t"), json!([1]), "{file}");
        let refusal = query(&server, file, "insert into t values (0)");
        assert!(refusal.as_str().is_some_and(|error| error.contains("readonly database")), "{refusal}");
    }
    ["insert into t values (2)", "pragma wal_checkpoint(truncate)", "insert into t values (3)"]
        .into_iter()
        .for_each(write);
    assert_eq!(query(&server, "/app/api/live.db", "select a from t"), json!([1, 2, 3]));
}
