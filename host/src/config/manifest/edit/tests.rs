use super::*;
use crate::config::{Config, Tenant};
use crate::property;
use proptest::prelude::*;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Folders that nest, link to one another, and hold secrets and the server's own files.
fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let at = |name: &str| folder.path().join(name);
    for name in ["a/in/deep", "b/in", "c", "d", "e/made", "own/in", "more"] {
        fs::create_dir_all(at(name)).unwrap();
    }
    for name in ["a/in/key", "b/key", "c/key", "key"] {
        fs::write(at(name), "secret").unwrap();
    }
    std::os::unix::fs::symlink("../../c", at("b/in/link")).unwrap();
    let manifest = "include = ['more/*.toml', 'd/*/*.toml']\nserver.tenants_dir = 'e/made'
        [tenants.own]\nhosts = ['own']\ndir = 'own'\nwritable = ['in']";
    fs::write(at("kraal.toml"), manifest).unwrap();
    folder
}

fn declarations() -> impl Strategy<Value = Json> {
    let path = || prop::sample::select(&["a", "a/in", "a/in/deep", "b", "b/in/link", "c", "d", "e", "own", "."][..]);
    let writable = prop::sample::select(&["", "", "", ".", "in"][..]);
    let secret = prop::sample::select(&["a/in/key", "b/key", "c/key", "key"][..]);
    let mount = prop::option::weighted(0.2, (path(), any::<bool>()));
    let socket = prop::option::weighted(0.1, path());
    ("[a-h]|own", path(), writable, prop::option::of(secret), mount, socket).prop_map(
        |(host, dir, writable, secret, mount, socket)| {
            json!({
                "hosts": [host],
                "dir": dir,
                "writable": writable,
                "env": secret.map(|file| json!({ "KEY": { "file": file } })),
                "mounts": mount.map(|(host, writable)| json!([{ "host": host, "guest": "/m", "writable": writable }])),
                "allow_outbound": socket.map(|folder| format!("unix:/FOLDER/{folder}/in/socket")),
            })
        },
    )
}

fn by_name(config: Config) -> BTreeMap<String, Tenant> {
    config.tenants.into_iter().map(|tenant| (tenant.name.clone(), tenant)).collect()
}

fn load(path: &Path) -> Config {
    Manifest::read(path).unwrap().config_with_problems(None).unwrap()
}

#[test]
fn an_edit_is_refused_or_has_its_effect_exactly_as_a_whole_load_says() {
    let (accepted, refused, rehidden) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let edits = prop::collection::vec(("[w-z]", prop::option::weighted(0.85, declarations())), 1..6);
    property::check(edits, |edits| {
        let folder = folder();
        let path = folder.path().join("kraal.toml");
        let mut manifest = Manifest::read(&path).unwrap();
        let mut expected = by_name(manifest.load(None).unwrap());
        let files = manifest.lock_tenant_files().unwrap();
        for (name, keys) in edits {
            let keys = keys.map(|keys| keys.to_string().replace("/FOLDER", folder.path().to_str().unwrap()));
            let edit = keys.map_or(Edit::Remove, |keys| Edit::Put(keys.parse().unwrap()));
            let proposal = match manifest.propose(&files, &name, edit, None) {
                Err(Refusal::NoTenant(_)) if !expected.contains_key(&name) => continue,
                proposal => proposal.unwrap(),
            };
            if proposal.problems.has_errors() {
                files.write(&name, proposal.new.as_deref()).unwrap();
                prop_assert!(load(&path).problems.has_errors(), "only the edit has {}", proposal.problems);
                files.write(&name, proposal.old.as_deref()).unwrap();
                refused.set(refused.get() + 1);
                continue;
            }
            manifest.store(&files, &proposal, false).unwrap();
            expected.remove(&name);
            expected.extend(proposal.effect.tenant.map(|tenant| (name, tenant)));
            for (other, hidden) in proposal.effect.hidden {
                expected.get_mut(&other).unwrap().files.hidden = hidden;
                rehidden.set(rehidden.get() + 1);
            }
            let whole = load(&path);
            prop_assert!(!whole.problems.has_errors(), "only the load has {}", whole.problems);
            prop_assert!(by_name(whole) == expected);
            accepted.set(accepted.get() + 1);
        }
        prop_assert_eq!(manifest.fingerprint(), Manifest::read(&path).unwrap().fingerprint());
        Ok(())
    });
    assert!(accepted.get() > 100 && refused.get() > 100 && rehidden.get() > 5, "{accepted:?} {refused:?} {rehidden:?}");
}

#[test]
fn a_patch_merges_tables_replaces_lists_and_removes_nulls() {
    let mut keys = json!({ "hosts": ["a", "b"], "tls": "acme", "env": { "A": "1", "B": "2" } });
    merge(&mut keys, json!({ "hosts": ["c"], "tls": { "cert": "c", "key": null }, "env": { "A": null, "C": "3" } }));
    assert_eq!(keys, json!({ "hosts": ["c"], "tls": { "cert": "c" }, "env": { "B": "2", "C": "3" } }));
}
