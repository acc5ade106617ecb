//! A WordPress on MariaDB that is being written to moves to a second server with a MariaDB of its own.

use super::{php, read_more, second_server, snapshot, start_backup, succeed, while_writing};
use crate::support::process::{copy_folder, output_of};
use crate::support::services::Service;
use crate::support::{Server, checkout, debian_path, folder_with, wait_until};
use serde_json::json;
use std::process::Command;
use std::sync::Mutex;

#[test]
fn a_wordpress_that_is_being_written_to_is_restored_whole_on_a_second_server() {
    let (first_database, second_database) = (Service::mariadb(), Service::mariadb());
    let socket = |database: &Service| format!("unix:{}", database.file("socket").display());
    let manifest = format!(
        "[tenants.blog]\nhosts = ['blog']\ndir = 'wordpress'\nwritable = ['wp-content']\nworkers = 1\n\
         allow_outbound = ['{}']\nlimits = {{ request_time = '2min' }}",
        socket(&first_database)
    );
    let folder = folder_with(&[("kraal.toml", &manifest)]);
    output_of(Command::new("cp").arg("-RL").arg(debian_path("usr/share/wordpress")).arg(folder.path()));
    for fixture in ["wordpress", "backup/wordpress"] {
        copy_folder(&checkout().join("tests/fixtures").join(fixture), folder.path());
    }
    php(&folder, "blog", &["-r", "(new mysqli('localhost'))->query('CREATE DATABASE wordpress');"]);
    php(&folder, "blog", &["install.php"]);
    let first = Server::start(folder, &["kraal.toml"], &[]);
    assert_eq!(first.request_to("blog", "/write.php?old=30").send().text(), "");

    let acknowledged = Mutex::new(Vec::new());
    let write = || {
        let id = first.request_to("blog", "/write.php").send().json();
        acknowledged.lock().unwrap().push(id);
    };
    let mut archive = Vec::new();
    let before_the_dump = while_writing(1, write, |writes| {
        let mut backup = start_backup(&first.folder, "blog");
        let mut counts = Vec::new();
        // Every stretch of the walk through the files is made to overlap a write.
        while read_more(&mut backup, 8 << 20, &mut archive) {
            let count = writes();
            wait_until("another post", || writes() > count);
            counts.push(count + 1);
        }
        let outcome = backup.wait_with_output().unwrap();
        assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
        assert!(counts.len() > 4);
        counts[counts.len() - 3]
    });

    let second = second_server("");
    std::fs::write(second.folder.path().join("blog.tar"), archive).unwrap();
    let rule = socket(&second_database);
    succeed(&second.folder, &format!("restore blog.tar --dir sites/blog --accept limits --set allow_outbound={rule}"));
    drop(first_database);

    let found = second.request_to("blog", "/verify.php").send().json();
    assert_eq!((&found["broken"], &found["password"]), (&json!([]), &json!(true)));
    let restored = found["new"].as_array().unwrap();
    assert!(restored.len() >= before_the_dump && acknowledged.into_inner().unwrap().starts_with(restored), "{found}");
    assert!(second.request_to("blog", "/?feed=rss2").send().text().contains("<title>On the veld</title>"));
    assert!(second.request_to("blog", "/write.php").send().json().as_u64() > restored.last().unwrap().as_u64());
    let code = |server: &Server, dir: &str| {
        let mut files = snapshot(&server.folder.path().join(dir));
        files.retain(|path, _| !path.starts_with("wp-content/uploads"));
        files
    };
    assert!(code(&first, "wordpress") == code(&second, "sites/blog"));
}
