//! Databases on a server: MariaDB through the site's own account, and others through the site's own scripts.

use super::{DESTINATION, INCOMPLETE, assert_refused, back_up, kraal, members, php, snapshot, succeed, while_writing};
use crate::support::process::{Process, free_address, output_of};
use crate::support::services::Service;
use crate::support::{Tenant, folder_with, wait_until};
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

/// Starts a MariaDB that checks privileges. Its one account may use only the database `shop`, which does not exist.
fn mariadb_with_account(name: &str) -> Service {
    let tables = fs::read_to_string("/usr/share/mysql/mysql_system_tables.sql").unwrap();
    let grant = format!("GRANT ALL ON shop.* TO {name}@localhost IDENTIFIED BY 'p@ss #word';");
    let setup = format!("CREATE DATABASE mysql;\nUSE mysql;\n{tables}\nFLUSH PRIVILEGES;\n{grant}\n");
    let (folder, address) = (folder_with(&[("setup.sql", &setup)]), free_address());
    let mariadbd = || {
        let mut command = Command::new("/usr/sbin/mariadbd");
        let user = output_of(Command::new("id").arg("-un"));
        command.args(["--no-defaults", "--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0"]);
        command.arg(format!("--user={}", user.trim())).arg(format!("--datadir={}", folder.path().display()));
        command
    };
    output_of(mariadbd().arg("--bootstrap").stdin(File::open(folder.path().join("setup.sql")).unwrap()));
    let mut server = mariadbd();
    server.arg(format!("--socket={}/socket", folder.path().display())).stderr(Stdio::null());
    server.arg(format!("--bind-address={}", address.ip())).arg(format!("--port={}", address.port()));
    Service { process: Process::start_listening(&mut server, address), address, folder }
}

fn query(folder: impl AsRef<Path>, sql: &str) -> String {
    let code =
        "require 'connect.php'; $result = $db->query($argv[1]); echo $result === true ? '' : $result->fetch_column();";
    php(folder, "shop", &["-r", code, "--", sql])
}

/// Copies an archive, with a line added to its dump.
fn with_statement(archive: &str, statement: &str) -> Vec<u8> {
    let mut copy = tar::Builder::new(Vec::new());
    for mut entry in tar::Archive::new(File::open(archive).unwrap()).entries().unwrap().map(Result::unwrap) {
        let (mut header, path, mut bytes) = (entry.header().clone(), entry.path().unwrap().into_owned(), Vec::new());
        std::io::copy(&mut entry, &mut bytes).unwrap();
        bytes.extend(statement.bytes().filter(|_| path == Path::new("mysql.sql")));
        header.set_size(bytes.len() as u64);
        copy.append_data(&mut header, path, &bytes[..]).unwrap();
    }
    copy.into_inner().unwrap()
}

#[test]
fn mariadb_moves_to_another_account_unchanged_and_a_failed_load_is_undone() {
    let (ours, theirs) = (mariadb_with_account("ada"), mariadb_with_account("bob"));
    let rule = |database: &Service| format!("unix:{}", database.file("socket").display());
    let keys = format!("allow_outbound = ['{}']\nenv.DB_USERNAME = 'ada'", rule(&ours));
    let first = Tenant::new("shop", "backup/mysql").with(&keys).serve();
    php(
        &first.folder,
        "shop",
        &["-r", "(new mysqli('localhost', 'ada', 'p@ss #word'))->query('CREATE DATABASE shop');"],
    );
    php(&first.folder, "shop", &["schema.php"]);
    let original = php(&first.folder, "shop", &["describe.php"]);
    let transfer = || assert_eq!(first.get("/transfer.php").text(), "");
    let archive = while_writing(1, transfer, |writes| {
        wait_until("a transfer", || writes() > 0);
        back_up(&first.folder, "shop")
    });

    // The second server is stopped.
    let second = folder_with(&[("kraal.toml", DESTINATION)]);
    let restore = format!("restore {archive} --dir shop --set allow_outbound={}", rule(&theirs));
    assert_refused(&second, &restore, "Access denied for user 'ada'");
    assert!(!second.path().join("shop").exists());
    succeed(&second, &format!("{restore} --set env.DB_USERNAME=bob"));
    assert_eq!(php(&second, "shop", &["describe.php"]), original);
    assert_eq!(query(&second, "SELECT amount > 0 AND amount = (SELECT count(*) FROM transfers) FROM balances"), "1");

    query(&second, "CREATE TABLE later (id INT)");
    query(&second, "INSERT INTO z_parent (id) VALUES (8)");
    fs::write(second.path().join("shop/later.txt"), "").unwrap();
    let state = || (php(&second, "shop", &["describe.php"]), snapshot(&second.path().join("shop")));
    let changed = state();
    fs::write(second.path().join("bad.tar"), with_statement(&archive, "DROP DATABASE mysql;\n")).unwrap();
    assert_refused(&second, "restore bad.tar -t shop --replace", "Access denied for user 'bob'");
    assert_eq!(state(), changed);
    let copy =
        format!("{} -t copy --set hosts=copy --set env.DB_USERNAME=bob", restore.replace("dir shop", "dir copy"));
    assert_refused(&second, &copy, "--replace-database");
    assert_eq!(state(), changed);
    succeed(&second, &format!("restore {archive} -t shop --replace"));
    assert_eq!(state().0, original);

    // With no .env, the manifest has to name the database.
    fs::remove_file(first.path(".env")).unwrap();
    let (status, output) = kraal(&first.folder, "backup shop -o shop.tar");
    assert!(status != 1 && output.contains("left out"), "{output}");
    first.write("url", "mysql://ada:p%40ss%20%23word@localhost/shop\n");
    first.edit_manifest(|manifest| manifest + "backup.database = { file = 'url' }");
    assert!(members(&fs::read(back_up(&first.folder, "shop")).unwrap()).contains_key(Path::new("mysql.sql")));
}

#[test]
fn a_backup_says_when_it_leaves_a_database_out_and_still_has_the_files() {
    let endless = "<?php while (true) sleep(1);";
    let unreachable = "<?php define('DB_NAME', 'blog'); define('DB_HOST', 'localhost');";
    for (file, text, options, reason) in [
        ("index.php", "", "", "the site's account there was not found"),
        (".env", "\u{feff}DATABASE_URL='postgresql://app@db/app'\r\n", "", "the site uses \"postgresql\""),
        ("wp-config.php", unreachable, "", "cannot dump the database \"blog\""),
        ("wp-config.php", endless, " --database-timeout 1s", "it took over 1s"),
    ] {
        let folder = folder_with(&[(&format!("site/{file}"), text)]);
        let rule = format!("unix:{}/mysql.sock", folder.path().display());
        let manifest = format!("[tenants.site]\nhosts = ['site']\ndir = 'site'\nallow_outbound = ['{rule}']\n");
        fs::write(folder.path().join("kraal.toml"), &manifest).unwrap();
        let (status, output) = kraal(&folder, &format!("backup site -o site.tar{options}"));
        assert!(
            status == INCOMPLETE && output.contains("The database is left out") && output.contains(reason),
            "{output}"
        );
        let archive = members(&fs::read(folder.path().join("site.tar")).unwrap());
        assert_eq!(archive[&Path::new("files").join(file)], text.as_bytes());

        fs::write(folder.path().join("kraal.toml"), manifest + "backup.database = 'none'").unwrap();
        assert!(succeed(&folder, "backup site -o site.tar").contains("No database server is backed up"));
    }
}

#[test]
fn a_file_that_the_dump_names_is_kept_whether_it_is_made_just_before_or_deleted_just_after() {
    let manifest = "[tenants.site]\nhosts = ['site']\ndir = 'site'\nwritable = ['data']\n\
                    backup = { dump = 'dump.php --all', load = 'load.php' }";
    let first = folder_with(&[
        ("kraal.toml", manifest),
        ("site/data/old", "old"),
        (
            "site/dump.php",
            "<?php is_file('data/new') and exit; file_put_contents('data/new', 'new');
             echo \"$argv[1] old new\"; unlink('data/old');",
        ),
        ("site/load.php", "<?php file_put_contents('data/loaded', stream_get_contents(STDIN));"),
    ]);
    let archive = back_up(&first, "site");
    let second = folder_with(&[("kraal.toml", DESTINATION)]);
    assert_refused(&second, &format!("restore {archive} --dir site"), "--replace-database");
    succeed(&second, &format!("restore {archive} --dir site --replace-database"));
    let read = |name| fs::read_to_string(second.path().join("site/data").join(name)).unwrap();
    assert_eq!(["old", "new", "loaded"].map(read), ["old", "new", "--all old new"]);
}
