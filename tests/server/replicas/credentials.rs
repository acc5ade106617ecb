//! The service account's token: the server needs it, and no tenant may read it.

use super::kubernetes::mount_account;
use crate::support::process::copy_folder;
use crate::support::{Server, checkout, current_uid, folder_with, kraal_in, write};
use std::net::TcpListener;

#[test]
fn no_tenant_can_read_the_token_even_after_it_has_been_replaced() {
    let silent_api_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let replica = "replica_group = 'web'\n";
    let manifest = format!(
        "[server]\n{replica}kubernetes_account_dir = 'site/account'\nkubernetes_api_url = 'https://{}'\n\
         [tenants.site]\nhosts = ['*']\ndir = 'site'\n",
        silent_api_server.local_addr().unwrap()
    );
    let folder = folder_with(&[("kraal.toml", &manifest)]);
    copy_folder(&checkout().join("tests/fixtures/site"), &folder.path().join("site"));
    let account = folder.path().join("site/account");
    mount_account(&account, "first", "");
    mount_account(&folder.path().join("site/other"), "public", "");
    let server = Server::start(folder, &["kraal.toml"], &[]);
    let read = |path: &str| server.evaluate(&format!("return @file_get_contents('{path}');"));
    assert_eq!(read("/app/other/token"), "public");
    assert_eq!(read("/app/account/token"), false);
    mount_account(&account, "second", "");
    assert_eq!([read("/app/account/token"), read("/app/account/..data/token")], [false, false]);
    assert_eq!(server.get("/account/token").status, 404);

    // The process would go on using the token, so a reload must not stop hiding it.
    server.edit_manifest(|manifest| manifest.replace(replica, ""));
    let (is_applied, report) = server.kraal(&["reload"]);
    assert!(!is_applied && report.contains("`replica_group`"), "{report}");
    assert_eq!(read("/app/account/token"), false);

    server.write("kraal.toml", &format!("{manifest}mounts = [{{ host = 'site/account/..data', guest = '/account' }}]"));
    let (is_valid, report) = server.kraal(&["config", "--check", "--user", &current_uid(), "kraal.toml"]);
    assert!(!is_valid && report.contains("the server's own"), "{report}");
}

#[test]
fn a_replica_without_its_credentials_does_not_start() {
    let manifest = "[server]\nlisten_addr = 0\nreplica_group = 'web'\nkubernetes_account_dir = 'account'\n\
                    [tenants.site]\nhosts = ['*']\ndir = 'site'\n";
    let folder = folder_with(&[("kraal.toml", manifest), ("site/", "")]);
    let assert_fails = |fix: &str| {
        let (has_run, output) = kraal_in(folder.path(), &["serve", "--user", &current_uid(), "kraal.toml"]);
        assert!(!has_run && output.contains(fix), "{output}");
    };
    assert_fails("set `kubernetes_account_dir`");
    mount_account(&folder.path().join("account"), "token", "");
    assert_fails("set `kubernetes_api_url`");
    write(folder.path(), "kraal.toml", &manifest.replace("'web'", "'web/1'"));
    assert_fails("letters and digits");
}
