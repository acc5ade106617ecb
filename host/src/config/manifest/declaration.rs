//! One `[tenants.NAME]` table, and the tenant that it describes.

use super::backup::BackupKeys;
use super::builder::Builder;
use super::secret::Variable;
use super::web_server::WebServerKeys;
use crate::config::IMAGES_FOLDER;
use crate::config::parse::values::{PageUrl, Switch};
use crate::config::parse::{
    Key, List, Map, Node, Optional, Origin, Problems, Scalar, Settings, Table, check_keys, settings,
};
use crate::config::settings::host_pattern::HostPattern;
use crate::config::settings::site::web::Web;
use crate::config::settings::site::{Mode, Site};
use crate::config::settings::tenant::files::{Files, GuestPath, InsideDir, Mount};
use crate::config::settings::tenant::jobs::{CronJob, Daemon, Job, MAX_JOBS};
use crate::config::settings::tenant::limits::Limits;
use crate::config::settings::tenant::outbound::{Outbound, OutboundRule};
use crate::config::settings::tenant::pool::Pool;
use crate::config::settings::tenant::relay::Relay;
use crate::config::settings::tenant::shared_state::SharedState;
use crate::config::settings::tenant::{Declared, Tenant};
use crate::config::state_folders::TENANTS_FOLDER;
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::path::PathBuf;

/// The limit on a tenant's name, which is also the name of a folder.
const MAX_NAME_BYTES: usize = 128;

settings! {
    pub struct Declaration {
        /// Names, `*.name` for all below one, or `*` for what is left.
        hosts: List<HostPattern> = "",
        /// False: the tenant answers 503, and runs nothing.
        enabled: Switch = "true",
        /// The tenant's folder. PHP sees it as `guest_dir`, read-only.
        dir: Optional<PathBuf> = "",
        /// Another place for that, for a site that has stored absolute paths.
        guest_dir: GuestPath = "/app",
        /// The folder to serve, inside `dir`.
        document_root: InsideDir = ".",
        /// The script or page that takes what is not a file, relative to the document root.
        entry: Optional<PathBuf> = "",
        /// `classic`, `worker` or `snapshot`.
        mode: Mode = "classic",
        /// Paths or URLs that are requested before the tenant's image is made.
        warmup: List<PageUrl> = "",
        /// The folders of `dir` that PHP can change; `.` for all of it.
        writable: List<InsideDir> = "",
        /// Whether a script in a writable folder below the document root can be requested.
        allow_php_in_writable: Switch = "false",
        /// More folders or files.
        mounts: List<Table<MountKeys>> = "",
        /// All of the tenant's environment.
        env: Map<Variable> = "",
        /// Directives of php.ini.
        ini: Map<Directive> = "",
        /// What PHP may connect to, each `HOST:PORT` or `unix:PATH`.
        allow_outbound: List<OutboundRule> = "",
        /// Where `mail()` delivers: `smtp://HOST:PORT` or `smtps://NAME:PASSWORD@HOST:PORT`, or a secret that holds that.
        smtp: Optional<Variable> = "",
        /// How `kraal backup` reaches the site's database.
        backup: Table<BackupKeys> = "",
        /// Commands that run on a schedule.
        cron: List<CronJob> = "",
        /// Commands that run all the time.
        daemons: List<Daemon> = "",
        /// A file in `dir`, below one of `writable`, that gets a copy of its log lines.
        log_file: Optional<InsideDir> = "",
        /// A host folder, outside all sites, in which it gets a folder with `access.log` and `error.log`.
        log_dir: Optional<PathBuf> = "",
        /// Whether the users in a folder's default ACL, such as an SFTP user, keep their access to what PHP puts there.
        inherit_acls: Switch = "false",
        /// What the tenant may use.
        limits: Table<Limits> = "",
    }
}

settings! {
    pub struct MountKeys {
        /// A folder or a file.
        host: Optional<PathBuf> = "",
        /// Where PHP sees it.
        guest: Optional<GuestPath> = "",
        /// Whether PHP can change it.
        writable: Switch = "false",
    }
}

pub const KEYS: &[&[Key]] = &[Declaration::KEYS, Pool::KEYS, SharedState::KEYS, Web::KEYS, WebServerKeys::KEYS];

/// The value of a php.ini directive. Booleans become `1` or nothing, as in PHP's own parser.
pub struct Directive;

impl Scalar for Directive {
    type Value = String;
    const TYPES: &[&str] = &["string", "number", "boolean", "object"];

    fn parse(text: &str) -> Result<String> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "on" | "true" | "yes" => "1".to_owned(),
            "off" | "false" | "no" => String::new(),
            _ => text.to_owned(),
        })
    }
}

/// Parses each key of `table` by itself. Checks that involve several keys are left to `Builder::tenant`.
pub fn read(table: &Node, problems: &mut Problems) -> (Declaration, Pool, SharedState, Web, WebServerKeys) {
    check_keys(table, KEYS, problems);
    (
        Declaration::read(table, problems),
        Pool::read(table, problems),
        SharedState::read(table, problems),
        Web::read(table, problems),
        WebServerKeys::read(table, problems),
    )
}

pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    let fix = "letters, digits, `.`, `_` and `-`, and start with one of the first two";
    ensure!(
        starts_well && name.chars().all(is_plain) && name.len() <= MAX_NAME_BYTES,
        "cannot use `{name}`: write up to {MAX_NAME_BYTES} {fix}"
    );
    Ok(())
}

impl Builder<'_> {
    pub fn tenant(&mut self, name: String) -> Tenant {
        let (declaration, pool, shared, web, web_server) = read(self.table, self.problems);
        if let Err(error) = check_name(&name) {
            self.problems.add(&self.table.origin, error);
        }
        if declaration.hosts.is_empty() && self.table.get("hosts").is_none_or(Node::is_empty) {
            self.problems.add(self.table.origin_of("hosts"), "a tenant needs `hosts`; `*` takes whatever is left");
        }
        self.check_backup(&declaration.backup);
        let site = self.site(&declaration);
        Tenant {
            files: self.files(&name, &declaration),
            tls: self.tls(&web_server, &declaration.hosts),
            site: self.with_web_server_keys(site, web_server, &web),
            web: web.sized_for(pool.workers.max, self.server),
            env: self.env(&declaration),
            log_file: self.log_file(&declaration),
            log_dir: declaration.log_dir.as_ref().map(|path| self.log_dir(path)),
            smtp: declaration.smtp.as_ref().and_then(|variable| self.relay(variable)),
            jobs: self.jobs([declaration.cron, declaration.daemons].concat()),
            outbound: self.outbound(declaration.allow_outbound),
            ini: self.ini(declaration.ini),
            name,
            hosts: declaration.hosts,
            is_valid: true,
            is_halted: !declaration.enabled,
            pool,
            shared,
            limits: declaration.limits,
            declared: Declared(self.table.origin.clone()),
        }
    }

    fn mount(&mut self, mut mount: Mount, origin: &Origin, writable_origin: &Origin) -> Mount {
        let claim = self.claim(&mount.host, origin);
        mount.host = claim.resolved.end.clone();
        for folder in mount.outermost_writable() {
            // A writable folder that is a link out of the mount is never opened, so it is not claimed.
            let mut writable = self.claim(&mount.host.join(folder), writable_origin);
            // A link into another writable folder is opened from there, so the tenant may change the links on its way.
            let is_enclosed = !writable.resolved.links.is_empty() && mount.enclosing_writable(folder).is_some();
            if writable.resolved.end.starts_with(&mount.host) && !is_enclosed {
                writable.resolved.links.retain(|link| link.starts_with(&mount.host));
                self.claims.writable.push(writable);
            }
        }
        self.claims.mounts.push((claim, mount.writable.clone()));
        mount
    }

    fn files(&mut self, name: &str, declaration: &Declaration) -> Files {
        let table = self.table;
        let mut mounts = Vec::new();
        match &declaration.dir {
            Some(dir) => {
                let mount = Mount {
                    host: dir.clone(),
                    guest: declaration.guest_dir.clone(),
                    writable: declaration.writable.clone(),
                };
                mounts.push(self.mount(mount, table.origin_of("dir"), table.origin_of("writable")));
            }
            None => self.problems.add(table.origin_of("dir"), "a tenant needs `dir`, the path of its folder"),
        }
        for (index, keys) in declaration.mounts.iter().enumerate() {
            let origin = table.origin_of_item("mounts", index);
            match keys {
                MountKeys { guest: Some(guest), .. } if mounts.iter().any(|earlier| earlier.guest == *guest) => {
                    self.problems.add(origin, format_args!("something is already mounted at {}", guest.display()));
                }
                MountKeys { host: Some(host), guest: Some(guest), writable } => {
                    mounts.push(self.mount(Mount::new(host, guest, *writable), origin, origin));
                }
                _ => self.problems.add(origin, "a mount needs a `host` path, and an absolute `guest` path"),
            }
        }
        let tmp = self.state.join(TENANTS_FOLDER).join(name).join("tmp");
        let image = self.state.join(IMAGES_FOLDER).join(name);
        let (working_directory, inherits_acls) = (declaration.guest_dir.clone(), declaration.inherit_acls);
        Files { mounts, tmp, image, hidden: Vec::new(), working_directory, inherits_acls }
    }

    fn site(&mut self, declaration: &Declaration) -> Site {
        let document_root = declaration.guest_dir.join(&declaration.document_root);
        let site = Site {
            entry: declaration.entry.as_ref().map(|entry| document_root.join(entry)),
            document_root,
            mode: declaration.mode,
            warmup: declaration.warmup.clone(),
            php_in_writable: declaration.allow_php_in_writable,
            has_manifest: true,
            adds_slashes: true,
            ..Site::default()
        };
        if site.mode != Mode::Classic && !site.has_entry_script() {
            let origin = self.table.origin_of("mode").or_in_file_of(&self.table.origin);
            let mode = if site.mode == Mode::Worker { "worker" } else { "snapshot" };
            self.problems.add(origin, format_args!("{mode} mode needs an `entry` that ends in .php"));
        }
        site
    }

    fn log_file(&mut self, Declaration { log_file, writable, guest_dir, .. }: &Declaration) -> Option<PathBuf> {
        let path = guest_dir.join(log_file.as_ref()?);
        if !writable.iter().any(|folder| path.parent().is_some_and(|parent| parent.starts_with(guest_dir.join(folder))))
        {
            self.problems.add(self.table.origin_of("log_file"), "name a file in a folder that `writable` lists");
        }
        Some(path)
    }

    fn env(&mut self, declaration: &Declaration) -> Vec<(OsString, OsString)> {
        let mut env = Vec::new();
        for (name, variable) in &declaration.env {
            let origin = self.table.get("env").unwrap_or(self.table).origin_of(name);
            if name.is_empty() || name.contains(['=', '\0']) {
                self.problems.add(origin, format_args!("cannot use `{name}`: write a variable's name with no `=`"));
            }
            env.extend(self.value(variable, origin).map(|value| (name.into(), value)));
        }
        env
    }

    fn relay(&mut self, variable: &Variable) -> Option<Relay> {
        let origin = self.table.origin_of("smtp");
        let url = self.value(variable, origin)?;
        Relay::parse(&url.to_string_lossy()).map_err(|fix| self.problems.add(origin, fix)).ok()
    }

    fn jobs(&mut self, jobs: Vec<Job>) -> Vec<Job> {
        if jobs.iter().map(Job::count).sum::<usize>() > MAX_JOBS {
            self.problems
                .add(&self.table.origin, format_args!("`cron` and `daemons` may have {MAX_JOBS} jobs together"));
        }
        jobs
    }

    fn outbound(&mut self, rules: Vec<OutboundRule>) -> Outbound {
        for (index, rule) in rules.iter().enumerate() {
            if let OutboundRule::Unix(path) = rule {
                self.claims.sockets.push(self.claim(path, self.table.origin_of_item("allow_outbound", index)));
            }
        }
        Outbound::Only(rules)
    }
}
