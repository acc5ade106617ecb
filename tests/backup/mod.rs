//! `kraal backup` and `kraal restore`.

mod hostile_archive;
mod hostile_tenant;
mod interrupted;
mod moving;
mod mysql;
mod sqlite;
mod wordpress;

use crate::support::{KRAAL, Server, current_uid, folder_with, kraal_in};
use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// The start of a manifest to which a restore can add tenants.
const DESTINATION: &str = "[server]\ntenants_dir = 'tenants.d'\n";

/// The exit status of a backup that lacks some of the site's data.
const INCOMPLETE: i32 = 3;

fn second_server(manifest: &str) -> Server {
    Server::start(folder_with(&[("kraal.toml", &format!("{DESTINATION}{manifest}"))]), &["kraal.toml"], &[])
}

fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(KRAAL);
    command.current_dir(folder).env_clear().args(line.split(' ')).args(["--user", &current_uid()]);
    command
}

/// Runs a command whose words are separated by spaces. Returns its exit status, and all that it has printed.
fn kraal(folder: impl AsRef<Path>, line: &str) -> (i32, String) {
    let output = command(folder.as_ref(), line).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn succeed(folder: impl AsRef<Path>, line: &str) -> String {
    let (status, output) = kraal(folder, line);
    assert_eq!(status, 0, "{line}: {output}");
    output
}

#[track_caller]
fn assert_refused(folder: impl AsRef<Path>, line: &str, reason: &str) {
    let (status, output) = kraal(folder, line);
    assert!(status == 1 && output.contains(reason), "{line} should fail with `{reason}`: {status} {output}");
}

/// Backs up a tenant to a file in the server's folder, and returns the file's path.
#[track_caller]
fn back_up(folder: impl AsRef<Path>, tenant: &str) -> String {
    succeed(&folder, &format!("backup {tenant} -o {tenant}.tar"));
    format!("{}/{tenant}.tar", folder.as_ref().display())
}

#[track_caller]
fn php(folder: impl AsRef<Path>, tenant: &str, arguments: &[&str]) -> String {
    let ours = ["run", "--user", &current_uid(), "-m", "kraal.toml", "-t", tenant];
    let (succeeded, output) = kraal_in(folder.as_ref(), &[&ours, arguments].concat());
    assert!(succeeded, "{arguments:?}: {output}");
    output
}

/// Starts a backup to a pipe, which stands still whenever the test does not read.
fn start_backup(folder: impl AsRef<Path>, tenant: &str) -> Child {
    let mut backup = command(folder.as_ref(), &format!("backup {tenant}"));
    backup.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Reads up to `count` more bytes of the archive, and returns whether there were any.
fn read_more(backup: &mut Child, count: u64, archive: &mut Vec<u8>) -> bool {
    backup.stdout.as_mut().unwrap().take(count).read_to_end(archive).unwrap() > 0
}

/// Each member's contents, or a link's target. Of two with the same name, the later counts.
fn members(archive: &[u8]) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |entry: std::io::Result<tar::Entry<&[u8]>>| {
        let mut entry = entry.unwrap();
        let mut bytes = entry.link_name_bytes().unwrap_or_default().into_owned();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().into_owned(), bytes)
    };
    tar::Archive::new(archive).entries().unwrap().map(read).collect()
}

/// The mode and the contents of all that is below a folder. No link is followed.
fn snapshot(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut found = BTreeMap::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let (path, name, metadata) = (entry.path(), PathBuf::from(entry.file_name()), entry.metadata().unwrap());
        let mut contents = path.read_link().unwrap_or_default().into_os_string().into_encoded_bytes();
        if metadata.is_dir() {
            found.extend(snapshot(&path).into_iter().map(|(inner, value)| (name.join(inner), value)));
        } else if metadata.is_file() {
            contents = std::fs::read(path).unwrap();
        }
        found.insert(name, (metadata.mode(), contents));
    }
    found
}

/// Calls `write` over and over on each of `threads` threads while `test` runs. `test` gets the count of writes so far.
fn while_writing<T>(threads: usize, write: impl Fn() + Sync, test: impl FnOnce(&dyn Fn() -> usize) -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_over, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    write();
                    count.fetch_add(1, Relaxed);
                }
            });
        }
        test(&|| count.load(Relaxed))
    })
}
