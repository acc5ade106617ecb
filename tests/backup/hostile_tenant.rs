//! A tenant that has odd files, and changes them while it is backed up.

use super::{
    DESTINATION, INCOMPLETE, assert_refused, back_up, command, kraal, members, read_more, snapshot, start_backup,
    succeed,
};
use crate::support::process::{Process, output_of};
use crate::support::{folder_with, wait_until, write};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};
use tempfile::TempDir;

const MANIFEST: &str = "[tenants.site]\nhosts = ['site']\ndir = 'site'\nwritable = ['.']\n";

fn site(keys: &str) -> TempDir {
    folder_with(&[
        ("kraal.toml", &format!("{MANIFEST}{keys}")),
        ("site/", ""),
        ("neighbour/secret", "not for the site"),
    ])
}

#[test]
fn odd_files_come_back_as_they_were() {
    let first = site("");
    let dir = first.path().join("site");
    let long = dir.join(OsStr::from_bytes(&[0xff; 200]));
    fs::create_dir(&long).unwrap();
    fs::write(long.join("line\nbreak"), "text").unwrap();
    fs::hard_link(long.join("line\nbreak"), dir.join("twin")).unwrap();
    symlink("../neighbour", dir.join("out")).unwrap();
    symlink("a//b/./".repeat(30), dir.join("untidy")).unwrap();
    File::create(dir.join("sparse")).unwrap().set_len(8 << 20).unwrap();
    write(&dir, &"deep/".repeat(200), "");
    write(&dir, "notes-wal", "no database has this name");
    let expected = snapshot(&dir);
    output_of(Command::new("mkfifo").arg(dir.join("fifo\x1b[2J")));
    assert!(succeed(&first, "backup site -o site.tar").contains("files/fifo\\u{1b}[2J is left out"));

    let second = folder_with(&[("kraal.toml", DESTINATION)]);
    succeed(&second, &format!("restore {}/site.tar --dir site", first.path().display()));
    assert!(snapshot(&second.path().join("site")) == expected);
    let restored = |name| second.path().join("site").join(name).metadata().unwrap();
    assert_eq!((restored("twin").nlink(), restored("sparse").blocks()), (2, 0));
    assert_eq!(restored("twin").mtime(), dir.join("twin").metadata().unwrap().mtime());
    output_of(Command::new("tar").current_dir(&second).arg("-xf").arg(first.path().join("site.tar")));
    assert!(snapshot(&second.path().join("files")) == expected);
}

#[test]
fn files_that_change_in_the_middle_of_the_walk_neither_leak_nor_break_the_archive() {
    let folder = site("");
    let dir = folder.path().join("site");
    write(&dir, "a/large", &"x".repeat(4 << 20));
    for name in ["a/secret", "b/secret", "file", "gone", "grown", "pipe"] {
        write(&dir, name, "the site's own");
    }
    let (mut backup, mut archive) = (start_backup(&folder, "site"), Vec::new());
    assert!(read_more(&mut backup, 1 << 20, &mut archive));

    // The backup has listed all of these, and is in the middle of `a/large`.
    fs::write(dir.join("a/large"), "shrunk").unwrap();
    for (name, target) in [("a", "../neighbour"), ("b", "../neighbour"), ("file", "../neighbour/secret")] {
        fs::rename(dir.join(name), dir.join(format!("moved-{name}"))).unwrap();
        symlink(target, dir.join(name)).unwrap();
    }
    fs::write(dir.join("grown"), "y".repeat(2 << 20)).unwrap();
    ["gone", "pipe"].iter().for_each(|name| fs::remove_file(dir.join(name)).unwrap());
    output_of(Command::new("mkfifo").arg(dir.join("pipe")));
    read_more(&mut backup, u64::MAX, &mut archive);
    assert!(backup.wait().unwrap().success());

    assert!(!String::from_utf8_lossy(&archive).contains("not for the site"));
    let second = folder_with(&[("kraal.toml", DESTINATION)]);
    fs::write(second.path().join("site.tar"), &archive).unwrap();
    succeed(&second, "restore site.tar --dir site");
    let stored = members(&archive);
    let contents = |name: &str| &stored[&Path::new("files").join(name)][..];
    assert_eq!(
        ["a/secret", "b", "moved-a/large"].map(contents),
        ["the site's own", "../neighbour", "shrunk"].map(str::as_bytes)
    );
    assert_eq!(contents("grown").len(), 2 << 20);
}

#[test]
fn a_backup_whose_dir_is_replaced_meanwhile_says_that_it_is_incomplete() {
    let folder = site("");
    let dir = folder.path().join("site");
    write(&dir, "a", &"x".repeat(4 << 20));
    write(&dir, "b", "");
    let (mut backup, mut archive) = (start_backup(&folder, "site"), Vec::new());
    assert!(read_more(&mut backup, 1 << 20, &mut archive));
    fs::remove_dir_all(&dir).unwrap();
    write(&dir, "b", "");
    read_more(&mut backup, u64::MAX, &mut archive);
    assert!(!members(&archive).contains_key(Path::new("files/b")));
    assert_eq!(backup.wait().unwrap().code(), Some(INCOMPLETE));
}

#[test]
fn what_cannot_be_stored_is_left_out_and_reported() {
    let folder = site("limits.disk = '1MiB'");
    let dir = folder.path().join("site");
    File::create(dir.join("sparse")).unwrap().set_len(1 << 40).unwrap();
    write(&dir, &"d/".repeat(300), "");
    write(&dir, "z", "last");
    let (status, output) = kraal(&folder, "backup site -o site.tar");
    assert!(
        status == INCOMPLETE && output.contains("nested too deeply") && output.contains("too many holes"),
        "{output}"
    );
    let second = folder_with(&[("kraal.toml", DESTINATION)]);
    let output = succeed(&second, &format!("restore {}/site.tar --dir site --drop limits", folder.path().display()));
    assert!(output.contains("The backup was incomplete") && second.path().join("site/z").exists(), "{output}");
}

#[test]
fn a_backup_that_fails_or_is_stopped_leaves_the_earlier_archive() {
    let folder = site("");
    let earlier = fs::read(back_up(&folder, "site")).unwrap();
    write(folder.path(), "site/dump.php", "<?php touch('started'); sleep(600);");
    assert_refused(&folder, "backup site -o site.tar --max-files 2", "--max-files");

    write(folder.path(), "kraal.toml", &format!("{MANIFEST}backup = {{ dump = 'dump.php', load = 'dump.php' }}"));
    let mut backup = Process::start(command(folder.path(), "backup site -o site.tar").stderr(Stdio::null()));
    wait_until("the dump to start", || folder.path().join("site/started").exists());
    backup.terminate();
    assert_eq!(backup.wait().code(), Some(1));
    assert_eq!(fs::read(folder.path().join("site.tar")).unwrap(), earlier);
    assert!(snapshot(folder.path()).keys().all(|path| !path.to_string_lossy().contains(".kraal-")));
}
