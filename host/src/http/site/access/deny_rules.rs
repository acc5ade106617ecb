//! Applies a site's deny rules, from the manifest and from `.oxphpdeny`, and its `php_deny_paths`.

use crate::config::deny::{self, Action, MAX_FILE_BYTES, Rule, TooLong};
use crate::config::{self, DenyFallback, Mode};
use crate::filesystem::Namespace;
use crate::http::request::url_path::UrlPath;
use crate::http::site::disk::{Stamp, Stop, View, open_regular};
use crate::http::site::routing::{Router, Script};
use crate::telemetry::{Counter, TenantLog, tenant_log, text};
use anyhow::{Context, Result, bail, ensure};
use globset::GlobSet;
use hyper::StatusCode;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

const FILE: &str = ".oxphpdeny";

pub struct DenyRules {
    /// The tenant's `.oxphpdeny`, if it has one.
    file: Option<RuleFile>,
    /// The globs of `php_deny_paths`.
    scripts: GlobSet,
    /// What a denied request gets: a script, or a status.
    fallback: Result<Script, StatusCode>,
}

#[derive(Clone)]
struct RuleFile {
    rules: Arc<[Rule]>,
    /// `None` if the file changed too recently for its stamp to be trusted, so that it must be read again.
    stamp: Option<Stamp>,
}

pub enum Verdict {
    Pass,
    ToEntry,
    /// Holds the rule or glob that denies the request.
    Denied(String),
}

impl DenyRules {
    /// Whatever has not changed is reused from `earlier`.
    pub fn new(tenant: &config::Tenant, router: &Router, files: &Namespace, earlier: Option<&Self>) -> Result<Self> {
        let site = &tenant.site;
        let web = &tenant.web;
        let path = router.root().join(FILE);
        let file = read_rules(files, &path, site.has_entry_script(), earlier.and_then(|earlier| earlier.file.as_ref()));
        let file = file.with_context(|| path.display().to_string())?;
        let rules = file.as_ref().map_or(&[][..], |file| &file.rules);
        let scripts = match earlier {
            Some(earlier) => earlier.scripts.clone(),
            None => GlobSet::new(web.php_deny_paths.iter().filter(|_| !site.has_entry_script()))?,
        };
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
        Ok(Self { file, scripts, fallback })
    }

    fn rules(&self) -> &[Rule] {
        self.file.as_ref().map_or(&[], |file| &file.rules)
    }

    pub fn rule_count(&self) -> usize {
        self.rules().len()
    }

    /// Whether `.oxphpdeny` is still as it was read.
    pub fn is_unchanged(&self, view: &View) -> Result<bool, Stop> {
        Ok(match (view.find(FILE.as_ref())?, &self.file) {
            (Ok(found), Some(file)) => found.is_still(file.stamp),
            (Err(error), None) => error.kind() == ErrorKind::NotFound,
            _ => false,
        })
    }

    /// Whether the operator has allowed a private file. With a manifest, `.oxphpdeny` is the tenant's, and so does not
    /// count.
    pub fn allows_by_name(&self, name: &Path, tenant: &config::Tenant) -> bool {
        let rules = if tenant.site.has_manifest { &tenant.site.deny } else { self.rules() };
        deny::allows_by_name(rules, name.as_os_str().as_bytes())
    }

    /// Applies the rules and globs to a path, before it is routed.
    pub fn check_path(&self, path: &UrlPath, tenant: &config::Tenant, log: &TenantLog) -> Result<Verdict, StatusCode> {
        let script = path.first_script().filter(|_| tenant.site.entry.is_none());
        let bytes = path.segments.as_os_str().as_bytes();
        let depth = script.map(|script| script.iter().count());
        let mut verdict = Verdict::Pass;
        for rules in [&tenant.site.deny, self.rules()] {
            match deny::matching_rule(rules, bytes, path.ends_in_slash, depth)
                .map_err(|TooLong| StatusCode::NOT_FOUND)?
            {
                Some(rule) if rule.action == Action::Deny => return Ok(Verdict::Denied(report(rule, path, log))),
                Some(_) => verdict = Verdict::ToEntry,
                None => {}
            }
        }
        let named = script.or(config::is_php(&path.segments).then_some(&path.segments));
        Ok(named.and_then(|script| self.denying_glob(script, path, tenant, log)).map_or(verdict, Verdict::Denied))
    }

    /// The rule that denies `name`, which is another name for a request's target. `.oxphpdeny` counts only `with_file`.
    pub fn denying_rule(
        &self,
        name: &UrlPath,
        with_file: bool,
        tenant: &config::Tenant,
        log: &TenantLog,
    ) -> Option<String> {
        let matching =
            |rules| deny::matching_rule(rules, name.segments.as_os_str().as_bytes(), name.ends_in_slash, None).ok()?;
        let lists = [&tenant.site.deny[..], if with_file { self.rules() } else { &[] }];
        lists
            .into_iter()
            .filter_map(matching)
            .find(|rule| rule.action == Action::Deny)
            .map(|rule| report(rule, name, log))
    }

    /// The glob that keeps `script`, which is relative to the root, from running.
    pub fn denying_glob(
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

/// Logs and counts a denial, and returns the rule as it was written.
fn report(Rule { text: rule, line, .. }: &Rule, path: &UrlPath, log: &TenantLog) -> String {
    tenant_log!(log, DEBUG, path = text(&path.absolute()), rule, line, "request denied by {FILE}");
    log.account.count(Counter::PathDenied);
    rule.clone()
}

fn read_rules(
    files: &Namespace,
    path: &Path,
    has_entry_script: bool,
    earlier: Option<&RuleFile>,
) -> Result<Option<RuleFile>> {
    // Do not follow links here: a dangling link must be an error, not an absence of rules.
    if files.metadata(path, false).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    let (open, stamp) = open_regular(files, path, MAX_FILE_BYTES)?;
    if let Some(same) = earlier.filter(|earlier| earlier.stamp == Some(stamp)) {
        return Ok(Some(same.clone()));
    }
    let stamp = stamp.if_settled();
    let mut bytes = Vec::new();
    (&open.file).take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    let rules = deny::parse_file(&bytes)?;
    if let Some(rule) = rules.iter().find(|rule| rule.action == Action::Route && !has_entry_script) {
        bail!("line {}: a `>` rule needs an entry that ends in .php", rule.line);
    }
    Ok(Some(RuleFile { rules: rules.into(), stamp }))
}
