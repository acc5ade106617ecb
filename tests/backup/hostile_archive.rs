//! Archives that try to write outside the tenant, or to grant it more than the operator has.

use super::{DESTINATION, assert_refused, second_server, snapshot, succeed};
use crate::support::folder_with;
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use tar::EntryType::{self, Char, Directory, Fifo, GNULongName, Link, Regular, Symlink};
use tempfile::TempDir;

/// A member's kind, its name, and its contents or target.
type Member<'a> = (EntryType, &'a str, &'a str);

fn description(declaration: Value) -> Value {
    json!({ "format": 1, "tenant": "evil", "declaration": declaration })
}

/// Writes `evil.tar`, with no check of its names.
fn forge(folder: &Path, description: &Value, members: &[Member]) {
    let description = description.to_string();
    let start = [(Regular, "backup.json", &*description), (Directory, "files", "")];
    let end = [(Regular, "report.json", r#"{"incomplete": false, "notes": ["\u001b[2J"]}"#)];
    let mut tar = tar::Builder::new(Vec::new());
    for (kind, name, text) in start.iter().chain(members).chain(&end) {
        let (target, contents) = if [Symlink, Link].contains(kind) { (*text, "") } else { ("", *text) };
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o6755);
        header.set_mtime(0);
        header.set_uid(12345);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        tar.append(&header, contents.as_bytes()).unwrap();
    }
    fs::write(folder.join("evil.tar"), tar.into_inner().unwrap()).unwrap();
}

const NEIGHBOUR: &str = "[tenants.neighbour]\nhosts = ['neighbour', '*.neighbour']\ndir = 'neighbour'\n";

fn stopped_server(tenants: &str) -> TempDir {
    let manifest = format!("{DESTINATION}{NEIGHBOUR}{tenants}");
    folder_with(&[("kraal.toml", &manifest), ("tenants.d/", ""), ("neighbour/index.php", "mine"), ("evil/", "")])
}

/// Asserts that a restore of `evil.tar` fails, and changes nothing but the server's own records.
#[track_caller]
fn assert_harmless(folder: &Path, options: &str, reason: &str) {
    let files = || {
        let mut files = snapshot(folder);
        files.retain(|path, _| !path.starts_with("state") || path.to_string_lossy().contains(".kraal-"));
        files
    };
    let before = files();
    assert_refused(folder, &format!("restore evil.tar {options}"), reason);
    assert_eq!(files(), before);
}

#[test]
fn members_cannot_leave_the_tenant() {
    let folder = stopped_server("");
    let neighbour = format!("{}/neighbour", folder.path().display());
    let victim = format!("{neighbour}/index.php");
    let (endless, deep) = ("n".repeat(2 << 20), format!("files/{}", "d/".repeat(300)));
    let cases: [(&[Member], &str); 15] = [
        (&[(Regular, "files/../../../neighbour/index.php", "x")], "leads outside"),
        (&[(Regular, &victim, "x")], "leads outside"),
        (&[(Regular, "kraal.toml", "x")], "stray member"),
        (&[(Directory, "mount-0", "")], "stray member"),
        (&[(Symlink, "files/out", &neighbour), (Regular, "files/out/index.php", "x")], "not a folder that the archive"),
        (&[(Symlink, "files/out", &victim), (Regular, "files/out", "x")], "File exists"),
        (&[(Symlink, "files/out", &neighbour), (Directory, "files/out", "")], "File exists"),
        (&[(Symlink, "tmp", &neighbour)], "not allowed there"),
        (&[(Link, "files/twin", &victim)], "leads outside"),
        (&[(Symlink, "files/out", &neighbour), (Link, "files/twin", "files/out/index.php")], "not a folder that"),
        (&[(Char, "files/device", "")], "not allowed there"),
        (&[(Fifo, "files/pipe", "")], "not allowed there"),
        (&[(GNULongName, "@LongLink", &endless), (Regular, "files/a", "")], "header is too large"),
        (&[(GNULongName, "@LongLink", &deep), (Regular, "files/a", "")], "nested too deeply"),
        (&[(Regular, "mysql.sql", "DO 1;\n")], "no database to load"),
    ];
    let plain = description(json!({ "hosts": ["evil"] }));
    for (members, reason) in cases {
        forge(folder.path(), &plain, members);
        assert_harmless(folder.path(), "--dir evil", reason);
    }

    forge(folder.path(), &plain, &[(Regular, "files/program", &"x".repeat(2000))]);
    assert_harmless(folder.path(), "--dir evil --max-size 1KiB", "--max-size");
    assert_harmless(folder.path(), "--dir sites/evil --max-files 1", "--max-files");
    assert!(!succeed(&folder, "restore evil.tar --dir evil").contains('\x1b'));
    let program = folder.path().join("evil/program").metadata().unwrap();
    assert_eq!((program.mode() & 0o7777, program.uid()), (0o755, rustix::process::geteuid().as_raw()));
}

#[test]
fn a_declaration_grants_itself_nothing() {
    let server = second_server("");
    server.write("neighbour/index.php", "mine");
    server.edit_manifest(|manifest| manifest + NEIGHBOUR);
    assert!(server.kraal(&["reload"]).0);
    let folder = server.folder.path();
    for (key, value) in [
        ("hosts", json!(["neighbour"])),
        ("hosts", json!(["admin.neighbour"])),
        ("hosts", json!(["*"])),
        ("env", json!({ "A": { "file": "neighbour/index.php" } })),
        ("env", json!({ "A": { "from_env": "LISTEN_ADDR" } })),
        ("tls", json!({ "cert": "neighbour.crt", "key": "neighbour.key" })),
        ("error_pages_dir", json!("neighbour")),
        ("log_dir", json!("neighbour")),
        ("proxy", json!([{ "paths": "/", "to": server.address.to_string() }])),
        ("allow_outbound", json!([server.address.to_string()])),
        ("limits", json!({ "cpu": 64 })),
    ] {
        let mut keys = json!({ "hosts": ["evil"] });
        keys[key] = value;
        forge(folder, &description(keys), &[]);
        assert_harmless(folder, "--dir evil", &format!("  {key} = "));
    }

    let mut archive = description(json!({ "hosts": ["evil"] }));
    for (writable, options, reason) in [
        (false, "--dir evil", "mounts = \"neighbour\""),
        (true, "--dir evil --trust", "--mount HOST::/loot"),
        (true, "--dir evil --mount neighbour::/loot", "neighbour"),
    ] {
        archive["mounts"] = json!([{ "host": "neighbour", "guest": "/loot", "writable": writable }]);
        forge(folder, &archive, &[]);
        assert_harmless(folder, options, reason);
    }

    let mut archive =
        description(json!({ "hosts": ["evil"], "dir": "neighbour", "mounts": { "host": ".", "guest": "/loot" } }));
    for (name, reason) in [("neighbour", "already a tenant"), ("../neighbour", "no name for a tenant")] {
        archive["tenant"] = name.into();
        forge(folder, &archive, &[(Regular, "files/index.php", "<?php var_export(is_dir('/loot'));")]);
        assert_harmless(folder, "--dir evil", reason);
    }
    assert_harmless(folder, "-t evil --trust", "with --dir");
    assert_harmless(folder, "-t evil --dir neighbour", "not empty");
    assert_harmless(folder, "-t evil --dir neighbour/inside", "overlaps");
    succeed(folder, "restore evil.tar -t evil --dir evil");
    assert_eq!(["evil", "neighbour"].map(|host| server.request_to(host, "/").send().text()), ["false", "mine"]);
}

#[test]
fn replacing_changes_neither_shared_code_nor_where_the_settings_lead() {
    let folder = stopped_server(
        "[tenants.evil]\nhosts = ['evil']\ndir = 'evil'\nerror_pages_dir = 'evil/errors'\n\
         [tenants.sharer]\nhosts = ['sharer']\ndir = 'neighbour'",
    );
    let members = [(Regular, "files/index.php", "x"), (Symlink, "files/errors", "../neighbour")];
    forge(folder.path(), &description(json!({})), &members);
    assert_harmless(folder.path(), "-t evil --replace", "a link to elsewhere");
    assert!(succeed(&folder, "restore evil.tar -t sharer --replace").contains("Only the writable folders"));
    assert_eq!(fs::read_to_string(folder.path().join("neighbour/index.php")).unwrap(), "mine");
}

#[test]
fn another_kind_of_file_is_refused_by_name() {
    let folder = stopped_server("");
    forge(folder.path(), &json!({ "format": 2 }), &[]);
    assert_harmless(folder.path(), "--dir evil", "format 2");
    for text in ["", &"no archive ".repeat(100)] {
        fs::write(folder.path().join("evil.tar"), text).unwrap();
        assert_harmless(folder.path(), "--dir evil", "not an archive of `kraal backup`");
    }
}
