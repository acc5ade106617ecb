//! How manifests are parsed, and the error messages for invalid ones.

use crate::support::{KRAAL, Server, Tenant, checkout, folder_with};
use serde_json::json;
use std::fs;
use std::process::Command;

/// A snapshot test: each `.toml` has its expected message in a `.txt`. `BLESS=1` updates the messages.
#[test]
fn an_invalid_manifest_is_rejected_with_its_line_and_the_fix() {
    let folder = checkout().join("tests/fixtures/manifests");
    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let manifests: Vec<_> = paths.filter(|path| path.extension().unwrap() == "toml").collect();
    assert!(!manifests.is_empty());
    for manifest in manifests {
        let mut kraal = Command::new(KRAAL);
        let output = kraal.current_dir(&folder).arg("serve").arg(manifest.file_name().unwrap()).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        let expected = manifest.with_extension("txt");
        if std::env::var_os("BLESS").is_some() {
            fs::write(&expected, &message).unwrap();
        }
        assert_eq!((output.status.code(), message), (Some(1), fs::read_to_string(expected).unwrap()));
    }
}

#[test]
fn a_manifest_from_a_windows_editor_reads_the_same() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("site")).unwrap();
    fs::write(folder.path().join("site/app.php"), "<?php oxphp_worker(fn () => print ini_get('max_execution_time'));")
        .unwrap();
    let manifest =
        "\u{feff}\n[tenants.site]\n\nhosts = ['LocalHost']\ndir = './site/'\nentry = 'app.php'\nmode = 'WORKER'
        workers = ' 1 : 2 '\nlimits = { memory = '64mib', request_time = '7S' }\n\n";
    fs::write(folder.path().join("kraal.toml"), manifest.replace('\n', "\r\n")).unwrap();
    assert_eq!(Server::start(folder, &["kraal.toml"], &[]).get("/").text(), "7");
}

#[test]
fn a_tenant_inherits_the_defaults_key_by_key() {
    let defaults = "[defaults]\nini = { precision = 5, user_agent = 'common' }\nenv.A = 'common'\nlimits.disk = '1MiB'";
    let own = "ini.precision = 7\nenv.B = 'own'\nlimits.request_time = '9s'";
    let server = Server::with_preamble(defaults, &[Tenant::classic().with(own)], &[]);
    let ini = ["precision", "user_agent", "max_execution_time"].map(|name| server.call("ini_get", &[name]));
    assert_eq!(ini, ["7", "common", "9"]);
    assert_eq!(server.call("getenv", &[]), json!({ "A": "common", "B": "own" }));
    assert_eq!(server.call("disk_total_space", &["/tmp"]), 1 << 20);
}

#[test]
fn a_secret_comes_from_a_file_or_a_variable_and_no_tenant_can_read_the_file() {
    let manifest = "[tenants.site]\nhosts = ['*']\ndir = '.'
        env = { PASSWORD = { file = 'secrets/db' }, KEY = { from_env = 'SITE_KEY' } }
        [tenants.lacking]\nhosts = ['lacking']\ndir = '.'\nenv.KEY = { file = 'secrets/none' }";
    let script = "<?php echo json_encode([getenv(), scandir('secrets')]);";
    let folder = folder_with(&[("kraal.toml", manifest), ("secrets/db", "\u{feff}hunter2\r\n"), ("index.php", script)]);
    let server = Server::start(folder, &["kraal.toml"], &[("SITE_KEY", "sesame")]);
    assert_eq!(server.get("/").json(), json!([{ "KEY": "sesame", "PASSWORD": "hunter2" }, [".", ".."]]));
    assert_eq!([server.get("/secrets/db").status, server.request_to("lacking", "/").send().status], [200, 503]);
    assert!(!server.get("/secrets/db").body.starts_with("\u{feff}hunter2".as_bytes()));
    server.await_line("message", "kraal.toml:8: cannot read the secret secrets/none");
}

#[test]
fn an_error_in_an_included_file_or_a_missing_folder_affects_only_those_tenants() {
    let tenant = |name: &str, keys: &str| format!("[tenants.{name}]\nhosts = ['{name}']\n{keys}\n");
    let folder = folder_with(&[
        ("kraal.toml", &format!("include = ['tenants.d/*.toml']\n{}", tenant("missing", "dir = 'later'"))),
        ("tenants.d/good.toml", &tenant("good", "dir = 'site'")),
        ("tenants.d/.good.toml", "an editor's copy"),
        ("tenants.d/misspelt.toml", &tenant("misspelt", "dir = 'site'\nlimits.memroy = '1GiB'")),
        ("tenants.d/greedy.toml", &tenant("greedy", "dir = 'shared'\nwritable = ['.']")),
        ("tenants.d/nosy.toml", &tenant("nosy", "dir = 'shared'")),
        ("shared/index.php", "served"),
        ("site/index.php", "served"),
    ]);
    let server = Server::start(folder, &["kraal.toml"], &[]);
    let statuses =
        || ["good", "misspelt", "greedy", "nosy", "missing"].map(|host| server.request_to(host, "/").send().status);
    assert_eq!(statuses(), [200, 503, 503, 503, 503]);
    server.await_line("message", "tenants.d/misspelt.toml:4: unknown key `memroy`");
    assert_eq!(server.await_line("event", "tenant_disabled")["tenant"], "missing");
    server.write("later/index.php", "served");
    assert_eq!(statuses(), [200, 503, 503, 503, 200]);
}
