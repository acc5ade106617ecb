//! What moves with a tenant, and what a restore does to a tenant that exists.

use super::{DESTINATION, assert_refused, back_up, command, members, second_server, snapshot, succeed};
use crate::support::process::output_of;
use crate::support::tls::{self, ECDSA};
use crate::support::{Server, Tenant, folder_with, kraal_in, wait_until};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::json;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

#[test]
fn a_tenant_moves_to_a_server_with_other_paths_and_defaults() {
    let manifest = "
        [defaults]
        smtp = 'smtp://operator:relay-password@relay.example'
        ini.precision = 5
        [tenants.shop]
        hosts = ['shop']
        dir = 'current'
        writable = ['cache', 'assets']
        proxy = [{ paths = '/socket', daemon = 8080 }]
        env.KEY = { file = 'shop.key' }
        mounts = [{ host = 'shared', guest = '/app/storage', writable = true }, { host = 'lib', guest = '/lib' }]";
    let index = "<?php session_start(); echo json_encode([$_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1,
        getenv('KEY'), ini_get('precision'), file_get_contents('storage/order'), file_get_contents('/lib/version')]);";
    let folder = folder_with(&[
        ("kraal.toml", manifest),
        ("releases/1/index.php", index),
        ("releases/1/cache/assets/", ""),
        ("shared/order", "an order"),
        ("lib/version", "first"),
        ("shop.key", "the key\n"),
    ]);
    symlink("releases/1", folder.path().join("current")).unwrap();
    symlink("cache/assets", folder.path().join("current/assets")).unwrap();
    let first = Server::start(folder, &["kraal.toml"], &[]);
    let visit = first.request_to("shop", "/").send();
    let notes = succeed(&first.folder, "backup shop -o shop.tar");
    assert!(notes.contains("`smtp` is left to the next server") && notes.contains("/lib is left out"), "{notes}");
    let archive = first.folder.path().join("shop.tar");
    assert_eq!(archive.metadata().unwrap().mode() & 0o777, 0o600);
    let listing = output_of(Command::new("tar").arg("-tf").arg(&archive));
    let start =
        "backup.json files files/assets files/cache files/cache/assets files/index.php mount-0 mount-0/order tmp ";
    assert!(listing.replace('\n', " ").starts_with(start), "{listing}");
    assert!(!String::from_utf8_lossy(&fs::read(&archive).unwrap()).contains("relay-password"));
    assert!(!succeed(&first.folder, "backup shop --no-secrets").contains("the key"));

    let second = second_server("[defaults]\ndocument_root = 'public'\nmode = 'worker'\nentry = 'worker.php'");
    second.write("libraries/version", "second");
    output_of(Command::new("zstd").arg(&archive));
    let restore = |options: &str| {
        let mut restore = command(second.folder.path(), &format!("restore - --dir sites/shop{options}"));
        restore.stdin(File::open(archive.with_extension("tar.zst")).unwrap()).output().unwrap()
    };
    let refusal = String::from_utf8(restore("").stderr).unwrap();
    assert!(refusal.contains("--mount HOST::/app/storage") && refusal.contains("--mount HOST::/lib"), "{refusal}");
    let restored = restore(" --mount data/shop::/app/storage --mount libraries::/lib");
    assert!(restored.status.success(), "{restored:?}");
    let page = second.request_to("shop", "/").header("Cookie", visit.cookie()).send().json();
    assert_eq!(page, json!([2, "the key", "5", "an order", "second"]));
    assert_refused(&second.folder, &format!("restore {} --dir other", archive.display()), "already a tenant `shop`");
}

#[test]
fn a_restore_on_a_stopped_server_leaves_the_state_of_a_removed_tenant_of_that_name() {
    let first = folder_with(&[("kraal.toml", "[tenants.site]\nhosts = ['site']\ndir = 'site'"), ("site/", "")]);
    let second = folder_with(&[("kraal.toml", DESTINATION), ("state/tenants/site/tmp/session", "")]);
    succeed(&second, &format!("restore {} --dir site", back_up(&first, "site")));
    assert!(
        ["site/tmp/session", "site~2/tmp"].iter().all(|name| second.path().join("state/tenants").join(name).exists())
    );
}

#[test]
fn the_web_servers_keys_need_no_consent_and_work_after_the_move() {
    let manifest = "
        [tenants.shop]
        hosts = ['shop']
        dir = 'shop'
        page_cache = 'on'
        headers = [{ set = { X-Edition = 2 } }]
        cors = [{ origins = ['https://app.example'], credentials = true }]
        daemons = [{ run = 'daemon.php' }]
        proxy = [{ paths = ['/daemon'], daemon = 8080 }]";
    let index = "<?php header('Cache-Control: s-maxage=600'); echo bin2hex(random_bytes(8));";
    let daemon = r#"<?php $listener = stream_socket_server('127.0.0.1:8080');
        while ($client = stream_socket_accept($listener, -1)) {
            while (trim(fgets($client)));
            fwrite($client, "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\ndaemon");
            fclose($client);
        }"#;
    let first = folder_with(&[("kraal.toml", manifest), ("shop/index.php", index), ("shop/daemon.php", daemon)]);
    let second = second_server("[defaults]\npage_cache = 'off'");
    succeed(&second.folder, &format!("restore {} --dir shop", back_up(&first, "shop")));
    let page = second.request_to("shop", "/").header("Origin", "https://app.example").send();
    assert_eq!(
        ["x-edition", "access-control-allow-credentials"].map(|name| page.header(name)),
        [Some("2"), Some("true")]
    );
    let text = |path| second.request_to("shop", path).send().text();
    assert_eq!(text("/"), text("/"));
    wait_until("the daemon to answer", || text("/daemon") == "daemon");
}

#[test]
fn a_compressed_archive_is_restored_unless_its_checksum_is_wrong() {
    let manifest = "[tenants.site]\nhosts = ['site']\ndir = 'site'";
    let folder = folder_with(&[("kraal.toml", manifest), ("site/page", "first")]);
    let archive = back_up(&folder, "site");
    let page = folder.path().join("site/page");
    for (program, suffix, checksum) in [("gzip", "gz", 8), ("pzstd", "zst", 4)] {
        fs::write(&page, "second").unwrap();
        output_of(Command::new(program).args(["-k", &archive]));
        let mut bytes = fs::read(format!("{archive}.{suffix}")).unwrap();
        let at = bytes.len() - checksum;
        bytes[at] ^= 1;
        fs::write(folder.path().join("damaged"), bytes).unwrap();
        assert_refused(&folder, "restore damaged -t site --replace", "checksum");
        assert_eq!(fs::read_to_string(&page).unwrap(), "second");
        succeed(&folder, &format!("restore {archive}.{suffix} -t site --replace"));
        assert_eq!(fs::read_to_string(&page).unwrap(), "first");
    }
}

#[test]
fn replacing_rolls_a_served_tenant_back_and_keeps_its_declaration() {
    let server = Tenant::classic().with("env.EDITION = 'first'").serve();
    server.write("classic/data/order", "before");
    let archive = back_up(&server.folder, "classic");
    let before = snapshot(&server.path(""));
    server.evaluate("file_put_contents('data/order', 'after'); touch('data/later'); touch('/tmp/later');");
    server.edit_manifest(|manifest| manifest.replace("first", "second"));
    assert!(server.kraal(&["reload"]).0);
    let state = "return [file_get_contents('data/order'), is_file('/tmp/later'), getenv('EDITION')];";

    let bytes = fs::read(&archive).unwrap();
    fs::write(server.folder.path().join("short.tar"), &bytes[..bytes.len() - 2048]).unwrap();
    assert_refused(&server.folder, "restore short.tar -t classic --replace", "cut short");
    assert_eq!(server.evaluate(state), json!(["after", true, "second"]));

    succeed(&server.folder, &format!("restore {archive} -t classic --replace"));
    assert_eq!(server.evaluate(state), json!(["before", false, "second"]));
    assert!(snapshot(&server.path("")) == before);
    assert!(snapshot(server.folder.path()).keys().all(|path| !path.to_string_lossy().contains(".kraal-")));
}

#[test]
fn a_dir_that_holds_the_manifest_keeps_it_out_of_the_archive_and_in_its_place() {
    let manifest = "[tenants.site]\nhosts = ['site']\ndir = '.'\nwritable = ['data']";
    let folder = folder_with(&[("kraal.toml", manifest), ("index.php", "first"), ("data/order", "first")]);
    let archive = back_up(&folder, "site");
    let names = Vec::from_iter(members(&fs::read(&archive).unwrap()).into_keys());
    assert_eq!(
        names,
        ["backup.json", "files", "files/data", "files/data/order", "files/index.php", "report.json"].map(Path::new)
    );
    for name in ["index.php", "data/order"] {
        fs::write(folder.path().join(name), "second").unwrap();
    }
    assert!(succeed(&folder, "restore site.tar -t site --replace").contains("Only the writable folders"));
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert_eq!(["kraal.toml", "index.php", "data/order"].map(read), [manifest, "second", "first"]);
}

#[test]
fn replacing_keeps_the_access_that_a_default_acl_gives() {
    let manifest = "[tenants.site]\nhosts = ['site']\ndir = 'site'\nwritable = ['data']";
    let folder = folder_with(&[("kraal.toml", manifest), ("site/data/", "")]);
    // The tags are those of the owner, a named user, the group, the mask and all others.
    let entries = [(1, 7), (2, 7), (4, 0), (16, 7), (32, 0)].map(|(tag, rights)| [tag, 0, rights, 0, 0, 0, 0, 0]);
    let acl = [&[2, 0, 0, 0], entries.as_flattened()].concat();
    setxattr(folder.path().join("site/data"), "system.posix_acl_default", &acl, XattrFlags::empty()).unwrap();
    let file = folder.path().join("site/data/upload");
    fs::write(&file, "").unwrap();
    let access = || {
        let mut bytes = [0; 64];
        getxattr(&file, "system.posix_acl_access", &mut bytes).map(|_| bytes).unwrap()
    };
    let before = access();
    succeed(&folder, &format!("restore {} -t site --replace", back_up(&folder, "site")));
    assert_eq!(access(), before);
}

#[test]
fn the_certificate_from_the_authority_moves_too() {
    let server = format!("{DESTINATION}https_addr = '127.0.0.1:0'\nacme_directory = 'https://ca.test/dir'\n");
    let manifest = format!("{server}[tenants.shop]\nhosts = ['shop.test']\ndir = 'shop'\ntls = 'acme'");
    let first = folder_with(&[("kraal.toml", &manifest), ("shop/", "")]);
    tls::certificate(first.path(), "own", "shop.test", ECDSA);
    let pem = ["own.crt", "own.key"].map(|name| fs::read_to_string(first.path().join(name)).unwrap()).concat();
    crate::support::write(first.path(), "state/acme/ca.test%2Fdir/shop.pem", &pem);
    let second = folder_with(&[("kraal.toml", &server)]);
    succeed(&second, &format!("restore {} --dir shop -t renamed", back_up(&first, "shop")));
    let restored = second.path().join("state/acme/ca.test%2Fdir/renamed.pem");
    assert_eq!((fs::read_to_string(&restored).unwrap(), restored.metadata().unwrap().mode() & 0o777), (pem, 0o600));
}

/// Root becomes `www-data` by default. Anyone else stays who they are.
#[test]
fn restored_files_belong_to_the_servers_user_and_the_archive_to_whoever_asked() {
    let manifest = "[server]\ntenants_dir = 'state/tenants.d'\n[tenants.site]\nhosts = ['site']\ndir = 'site'\n\
                    backup = { dump = 'dump.php', load = 'dump.php' }";
    let folder = folder_with(&[("kraal.toml", manifest), ("site/dump.php", ""), ("site/data/order", "")]);
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    for line in
        ["backup site -o site.tar", "restore site.tar -t copy --dir sites/copy --set hosts=copy --replace-database"]
    {
        let (succeeded, output) = kraal_in(folder.path(), &Vec::from_iter(line.split(' ')));
        assert!(succeeded, "{output}");
    }
    let invoker = rustix::process::geteuid().as_raw();
    let server = if invoker == 0 {
        output_of(Command::new("id").args(["-u", "www-data"])).trim().parse().unwrap()
    } else {
        invoker
    };
    let owner = |name| folder.path().join(name).metadata().unwrap().uid();
    assert_eq!(["site.tar", "sites"].map(owner), [invoker; 2]);
    assert_eq!(["sites/copy", "sites/copy/data/order", "state/tenants/copy/tmp"].map(owner), [server; 3]);
}
