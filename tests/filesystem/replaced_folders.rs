//! A tenant's folders are replaced while the server runs. They are outside the manifest's folder, because Landlock
//! grants access to all of that.

use crate::support::process::copy_folder;
use crate::support::tls::{ECDSA, certificate, handshake};
use crate::support::{Server, Tenant, checkout, current_uid, eventually, folder_with, wait_until, write};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tempfile::TempDir;

const MODES: [(&str, &str); 4] = [
    ("classic", ""),
    ("worker", "mode = 'worker'\nentry = 'worker.php'"),
    ("frankenphp", "mode = 'worker'\nentry = 'frankenphp.php'"),
    ("snapshot", "mode = 'snapshot'\nentry = 'worker.php'"),
];

fn unpack(folder: &Path, release: &str) {
    copy_folder(&checkout().join("tests/fixtures/site"), folder);
    write(folder, "data/", "");
    write(folder, "release.txt", release);
}

struct Sites {
    server: Server,
    folder: TempDir,
}

impl Sites {
    /// Starts a tenant for each mode, with an instance that keeps its folders open. In `preamble`, `SITES` stands for
    /// the folder that holds the sites.
    fn of(modes: &[(&str, &str)], preamble: &str) -> Self {
        let folder = folder_with(&[]);
        let mut manifest = preamble.replace("SITES", folder.path().to_str().unwrap());
        manifest += "\n[defaults]\nworkers = 1\nwritable = ['data']\nlimits.disk = '1MiB'\n";
        for (name, keys) in modes {
            let dir = folder.path().join(name);
            unpack(&dir, "old");
            manifest += &format!("[tenants.{name}]\nhosts = ['{name}']\ndir = '{}'\n{keys}\n", dir.display());
        }
        let sites =
            Self { server: Server::start(folder_with(&[("kraal.toml", &manifest)]), &["kraal.toml"], &[]), folder };
        for (name, _) in modes {
            assert_eq!(sites.release_of(name).as_deref(), Some("old"));
        }
        sites
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// The release that the tenant serves, or `None` if PHP does not run or cannot write to its database.
    fn release_of(&self, name: &str) -> Option<String> {
        let response = self.server.request_to(name, "/files/release.php").send();
        (response.status == 200).then(|| response.text())
    }

    fn await_release(&self, name: &str, release: &str) {
        eventually(name, || self.release_of(name).filter(|served| served == release));
    }

    fn rename_into_place(&self, name: &str) {
        unpack(&self.path("next"), "new");
        fs::rename(self.path(name), self.path(&format!("{name}.old"))).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    fn free_kibibytes(&self, name: &str) -> u64 {
        self.server.call_in(name, "disk_free_space", &["/app/data"]).as_u64().unwrap() >> 10
    }
}

#[test]
fn a_folder_that_is_renamed_into_place_is_served_after_a_restart() {
    let sites = Sites::of(&MODES[..2], "");
    for (name, _) in &MODES[..2] {
        sites.rename_into_place(name);
        assert_eq!(sites.server.kraal(&["restart", name]), (true, format!("restarted {name}\n")));
        assert_eq!(sites.release_of(name).as_deref(), Some("new"));
        assert_eq!(sites.server.request_to(name, "/release.txt").send().text(), "new");
    }
}

#[test]
fn where_roots_do_not_cover_the_new_folder_the_old_one_is_served_and_the_restart_says_why() {
    let sites = Sites::of(&MODES[1..2], "server.roots = ['SITES/worker']");
    sites.rename_into_place("worker");
    let (succeeded, message) = sites.server.kraal(&["restart", "worker"]);
    if sites.server.await_line("event", "confined")["landlock"] == "off" {
        assert!(succeeded, "{message}");
    } else {
        assert!(!succeeded && message.contains("`roots` must name the folder above it"), "{message}");
        sites.server.await_line("event", "folders_not_served");
        assert_eq!(sites.release_of("worker").as_deref(), Some("old"));
    }
}

#[test]
fn a_folder_that_is_deleted_and_unpacked_again_is_served_with_no_command() {
    let sites = Sites::of(&MODES, "");
    for (name, _) in MODES {
        fs::remove_dir_all(sites.path(name)).unwrap();
    }
    for (name, _) in MODES {
        wait_until("503", || sites.server.request_to(name, "/hello.php").send().status == 503);
    }
    let (_, status) = sites.server.kraal(&["status"]);
    assert!(!status.contains("running"), "{status}");
    for (name, _) in MODES {
        unpack(&sites.path(name), "new");
    }
    for (name, _) in MODES {
        sites.await_release(name, "new");
        assert_eq!(sites.server.request_to(name, "/release.txt").send().text(), "new");
    }
}

#[test]
fn a_writable_folder_that_is_deleted_and_unpacked_again_is_written_to_and_counted() {
    let sites = Sites::of(&MODES, "");
    for (name, _) in MODES {
        assert!(sites.free_kibibytes(name) > 900);
        fs::remove_dir_all(sites.path(name).join("data")).unwrap();
        write(&sites.path(name), "data/restored", &"x".repeat(600 << 10));
    }
    for (name, _) in MODES {
        eventually(name, || sites.release_of(name).filter(|_| sites.path(name).join("data/visits.sqlite").exists()));
        assert!((300..424).contains(&sites.free_kibibytes(name)), "{name}");
    }
}

#[test]
fn with_no_manifest_a_restored_folder_is_served_too() {
    let sites = folder_with(&[]);
    let site = sites.path().join("site");
    unpack(&site, "old");
    let server = Server::start(folder_with(&[]), &[site.to_str().unwrap()], &[]);
    assert_eq!(server.get("/files/release.php").text(), "old");
    fs::remove_dir_all(&site).unwrap();
    unpack(&site, "new");
    let is_new = || Some(server.get("/files/release.php")).filter(|page| page.status == 200 && page.text() == "new");
    eventually("the new site", is_new);
}

#[test]
fn a_tenant_gains_no_access_by_replacing_a_writable_folder_with_a_symlink() {
    let mut server = Tenant::new("site", "site").serve();
    server.write("site/data/public/", "");
    symlink("data/public", server.path("uploads")).unwrap();
    server.edit_manifest(|manifest| manifest + "writable = ['data', 'uploads']");
    server.restart_process();
    assert_eq!(server.call("file_put_contents", &["/app/uploads/note", "text"]), 4);
    assert_eq!(server.call("rename", &["/app/data/public", "/app/data/moved"]), true);
    assert_eq!(server.call("symlink", &["../files", "/app/data/public"]), true);

    let (passed, report) = server.kraal(&["config", "--check", "kraal.toml", "--user", &current_uid()]);
    assert!(passed, "{report}");
    server.restart_process();
    server.assert_refused("file_put_contents", &["/app/uploads/call.php", "text"], "Read-only file system");
}

#[test]
fn an_overlayfs_copy_up_is_not_taken_for_a_replaced_folder() {
    let manifest = "[tenants.site]\nhosts = ['*']\ndir = 'site'\nwritable = ['data']
        mode = 'worker'\nentry = 'worker.php'\nworkers = 1";
    let folder = folder_with(&[("kraal.toml", manifest), ("layers/", ""), ("site/", "")]);
    unpack(&folder.path().join("image"), "old");
    let mounts = "mount -t tmpfs tmpfs layers && cp -R image layers && mkdir layers/upper layers/work \
        && mount -t overlay -o lowerdir=layers/image,upperdir=layers/upper,workdir=layers/work overlay site";
    let server = Server::start_with_mounts(mounts, folder, &[]);
    assert_eq!(server.evaluate("return apcu_store('kept', 1) && touch('/app/data/file');"), true);
    // The test expects nothing to happen, so it has no event to wait for. A restart would come within two seconds.
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(server.evaluate("return apcu_fetch('kept');"), 1);
}

#[test]
fn a_renewed_certificate_stays_in_use_when_the_folder_is_replaced() {
    let keys = folder_with(&[]);
    certificate(keys.path(), "site", "worker", ECDSA);
    let tls = format!("tls = {{ cert = '{0}/site.crt', key = '{0}/site.key' }}", keys.path().display());
    let sites = Sites::of(&[("worker", &format!("{}\n{tls}", MODES[1].1))], "server.https_addr = 0");
    let served = || {
        let report = handshake(sites.server.listener("https_address"), "-servername worker").unwrap();
        report.split("CERTIFICATE-----").nth(1).unwrap().to_owned()
    };
    let first = served();
    certificate(keys.path(), "site", "worker", ECDSA);
    assert!(sites.server.kraal(&["reload"]).0);
    let renewed = served();
    assert_ne!(renewed, first);

    sites.rename_into_place("worker");
    sites.server.await_line("event", "folders_replaced");
    assert_eq!(served(), renewed);
}
