//! Which of a tenant's keys travel to another server, and which of them an archive may set without the operator.

use super::format::{Declaration, Description, Report};
use crate::cli::tenant::{nest, parse_setting};
use crate::config::{self, HostPattern, Manifest};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The keys that say how the site is laid out and run. The next server's `[defaults]` must not change them.
#[rustfmt::skip]
const STRUCTURE: &[&str] = &[
    "guest_dir", "document_root", "entry", "mode", "writable", "warmup", "cron", "daemons", "log_file", "redirects",
    "rewrites", "runtime_hooks", "superglobals_enabled", "htaccess", "php_deny_fallback", "symlink_allow_paths",
];

/// The other keys that act only inside the sandbox, and within the tenant's limits. Every key that is in neither list
/// needs the operator's consent, so a new key is safe until it is listed.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "enabled", "env", "ini", "backup", "basic_auth", "deny", "allow_php_in_writable", "php_deny_paths",
    "https_redirect", "frame_options", "static_max_age", "static_revalidate", "compression_encodings",
    "compression_brotli_level", "compression_zstd_level", "compression_gzip_level", "max_query_body", "workers",
    "php_workers_idle_seconds", "worker_max_fibers", "worker_max_memory_mib", "async_workers", "async_queue_capacity",
    "async_max_fibers", "shared_enabled", "shared_lock_diagnostics", "page_cache", "page_cache_ignore_cookies",
    "inherit_acls", "headers", "cors",
];

/// For the harmless keys that can name a secret, the table whose values may each be one.
const SECRET_TABLES: [(&str, &str); 3] = [("env", ""), ("backup", ""), ("basic_auth", "/users")];

fn is_listed(key: &str, value: &Value) -> bool {
    let is_acme = key == "tls" && value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("acme"));
    is_acme || key == "proxy" && leads_to_own_daemons(value) || STRUCTURE.contains(&key) || HARMLESS.contains(&key)
}

fn leads_to_own_daemons(routes: &Value) -> bool {
    const KEYS: [&str; 4] = ["paths", "daemon", "strip_prefix", "host"];
    let is_own = |route: &Value| route.as_object().is_some_and(|route| route.keys().all(|key| KEYS.contains(&&**key)));
    routes.as_array().map_or_else(|| is_own(routes), |routes| routes.iter().all(is_own))
}

/// A secret is written as a table, which names a file or a variable of the server.
fn names_a_secret(key: &str, value: &Value) -> bool {
    let table = SECRET_TABLES.iter().find(|(name, _)| *name == key).and_then(|(_, path)| value.pointer(path));
    table.and_then(Value::as_object).is_some_and(|table| table.values().any(Value::is_object))
}

/// The tenant's keys for an archive. What it inherits from `[defaults]` is included if it describes the site, and left
/// out if it is the server's grant, such as its mail relay.
pub fn portable(manifest: &Manifest, name: &str, with_secrets: bool, report: &mut Report) -> Result<Declaration> {
    let (own, mut keys) = manifest.written_keys(name).with_context(|| format!("there is no tenant `{name}`"))?;
    keys.retain(|key, _| key != "dir" && key != "mounts");
    let mut inherited = Vec::new();
    keys.retain(|key, value| {
        if is_listed(key, value) || key == "hosts" {
            return true;
        }
        inherited.extend((own.get(key) != Some(value)).then(|| format!("`{key}`")));
        own.get(key).map(|own| own.clone_into(value)).is_some()
    });
    if !inherited.is_empty() {
        report.note(format_args!("What [defaults] sets for {} is left to the next server.", inherited.join(", ")));
    }
    for (key, path) in SECRET_TABLES {
        let table = keys.get_mut(key).and_then(|value| value.pointer_mut(path)?.as_object_mut());
        for (name, value) in table.into_iter().flatten().filter(|(_, value)| value.is_object()) {
            match with_secrets.then(|| manifest.secret(value)).transpose()?.flatten() {
                Some(text) => *value = text.into(),
                None => report.note(format_args!("The secret `{name}` of `{key}` is left out.")),
            }
        }
    }
    for key in ["smtp", "tls", "error_pages_dir"] {
        if keys.get(key).is_some_and(|value| value.is_object() || key == "error_pages_dir") {
            report.note(format_args!("What `{key}` names on this server is left out."));
        }
    }
    Ok(keys)
}

/// The operator's decisions about a new tenant. One that exists keeps its declaration.
#[derive(clap::Args, Default)]
#[group(multiple = true, conflicts_with = "replace")]
pub struct Choices {
    /// The new tenant's folder, which must be missing or empty
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Where one of its mounts is on this server
    #[arg(long, value_name = "HOST::GUEST")]
    mount: Vec<String>,
    /// Give a key this value, as in `kraal tenant set`
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Take the archive's value for keys that reach outside the sandbox
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    accept: Vec<String>,
    /// Leave keys to this server's [defaults]
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    drop: Vec<String>,
    /// Accept every key, for an archive that nobody else can have changed
    #[arg(long)]
    trust: bool,
}

impl Choices {
    fn accepts(&self, key: &str) -> bool {
        self.trust || self.accept.iter().any(|accepted| accepted == key)
    }

    fn drops(&self, key: &str) -> bool {
        self.drop.iter().any(|dropped| dropped == key)
    }

    /// Builds the declaration, or lists all that the operator has yet to decide. `is_taken` says whether a tenant of
    /// this server answers a host now.
    pub fn declare(
        &self,
        archive: &Description,
        defaults: &Declaration,
        is_taken: impl Fn(&str) -> bool,
    ) -> Result<Declaration> {
        let mut keys = archive.declaration.clone();
        keys.retain(|key, value| key != "dir" && key != "mounts" && !value.is_null() && !self.drops(key));
        let settings = nest(self.set.iter().map(|text| parse_setting(text)).collect::<Result<Vec<_>>>()?)?;
        let settings: Declaration = serde_json::from_value(settings)?;
        let sets_a_place = settings.contains_key("dir") || settings.contains_key("mounts");
        ensure!(!sets_a_place, "use --dir and --mount for the tenant's folders");
        // The operator's settings are added last, so that only what the archive still decides is judged.
        remove(&mut keys, &settings);

        let mut open = Vec::new();
        keys.retain(|key, value| {
            let is_harmless = match &**key {
                "hosts" => are_free_hosts(value, &is_taken),
                _ => is_listed(key, value) && !names_a_secret(key, value),
            };
            let is_default = !is_harmless && defaults.get(key) == Some(value);
            if !is_harmless && !is_default && !self.accepts(key) {
                open.push(format!("{} = {}", key.escape_debug(), shown(key, value)));
            }
            !is_default
        });
        let mounts = self.mounts(archive, defaults, &mut open)?;
        if self.dir.is_none() {
            open.push("dir: say where the site goes, with --dir".to_owned());
        }
        if !open.is_empty() {
            bail!(
                "nothing is restored, since these reach outside the tenant and are for you to decide:\n  {}\n\
                 For a key, pass --accept KEY, --drop KEY or --set KEY=VALUE. --trust accepts them all.",
                open.join("\n  ")
            );
        }

        for key in STRUCTURE.iter().filter(|key| defaults.contains_key(**key) && !self.drops(key)) {
            keys.entry(*key).or_insert_with(|| config::default_of_tenant_key(key).into());
        }
        keys.insert("dir".into(), absolute(self.dir.as_deref().unwrap_or(Path::new(".")))?);
        keys.extend(mounts.map(|mounts| ("mounts".to_owned(), mounts.into())));
        overlay(&mut keys, settings);
        Ok(keys)
    }

    /// Returns `None` if those of `[defaults]` are all that the tenant needs.
    fn mounts(
        &self,
        archive: &Description,
        defaults: &Declaration,
        open: &mut Vec<String>,
    ) -> Result<Option<Vec<Value>>> {
        let mut placed = Vec::new();
        for text in &self.mount {
            let (host, guest) =
                text.split_once("::").with_context(|| format!("write `--mount {text}` as HOST::GUEST"))?;
            let is_known = archive.mounts.iter().any(|mount| Path::new(&mount.guest) == Path::new(guest));
            ensure!(is_known, "the archive has no mount at {guest}");
            placed.push((Path::new(guest), absolute(host.as_ref())?));
        }
        let mut inherited = match defaults.get("mounts") {
            Some(Value::Array(mounts)) => mounts.clone(),
            other => Vec::from_iter(other.filter(|mount| mount.is_object()).cloned()),
        };
        let mut mounts = Vec::new();
        for mount in &archive.mounts {
            let guest = Path::new(&mount.guest);
            let is_here = |other: &Value| other["guest"].as_str().map(Path::new) == Some(guest);
            let fix = format!("--mount HOST::{}", mount.guest.escape_debug());
            let host = match placed.iter().find(|(place, _)| *place == guest) {
                Some((_, host)) => host.clone(),
                None if mount.writable => {
                    open.push(format!("mounts: say where the data of a writable one goes, with {fix}"));
                    continue;
                }
                None if self.drops("mounts") || inherited.iter().any(is_here) => continue,
                None if self.accepts("mounts") => mount.host.as_str().into(),
                None => {
                    open.push(format!("mounts = {:?}, read-only; or name another folder with {fix}", mount.host));
                    continue;
                }
            };
            inherited.retain(|other| !is_here(other));
            mounts.push(json!({ "host": host, "guest": mount.guest, "writable": mount.writable }));
        }
        Ok((!mounts.is_empty()).then(|| [mounts, inherited].concat()))
    }
}

fn absolute(path: &Path) -> Result<Value> {
    Ok(std::path::absolute(path)?.to_str().context("a manifest is in UTF-8, and that folder's name is not")?.into())
}

/// A wildcard could take the visitors of sites that are added later, so only plain names are free.
fn are_free_hosts(hosts: &Value, is_taken: impl Fn(&str) -> bool) -> bool {
    let is_free = |host: &str| matches!(config::parse_host(host), Ok(HostPattern::Exact(name)) if !is_taken(&name));
    match hosts {
        Value::Array(hosts) => hosts.iter().all(|host| host.as_str().is_some_and(is_free)),
        _ => hosts.as_str().is_some_and(|list| list.split(',').all(is_free)),
    }
}

/// A value for the operator to judge, without the passwords that may stand beside what matters.
fn shown(key: &str, value: &Value) -> Value {
    let mut value = value.clone();
    let secrets = SECRET_TABLES.iter().find(|(name, _)| *name == key);
    if let Some(table) = secrets.and_then(|(_, path)| value.pointer_mut(path)?.as_object_mut()) {
        table.retain(|_, value| value.is_object());
    }
    let url = value.as_str().and_then(|text| url::Url::parse(text).ok()).filter(|url| url.password().is_some());
    url.and_then(|mut url| url.set_password(Some("...")).ok().map(|()| url.as_str().into())).unwrap_or(value)
}

/// Removes what `settings` replace, and the tables that this leaves empty.
fn remove(keys: &mut Declaration, settings: &Declaration) {
    keys.retain(|key, value| match (value, settings.get(key)) {
        (Value::Object(table), Some(Value::Object(settings))) => {
            remove(table, settings);
            !table.is_empty()
        }
        (_, setting) => setting.is_none(),
    });
}

fn overlay(keys: &mut Declaration, settings: Declaration) {
    for (key, setting) in settings {
        match (keys.entry(key).or_insert(Value::Null), setting) {
            (Value::Object(table), Value::Object(settings)) => overlay(table, settings),
            (value, setting) => *value = setting,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    fn declare(choices: Choices, declaration: Value, defaults: Value) -> Result<Value> {
        let archive = serde_json::from_value(json!({ "format": 1, "tenant": "shop", "declaration": declaration }))?;
        let choices = Choices { dir: Some("/srv/shop".into()), ..choices };
        Ok(choices.declare(&archive, &serde_json::from_value(defaults)?, |host| host == "taken.example")?.into())
    }

    #[test]
    fn every_listed_key_exists() {
        let schema = config::schema().to_string();
        for key in STRUCTURE.iter().chain(HARMLESS) {
            assert!(schema.contains(&format!("\"{key}\":{{")), "{key}");
        }
    }

    #[test]
    fn what_reaches_outside_is_refused_until_it_is_accepted() -> Result<()> {
        for (key, value) in [
            ("allow_outbound", json!(["public:443"])),
            ("limits", json!({ "memory": "1TiB" })),
            ("env", json!({ "A": "plain", "B": { "file": "other.key" } })),
            ("env", json!({ "A": { "from_env": "API_TOKEN" } })),
            ("basic_auth", json!({ "users": { "ada": { "file": "other.key" } } })),
            ("backup", json!({ "database": { "from_env": "URL" } })),
            ("tls", json!({ "cert": "other.crt", "key": "other.key" })),
            ("smtp", json!("smtp://relay.example")),
            ("error_pages_dir", json!("other")),
            ("proxy", json!([{ "paths": "/a", "daemon": "8080" }, { "paths": "/b", "to": "unix:/other.sock" }])),
            ("hosts", json!(["free.example", " TAKEN.example."])),
            ("hosts", json!("free.example,taken.example")),
            ("hosts", json!(["*.example"])),
            ("a_later_key", json!("1")),
        ] {
            let declaration = json!({ key: value });
            let refusal = declare(Choices::default(), declaration.clone(), json!({}));
            assert!(refusal.is_err_and(|error| error.to_string().contains(&format!("  {key} = "))), "{declaration}");
            let accepted = Choices { accept: vec![key.into()], ..Choices::default() };
            assert_eq!(declare(accepted, declaration.clone(), json!({}))?[key], value);
            let dropped = Choices { drop: vec![key.into()], ..Choices::default() };
            assert_eq!(declare(dropped, declaration, json!({}))?, json!({ "dir": "/srv/shop" }));
        }
        Ok(())
    }

    #[test]
    fn the_site_keeps_its_layout_under_other_defaults() -> Result<()> {
        let set = ["ini.date.timezone=UTC", "env.KEY={ file = 'shop.key' }", "allow_outbound=[::1]:3306"];
        let choices = Choices { set: set.map(String::from).into(), ..Choices::default() };
        let archive =
            json!({ "dir": "/", "env": { "KEY": { "file": "/x" } }, "limits": { "cpu": "2" }, "mode": "worker" });
        let defaults = json!({ "document_root": "public", "mode": "snapshot", "limits": { "cpu": "2" }, "deny": "/a" });
        let expected = json!({
            "dir": "/srv/shop", "document_root": ".", "mode": "worker", "allow_outbound": "[::1]:3306",
            "ini": { "date.timezone": "UTC" }, "env": { "KEY": { "file": "shop.key" } },
        });
        assert_eq!(declare(choices, archive, defaults)?, expected);
        Ok(())
    }

    #[test]
    fn no_declaration_names_a_secret_without_consent() {
        let name = || prop::sample::select(vec!["users", "database", "A"]);
        let leaf = prop_oneof![Just(json!("text")), Just(json!({ "file": "secret" }))];
        let value = leaf.prop_recursive(3, 8, 2, move |inner| {
            prop::collection::vec((name(), inner), 1..3).prop_map(Value::from_iter)
        });
        property::check((prop::sample::select(vec!["env", "backup", "basic_auth", "smtp"]), value), |(key, value)| {
            if let Ok(keys) = declare(Choices::default(), json!({ key: value }), json!({})) {
                for path in ["/smtp", "/env/A", "/env/users", "/backup/database", "/basic_auth/users/A"] {
                    prop_assert!(keys.pointer(&format!("{path}/file")).is_none(), "{}", keys);
                }
            }
            Ok(())
        });
    }
}
