//! The paths of a site that may not be had, or may not be run, and what a request for one gets.

use super::route::{Router, Script};
use super::url_path::UrlPath;
use crate::capability::files::{How, Namespace};
use crate::config::deny::{self, Action, MAX_FILE_BYTES, Rule, TooLong};
use crate::config::{self, DenyFallback, Mode};
use crate::telemetry::{Counter, TenantLog, tenant_log, text};
use anyhow::{Context, Result, bail, ensure};
use globset::GlobSet;
use hyper::StatusCode;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const FILE: &str = ".oxphpdeny";

pub struct Denials {
    /// The tenant's own, from its file.
    rules: Vec<Rule>,
    scripts: GlobSet,
    fallback: Result<Script, StatusCode>,
}

pub enum Verdict {
    Pass,
    ToEntry,
    /// By this rule or glob.
    Denied(String),
}

impl Denials {
    pub fn new(tenant: &config::Tenant, router: &Router, files: &Namespace) -> Result<Self> {
        let (site, web, file) = (&tenant.site, &tenant.web, router.root().join(FILE));
        let rules = read_rules(files, &file, site.has_entry_script()).with_context(|| file.display().to_string())?;
        let scripts = GlobSet::new(web.php_deny_paths.iter().filter(|_| !site.has_entry_script()))?;
        let can_deny = !scripts.is_empty() || rules.iter().chain(&site.deny).any(|rule| rule.action == Action::Deny);
        let fallback = match &web.php_deny_fallback {
            DenyFallback::Status(status) => Err(*status),
            DenyFallback::Script(_) if !can_deny => Err(StatusCode::NOT_FOUND),
            DenyFallback::Script(name) => {
                let found = || {
                    ensure!(site.mode == Mode::Classic, "in worker mode, write a status");
                    ensure!(!scripts.is_match(name), "PHP_DENY_PATHS denies it too");
                    router.script_named(files, name).context("there is no such script in the document root")
                };
                let setting = "PHP_DENY_FALLBACK (`php_deny_fallback`)";
                Ok(found().with_context(|| format!("{setting}: cannot use `/{}`", name.display()))?)
            }
        };
        Ok(Self { rules, scripts, fallback })
    }

    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    /// By the path alone.
    pub fn judge(&self, path: &UrlPath, tenant: &config::Tenant, log: &TenantLog) -> Result<Verdict, StatusCode> {
        let script = path.first_script().filter(|_| tenant.site.entry.is_none());
        let (bytes, depth) = (path.segments.as_os_str().as_bytes(), script.map(|script| script.iter().count()));
        let mut verdict = Verdict::Pass;
        for rules in [&tenant.site.deny, &self.rules] {
            match deny::judge(rules, bytes, path.ends_in_slash, depth).map_err(|TooLong| StatusCode::NOT_FOUND)? {
                Some(Rule { action: Action::Deny, text: rule, line, .. }) => {
                    tenant_log!(log, DEBUG, path = text(&path.absolute()), rule, line, "request denied by {FILE}");
                    log.account.count(Counter::PathDenied);
                    return Ok(Verdict::Denied(rule.clone()));
                }
                Some(_) => verdict = Verdict::ToEntry,
                None => {}
            }
        }
        let named = script.or(config::is_php(&path.segments).then_some(&path.segments));
        Ok(named.and_then(|script| self.glob_against(script, path, tenant, log)).map_or(verdict, Verdict::Denied))
    }

    /// The glob that keeps `script`, which is relative to the root, from running.
    pub fn glob_against(
        &self,
        script: &Path,
        path: &UrlPath,
        tenant: &config::Tenant,
        log: &TenantLog,
    ) -> Option<String> {
        let pattern = tenant.web.php_deny_paths.get(*self.scripts.matches(script).first()?)?.glob();
        tenant_log!(log, INFO, path = text(&path.absolute()), pattern, "PHP execution denied by PHP_DENY_PATHS");
        log.account.count(Counter::PhpDenied);
        Some(pattern.to_owned())
    }

    pub fn fallback(&self, path: &UrlPath, pattern: String) -> Result<Script, StatusCode> {
        Ok(Script { denied: Some((path.absolute(), pattern)), ..self.fallback.clone()? })
    }
}

fn read_rules(files: &Namespace, path: &Path, has_entry_script: bool) -> Result<Vec<Rule>> {
    // A link that leads nowhere must not pass for no rules.
    if files.metadata(path, false).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(Vec::new());
    }
    let open = files.open_file(path, &How { read: true, follow: true, ..How::default() })?;
    ensure!(open.file.metadata()?.is_file(), "it must be a regular file");
    let mut bytes = Vec::new();
    (&open.file).take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it may have at most {MAX_FILE_BYTES} bytes");
    let rules = deny::parse_file(&bytes)?;
    if let Some(rule) = rules.iter().find(|rule| rule.action == Action::Route && !has_entry_script) {
        bail!("line {}: a `>` rule needs an entry that ends in .php", rule.line);
    }
    Ok(rules)
}
