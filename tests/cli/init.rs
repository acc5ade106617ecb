//! `kraal init`. The tests in `applications/releases` use it for real applications.

use crate::support::{Server, checkout, current_uid, folder_with, kraal_in, write};
use std::fs;
use std::path::Path;

const HELLO: &str = "<?php echo 'hello';";

#[track_caller]
fn init(folder: &Path, arguments: &[&str]) -> String {
    let (succeeded, output) = kraal_in(folder, &[&["init"], arguments].concat());
    assert!(succeeded, "{output}");
    output
}

#[track_caller]
fn assert_passes_the_check(folder: &Path) {
    let check = kraal_in(folder, &["config", "--check", "--user", &current_uid(), "kraal.toml"]);
    assert_eq!(check, (true, "config: OK\n".to_owned()));
}

#[test]
fn every_application_in_the_table_is_recognised_and_served() {
    let table = fs::read_to_string(checkout().join("host/src/cli/init/applications.toml")).unwrap();
    let table: toml::Table = table.parse().unwrap();
    let rows = table["application"].as_array().unwrap();
    let manual = fs::read_to_string(checkout().join("docs/guides/applications.md")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (number, row) in rows.iter().enumerate() {
        let texts =
            |key| row.get(key).and_then(toml::Value::as_array).into_iter().flatten().filter_map(toml::Value::as_str);
        let (kind, site) = (row["name"].as_str().unwrap(), format!("site{number}"));
        let root = texts("document_roots").next().unwrap_or(".");
        let index = format!("{root}/{}", row.get("entry").map_or("index.php", |entry| entry.as_str().unwrap()));
        for file in texts("markers").chain([&*index]) {
            write(&folder.path().join(&site), file, HELLO);
        }
        assert!(init(folder.path(), &[&site, "--host", &site]).contains(&format!(" for {kind}.")), "{kind}");
        assert!(manual.contains(kind), "the manual does not name {kind}");
    }
    assert_passes_the_check(folder.path());
    let server = Server::start(folder, &["kraal.toml"], &[]);
    for number in 0..rows.len() {
        assert_eq!(server.request_to(&format!("site{number}"), "/").send().text(), "hello");
    }
}

#[test]
fn a_manifest_inside_the_site_is_neither_served_nor_writable() {
    for marker in ["wp-load.php", "uploads/a.txt"] {
        let change = "<?php echo json_encode([is_writable('.'), is_writable('wp-content') || is_writable('uploads')]);";
        let folder = folder_with(&[(marker, ""), ("index.php", change)]);
        assert!(init(folder.path(), &["."]).contains("run `kraal init` outside the site's folder"));
        assert_passes_the_check(folder.path());
        let server = Server::start(folder, &["kraal.toml"], &[]);
        assert_eq!(server.get("/kraal.toml").text(), "[false,true]");
    }
}

#[test]
fn an_unknown_installer_can_write_anywhere_but_uploads_do_not_run() {
    let installer = "<?php
        file_put_contents('../settings.php', '<?php return 42;');
        mkdir('../uploads');
        foreach (['uploads', 'app/[a]/Files', 'media', 'images'] as $folder) file_put_contents(\"../$folder/a.php\", '<?php echo 1;');
        echo require '../settings.php', unlink(__FILE__);";
    let files = [
        ("index.php", HELLO),
        ("public/logo.svg", ""),
        ("install/index.php", installer),
        ("app/[a]/Files/index.php", ""),
        ("media/resize.php", HELLO),
        ("vendor/tool/run.php", HELLO),
        ("shared/logo.svg", ""),
    ];
    let folder = tempfile::tempdir().unwrap();
    let site = folder.path().join("Ada's \"Shop\" 2.0");
    for (name, contents) in files {
        write(&site, name, contents);
    }
    std::os::unix::fs::symlink("shared", site.join("images")).unwrap();
    assert!(init(folder.path(), &["Ada's \"Shop\" 2.0"]).contains("for plain PHP"));
    let server = Server::start(folder, &["kraal.toml"], &[]);
    assert_eq!(server.get("/install/").text(), "421");
    assert_eq!(server.get("/media/resize.php").text(), "hello");
    for script in
        ["/uploads/a.php", "/app/%5Ba%5D/Files/a.php", "/media/a.php", "/images/a.php", "/vendor/tool/run.php"]
    {
        assert_eq!(server.get(script).status, 404, "{script}");
    }
}

#[test]
fn what_cannot_be_known_is_named_unless_a_flag_gives_it() {
    let folder = folder_with(&[("blog/wp-load.php", "")]);
    let flags =
        [("--host", "a.example,b.example"), ("--database", "db.example:3306"), ("--smtp", "smtp://mail.example")];
    let output = init(folder.path(), &["blog", "-m", "guessed.toml"]);
    assert!(flags.iter().all(|(flag, _)| output.contains(flag)) && output.contains("127.0.0.1:3306"), "{output}");

    let output = init(folder.path(), &[&["blog"], flags.map(<[_; 2]>::from).as_flattened()].concat());
    assert!(flags.iter().all(|(flag, _)| !output.contains(flag)), "{output}");
    let manifest: toml::Table = fs::read_to_string(folder.path().join("kraal.toml")).unwrap().parse().unwrap();
    let blog = &manifest["tenants"]["blog"];
    assert_eq!(blog["hosts"], vec!["a.example", "b.example"].into());
    assert_eq!(blog["allow_outbound"], vec!["db.example:3306", "*.wordpress.org:443"].into());
    assert_eq!(blog["smtp"], "smtp://mail.example".into());
}

#[test]
fn a_site_is_added_after_the_operators_text_and_keeps_the_defaults() {
    let mine = "\u{feff}# Mine.\r\n[defaults]\r\ndeny = ['*.key']\r\nini.post_max_size = '1M'\r\n\
        [tenants.old]  # First.\r\nhosts = ['*']\r\ndir = 'old'";
    let limit = "<?php echo ini_get('post_max_size');";
    let files = [("old/index.php", HELLO), ("new/wp-load.php", ""), ("new/index.php", limit), ("new/a.key", "")];
    let folder = folder_with(&[&files[..], &[("kraal.toml", mine)]].concat());
    let server = Server::start(folder, &["kraal.toml"], &[]);
    assert!(init(server.folder.path(), &["new"]).contains("it answers to new.localhost"));
    let text = server.read("kraal.toml");
    assert!(text.starts_with(mine) && !text.replace("\r\n", "").contains('\n'), "{text}");
    assert!(server.kraal(&["reload"]).1.contains("1 added, 0 changed"));
    assert_eq!(server.request_to("new.localhost", "/").send().text(), "1M");
    assert_eq!(server.request_to("new.localhost", "/a.key").send().status, 404);
}

#[test]
fn nothing_is_written_if_the_manifest_would_be_wrong() {
    let mine = "include = ['*.tenant.toml']\n";
    let included = "[tenants.old]\nhosts = ['old.example']\ndir = 'old'\nwritable = ['data']\n";
    let files = [("kraal.toml", mine), ("broken.toml", "mine"), ("old.tenant.toml", included)];
    let folder = folder_with(&[&files[..], &[("old/data/", ""), ("new/", ""), ("other/old/", "")]].concat());
    for (arguments, reason) in [
        (&["missing"][..], "missing is not a folder"),
        (&["old"], "old is already the tenant `old`"),
        (&["other/old"], "choose another name with --tenant"),
        (&["old/data"], "nothing is written"),
        (&["new", "--host", "OLD.example"], "has the host `old.example` too"),
        (&["new", "--host", "https://new.example"], "no scheme"),
        (&["new", "--tenant", "a] b"], "cannot use"),
        (&["new", "--database", "db.example"], "write `HOST:PORT`"),
        (&["new", "-m", "broken.toml"], "broken.toml:1"),
        (&["new", "-m", "fresh.toml", "--smtp", "mail.example"], "nothing is written"),
    ] {
        let (succeeded, output) = kraal_in(folder.path(), &[&["init"], arguments].concat());
        assert!(!succeeded && output.contains(reason), "{arguments:?}: {output}");
    }
    for (name, text) in files {
        assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), text);
    }
    assert!(!folder.path().join("fresh.toml").exists());
}
