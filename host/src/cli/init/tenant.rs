//! Writes a site's `[tenants.NAME]` table, and notes what had to be left open.

use super::Arguments;
use super::application::{Application, Data};
use crate::config::PageCacheMode;
use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use toml::{Table, Value};

/// A site, and the place that it is to have in a manifest.
pub struct Site<'a> {
    pub arguments: &'a Arguments,
    pub application: &'a Application,
    pub name: &'a str,
    /// The site's folder, as the manifest names it.
    pub dir: &'a str,
    /// No tenant may change the manifest, so such a site cannot be writable as a whole.
    pub holds_manifest: bool,
    pub is_first: bool,
    /// The manifest's `[defaults]`.
    pub defaults: &'a Table,
}

#[derive(Default)]
pub struct Draft {
    pub text: String,
    /// What could not be known or done, each with the remedy.
    pub notes: Vec<String>,
}

impl Draft {
    fn comment(&mut self, text: &str) {
        self.text += &format!("# {text}\n");
    }

    fn key(&mut self, name: &str, value: impl Display) {
        self.text += &format!("{name} = {value}\n");
    }

    fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }
}

impl Site<'_> {
    pub fn draft(&self) -> Draft {
        let application = self.application;
        let mut draft = Draft::default();
        draft.comment(&format!("For {}.", application.name));
        let is_bare = self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let name = if is_bare { self.name.to_owned() } else { Value::from(self.name).to_string() };
        draft.text += &format!("[tenants.{name}]\n");
        self.hosts(&mut draft);
        self.files(&mut draft);
        self.network(&mut draft);
        // A default for all tenants cannot know the application, so only one that turns the cache off wins.
        let is_off = |mode: &Value| {
            PageCacheMode::named(&mode.as_str().map_or_else(|| mode.to_string(), str::to_owned))
                == Some(PageCacheMode::Off)
        };
        if let Some(mode) =
            application.page_cache.as_deref().filter(|_| !self.defaults.get("page_cache").is_some_and(is_off))
        {
            draft.comment("Visitors who are not logged in get cached pages, which an edit purges.");
            draft.key("page_cache", Value::from(mode));
        }
        for (key, table) in [("env", &application.env), ("ini", &application.ini), ("limits", &application.limits)] {
            // What the operator has set for all tenants wins.
            let mut table = table.clone();
            table.retain(|name, _| self.defaults.get(key).and_then(|defaults| defaults.get(name)).is_none());
            if !table.is_empty() {
                draft.key(key, Value::from(table));
            }
        }
        let jobs = application.cron.iter().map(|job| format!("{{ schedule = {}, run = {} }}", job.schedule, job.run));
        self.list(&mut draft, "cron", jobs.collect());
        for hint in &application.hints {
            draft.comment(hint);
        }
        draft
    }

    /// Writes a list of TOML values, unless it is empty. It would replace that of `[defaults]`, so it includes that.
    fn list(&self, draft: &mut Draft, key: &str, mut items: Vec<String>) {
        if items.is_empty() {
            return;
        }
        let inherited = match self.defaults.get(key) {
            Some(Value::Array(inherited)) => inherited.iter().map(Value::to_string).collect(),
            other => Vec::from_iter(other.map(Value::to_string)),
        };
        // The last rule of `deny` wins, so the operator's come last.
        items.retain(|item| !inherited.contains(item));
        items.extend(inherited);
        draft.key(key, format_args!("[{}]", items.join(", ")));
    }

    fn hosts(&self, draft: &mut Draft) {
        let mut hosts = self.arguments.host.clone();
        if hosts.is_empty() {
            let host = if self.is_first { "*".to_owned() } else { format!("{}.localhost", self.name) };
            let effect = match (self.is_first, self.application.calls_itself) {
                (true, true) => "it answers to any, but cannot request its own pages".to_owned(),
                (true, false) => "it answers to any".to_owned(),
                (false, _) => format!("it answers to {host}"),
            };
            draft.note(format!("Its host names are not known, so {effect}. Set `hosts`, or pass --host."));
            hosts.push(host);
        }
        draft.key("hosts", Value::from(hosts));
    }

    fn files(&self, draft: &mut Draft) {
        let application = self.application;
        let folder = &self.arguments.folder;
        let root = application.document_root(folder);
        draft.comment("PHP sees this as /app, and can change only what `writable` lists.");
        draft.key("dir", Value::from(self.dir));
        for (key, value) in [("document_root", root), ("entry", application.entry.as_deref())] {
            if let Some(value) = value {
                draft.key(key, Value::from(value));
            }
        }

        let is_all_writable = application.changes_itself && !self.holds_manifest;
        let Data { folders: data, deny } = application.data(folder, is_all_writable);
        if is_all_writable {
            draft.comment("All of it, for its installer and its updates. Scripts among its data cannot be requested.");
            self.list(draft, "writable", quoted(&["."]));
            let served = data.iter().filter_map(|path| Path::new(path).strip_prefix(root.unwrap_or_default()).ok());
            let globs = served.map(|path| format!("{}/**", globset::escape(&path.to_string_lossy())));
            self.list(draft, "php_deny_paths", quoted(&Vec::from_iter(globs)));
        } else {
            self.list(draft, "writable", quoted(&data));
        }
        if application.changes_itself && self.holds_manifest {
            draft.note(
                "It cannot write its own settings or update itself, because it could then change the manifest too. \
                 To allow that, run `kraal init` outside the site's folder.",
            );
        }
        if (is_all_writable || !data.is_empty()) && folder.metadata().is_ok_and(|folder| folder.uid() == 0) {
            draft.note("Root owns its files. Give them to the server's user, as with `chown -R www-data`.");
        }
        self.list(draft, "symlink_allow_paths", quoted(&application.links));
        self.list(draft, "deny", quoted(&[&deny[..], &application.private].concat()));
    }

    fn network(&self, draft: &mut Draft) {
        let Arguments { database, allow_outbound, smtp, .. } = self.arguments;
        let application = self.application;
        let mut rules = database.clone();
        if let Some(kind) = application.database.filter(|_| database.is_empty()) {
            let assumed = kind.usual_addresses();
            rules.extend(assumed.iter().map(|&address| address.to_owned()));
            draft.note(match assumed {
                [] => "If it has a database server, add that to `allow_outbound`, or pass --database.".to_owned(),
                _ => format!(
                    "Its database's address is not known, so {} is assumed. Change `allow_outbound`, or pass --database.",
                    assumed.join(" or ")
                ),
            });
        }
        if let Some(what) = application.connects_to.as_ref().filter(|_| allow_outbound.is_empty()) {
            draft.note(format!("It cannot reach {what}. Add to `allow_outbound`, or pass --allow-outbound."));
        }
        rules.extend(allow_outbound.iter().chain(&application.outbound).cloned());
        if rules.is_empty() {
            draft.comment("allow_outbound = [\"127.0.0.1:3306\"]   # It can connect only to what this lists.");
        }
        self.list(draft, "allow_outbound", quoted(&rules));

        match smtp {
            Some(relay) => draft.key("smtp", Value::from(relay.as_str())),
            None if application.sends_mail && !self.defaults.contains_key("smtp") => {
                draft.comment("smtp = \"smtp://127.0.0.1:25\"");
                draft.note("No mail relay is known, so `mail()` fails. Set `smtp`, or pass --smtp.");
            }
            None => {}
        }
    }
}

fn quoted(texts: &[impl AsRef<str>]) -> Vec<String> {
    texts.iter().map(|text| Value::from(text.as_ref()).to_string()).collect()
}
