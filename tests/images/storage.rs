//! Stored images that are overwritten while the server runs, as when a backup is restored.

use crate::support::{Server, Tenant, eventually};
use std::fs;
use std::path::PathBuf;

const WORK: &str = "return md5(json_encode(preg_split('/ /', str_repeat(date('Y', 0) . ' ', 100))));";

fn stored_images(server: &Server) -> Vec<PathBuf> {
    let entries = fs::read_dir(server.folder.path().join("state/images")).unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect()
}

/// Overwrites each image in place, so that it keeps its inode, as with `cp`.
fn overwrite_images(server: &Server, contents: fn(Vec<u8>) -> Vec<u8>) {
    for path in stored_images(server) {
        // Only root could write the file without this.
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        fs::write(&path, contents(fs::read(&path).unwrap())).unwrap();
    }
}

#[test]
fn no_tenant_fails_when_its_image_is_overwritten() {
    let tenants = [Tenant::classic(), Tenant::worker(), Tenant::snapshot()];
    let tenants = tenants.map(|tenant| tenant.with("warmup = ['/hello.php']\nworkers = '0:1'"));
    let mut server = Server::of(&tenants);
    server.await_lines(tenants.len(), "event", "image_made");
    let results = |server: &Server| tenants.each_ref().map(|tenant| server.evaluate_in(tenant.name(), WORK));
    let expected = results(&server);
    assert_eq!(stored_images(&server).len(), tenants.len());
    let damages: [fn(Vec<u8>) -> Vec<u8>; 3] = [|same| same, |old| vec![0xff; old.len()], |_| Vec::new()];
    for damage in damages {
        overwrite_images(&server, damage);
        assert_eq!(results(&server), expected);
    }
    assert!(server.log_lines("event", "instance_lost").is_empty());

    server.restart_process();
    assert_eq!(results(&server), expected);
    server.await_lines(tenants.len(), "event", "image_damaged");
}

#[test]
fn an_idle_tenant_starts_from_its_image_after_the_stored_one_is_overwritten() {
    let server = Tenant::snapshot().with("workers = '0:1'\nphp_workers_idle_seconds = 1").serve();
    let expected = server.evaluate(WORK);
    eventually("the instance to be retired", || server.log_lines("event", "retired").pop());
    overwrite_images(&server, |old| vec![0xff; old.len()]);
    assert_eq!(server.evaluate(WORK), expected);
    assert_eq!(server.log_lines("event", "image_made").len(), 1);
}
