//! `kraal config --check` and `kraal config --schema`.

use crate::support::{KRAAL, checkout, current_uid, folder_with, kraal_in};
use serde_json::Value;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

const SITE: &str = "[tenants.site]\nhosts = ['*']\ndir = 'site'\n";

fn check(folder: &Path) -> (bool, String) {
    kraal_in(folder, &["config", "--check", "kraal.toml", "--user", &current_uid()])
}

#[track_caller]
fn assert_invalid((passed, report): (bool, String), problems: &[&str]) {
    assert!(
        !passed && report.starts_with("config: INVALID\n") && report.lines().count() == problems.len() + 1,
        "{report}"
    );
    for problem in problems {
        assert!(report.contains(problem), "{report}");
    }
}

#[test]
fn a_valid_manifest_passes_and_nothing_is_created() {
    let folder = folder_with(&[("kraal.toml", &format!("{SITE}writable = ['data']")), ("site/", "")]);
    assert_eq!(check(folder.path()), (true, "config: OK\n".into()));
    assert!(!folder.path().join("state").exists() && !folder.path().join("site/data").exists());
    assert!(check(&checkout().join("examples")).0);
}

#[test]
fn errors_that_affect_one_tenant_fail_the_check_too_and_all_are_reported_together() {
    let manifest = format!("include = 'more.toml'\nservr = 1\n{SITE}entry = 'app.php'");
    let folder = folder_with(&[("kraal.toml", &manifest), ("more.toml", "[tenants.x]\ndir = 'site'"), ("site/", "")]);
    let problems = [
        "kraal.toml:2: unknown key `servr`",
        "kraal.toml:3: `site`: cannot find its entry",
        "more.toml:1: a tenant needs `hosts`",
    ];
    assert_invalid(check(folder.path()), &problems);
}

#[test]
fn files_that_the_servers_user_cannot_use_are_reported() {
    let manifest = format!("{SITE}writable = ['cache']");
    let folder = folder_with(&[("kraal.toml", &manifest), ("site/a.php", ""), ("site/b.php", ""), ("site/cache/", "")]);
    for (path, mode) in [("", 0o755), ("site/b.php", 0o200), ("site/cache", 0o555)] {
        fs::set_permissions(folder.path().join(path), Permissions::from_mode(mode)).unwrap();
    }
    // Without `--user`, root runs the check as www-data.
    let checked = kraal_in(folder.path(), &["config", "--check", "kraal.toml"]);
    assert_invalid(checked, &["site/b.php: change its owner or its mode", "cannot write to"]);
}

#[test]
fn problems_that_a_tenant_could_cause_itself_are_only_warnings() {
    let other = "[tenants.other]\nhosts = ['other']\ndir = 'other'\nwritable = ['.']\nentry = 'removed.php'";
    let manifest = format!("server.state_dir = 'var/state'\n{SITE}writable = ['default', 'files']\n{other}");
    let files =
        [("kraal.toml", &*manifest), ("site/default/", ""), ("site/files/key", ""), ("other/", ""), ("var/", "")];
    let folder = folder_with(&files);
    for (path, mode) in [("", 0o755), ("site/default", 0o555), ("site/files", 0o777), ("site/files/key", 0)] {
        fs::set_permissions(folder.path().join(path), Permissions::from_mode(mode)).unwrap();
    }
    let (passed, report) = kraal_in(folder.path(), &["config", "--check", "kraal.toml"]);
    assert!(passed && report.starts_with("config: OK\n"), "{report}");
    for (tenant, warning) in [("site", "site/default: change"), ("site", "files/key: change"), ("other", "its entry")] {
        let warns =
            |line: &str| line.starts_with("  ! ") && line.contains(&format!("`{tenant}`")) && line.contains(warning);
        assert!(report.lines().any(warns), "{report}");
    }
}

#[test]
fn a_tenant_may_write_neither_the_manifest_nor_the_path_to_anothers_folder() {
    let folder = folder_with(&[("kraal.toml", "[tenants.site]\nhosts = ['*']\ndir = '.'\nwritable = ['.']")]);
    assert_invalid(check(folder.path()), &["could change the manifest", "could change the state folder"]);

    let manifest = format!("{SITE}writable = ['data']\n[tenants.other]\nhosts = ['other']\ndir = 'site/data/link'");
    let folder = folder_with(&[("kraal.toml", &manifest), ("site/data/", ""), ("other/", "")]);
    symlink("../../other", folder.path().join("site/data/link")).unwrap();
    assert_invalid(check(folder.path()), &["kraal.toml:7: the tenant `site` could change the link"]);
}

#[test]
fn with_no_manifest_the_variables_are_checked() {
    let folder = folder_with(&[("public/", "")]);
    let check = |workers: &str| {
        let mut kraal = std::process::Command::new(KRAAL);
        kraal.args(["config", "--check", "--user", &current_uid()]).env_clear().env("PHP_WORKERS", workers);
        let output = kraal.env("DOCUMENT_ROOT", folder.path().join("public")).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    assert!(check("2").0);
    assert_invalid(check("8:2"), &["PHP_WORKERS: cannot use `8:2`"]);
}

#[test]
fn the_schema_accepts_the_examples_and_refuses_a_misspelt_key() {
    let folder = folder_with(&[("schema.json", &kraal_in(&checkout(), &["config", "--schema"]).1)]);
    let validation_errors = |manifest: &str| {
        let code = "import json, sys, tomllib, jsonschema
jsonschema.validate(tomllib.load(open(sys.argv[1], 'rb')), json.load(open('schema.json')))";
        let mut python = std::process::Command::new("/usr/bin/python3");
        let output = python.current_dir(&folder).args(["-c", code]).arg(checkout().join(manifest)).output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(validation_errors("examples/kraal.toml"), "");
    assert!(
        validation_errors("tests/fixtures/manifests/misspelt-limit.toml")
            .contains("Additional properties are not allowed")
    );
}

#[test]
fn the_manual_names_every_key_of_the_schema() {
    fn keys(schema: &Value) -> Vec<&str> {
        let own = schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys().map(String::as_str));
        let objects = schema.as_object().into_iter().flat_map(|object| object.values());
        own.chain(objects.chain(schema.as_array().into_iter().flatten()).flat_map(keys)).collect()
    }
    let schema = serde_json::from_str(&kraal_in(&checkout(), &["config", "--schema"]).1).unwrap();
    let pages = fs::read_dir(checkout().join("docs/reference")).unwrap().map(|entry| entry.unwrap().path());
    let manual: String = pages.map(|page| fs::read_to_string(page).unwrap().to_lowercase()).collect();
    let is_named = |key: &&str| {
        [format!("`{key}`"), format!("{key} = "), format!("[{key}")].iter().any(|form| manual.contains(form))
    };
    assert!(keys(&schema).contains(&"request_cpu"));
    assert_eq!(keys(&schema).into_iter().filter(|key| !is_named(key)).collect::<Vec<_>>(), [""; 0]);
}
