//! Logs, databases and dumps are not served, unless the operator allows their names.

use super::{assert_statuses, classic, without_manifest, write_file};
use crate::support::wait_until;

const PRIVATE: [&str; 13] = [
    "/debug.log",
    "/debug.log.1",
    "/DEBUG.LOG-20250101.gz",
    "/error_log",
    "/app.sqlite",
    "/app.sqlite3-journal",
    "/app.db",
    "/app.db-wal",
    "/app.db-shm",
    "/dump.sql",
    "/dump.sql.gz",
    "/site.dump",
    "/config.php.bak",
];

const PUBLIC: [&str; 4] = ["/log.txt", "/mode.sql.js", "/java.sql.html", "/release.tar.gz"];

#[test]
fn private_files_are_not_served_with_or_without_a_manifest() {
    let files: Vec<_> = PRIVATE.iter().chain(&PUBLIC).map(|path| (&path[1..], "contents")).collect();
    let tenant = classic("");
    for (name, contents) in &files {
        write_file(&tenant, name, contents);
    }
    for server in [tenant, without_manifest(&files, &[])] {
        assert_statuses(&server, 404, &PRIVATE);
        assert_statuses(&server, 200, &PUBLIC);
        assert_eq!(server.await_line("event", "private_file")["path"], "debug.log");
    }
}

#[test]
fn a_database_or_a_log_is_recognised_under_any_name() {
    let server = classic("log_file = 'data/kraal.txt'\nini.error_log = '/app/data/errors'");
    server.evaluate(
        "foreach (['small' => 1, 'large.bin' => 2 << 20] as $name => $size) {
            (new SQLite3(\"/app/data/$name\"))->exec(\"CREATE TABLE t AS SELECT zeroblob($size)\");
        }
        file_put_contents('php://stderr', \"a line\\n\");",
    );
    wait_until("the log file", || server.path("data/kraal.txt").exists());
    for name in ["data/kraal.txt.1", "data/errors", "data/a.log", "data/other.txt"] {
        write_file(&server, name, "text");
    }
    std::os::unix::fs::symlink("data/a.log", server.path("link.txt")).unwrap();
    let private =
        ["/data/small", "/data/large.bin", "/data/kraal.txt", "/data/kraal.txt.1", "/data/errors", "/link.txt"];
    assert_statuses(&server, 404, &[private, private].concat());
    assert_statuses(&server, 200, &["/data/other.txt"]);
}

#[test]
fn only_the_operator_can_allow_a_private_file_and_only_by_its_name() {
    let files =
        [("files/sample.sql", "a"), ("files/a.log", "a"), ("map.mbtiles", "SQLite format 3\0"), ("own.db", "a")];
    let tenant = classic("deny = ['!files/*.sql', '!*.mbtiles', '!files/**']");
    for (name, contents) in files.iter().chain(&[(".oxphpdeny", "!own.db")]) {
        tenant.write(&format!("classic/{name}"), contents);
    }
    let rules = (".oxphpdeny", "!files/*.sql\n!*.mbtiles\n!files/**");
    for server in [tenant, without_manifest(&[&files[..], &[rules]].concat(), &[])] {
        assert_statuses(&server, 200, &["/files/sample.sql", "/map.mbtiles"]);
        assert_statuses(&server, 404, &["/files/a.log", "/own.db"]);
    }
}
