//! Follows a path through rewrites and routing to its target, and applies the site's access rules on the way.
//!
//! Nothing here is asynchronous, and a denial is counted or logged only once it is final. So an attempt that stops
//! because it would block, or has run out of budget, can simply be repeated elsewhere.

use super::overrides::{Overrides, Step};
use crate::config::Rewrite;
use crate::context::TenantContext;
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use crate::http::site::access::deny_rules::Verdict;
use crate::http::site::access::passwords::{Attempt, Passwords};
use crate::http::site::disk::{Stop, View};
use crate::http::site::htaccess::{self, Answer, Budget, Effects, Grounds, Observed, Origin};
use crate::http::site::layout::Layout;
use crate::http::site::routing::{Route, Script};
use crate::http::site::static_file::{Content, StaticFiles};
use crate::telemetry::{Counter, tenant_log, text};
use hyper::{Method, StatusCode};
use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// How many times `.htaccess` files may rewrite one request. It is Apache's limit too.
const MAX_REWRITES: usize = 10;

/// How large the query, the error message and the headers that rewrites make may be together. A waiting request or a
/// slow client holds them. It is what PHP's own headers may have.
const MAX_MADE_BYTES: usize = 128 << 10;

pub enum Target {
    File(Content),
    Script(Script),
    /// A folder that was requested without its trailing slash, and so needs a redirect.
    Folder,
    /// The answer of a `.htaccess` file, perhaps with its own text.
    Status(StatusCode, Option<Vec<u8>>),
}

pub struct Resolution {
    pub target: Result<Target, StatusCode>,
    /// The query, if the request has been rewritten.
    pub query: Option<Vec<u8>>,
    /// The other paths that the request has passed through, for basic authentication to check. Empty if the site has no
    /// passwords.
    pub aliases: Vec<PathBuf>,
    pub effects: Option<Arc<Effects>>,
    /// A password that has been taken as wrong. If it is right, the request must be resolved again.
    pub unverified: Option<Box<Attempt>>,
    pub grounds: Grounds,
}

/// One attempt to resolve one request.
pub struct Resolver<'a> {
    pub request: &'a RequestContext,
    pub context: &'a TenantContext,
    pub layout: &'a Layout,
    pub view: View<'a>,
    pub static_files: &'a StaticFiles,
    pub htaccess: &'a Arc<htaccess::Cache>,
    pub passwords: &'a Passwords,
    pub budget: Budget,
    pub observed: Observed,
}

/// The request's path and query after the rewrites so far.
pub(super) struct Progress<'a> {
    pub path: Cow<'a, UrlPath>,
    pub query: Option<Vec<u8>>,
    pub origin: Origin,
    /// Whether the manifest's rules have led to the path.
    pub is_by_manifest: bool,
    /// Whether a `.htaccess` file has redirected the request internally.
    pub is_rewritten: bool,
    pub overrides: Option<Box<Overrides>>,
    /// The first answer that a directive has given, and the path for which it has.
    pub denial: Option<(Answer, Vec<u8>)>,
    aliases: Vec<PathBuf>,
    /// The effects on a static file, if they have been remembered.
    recalled: Option<Arc<Effects>>,
}

impl Progress<'_> {
    /// Whether the path is that of an error document.
    pub fn has_failed(&self) -> bool {
        self.error().is_some()
    }

    fn error(&self) -> Option<StatusCode> {
        self.overrides.as_ref()?.visit.error
    }
}

impl Resolver<'_> {
    /// A refusal is returned inside the `Resolution`, with its aliases.
    pub fn resolve(self, path: &UrlPath) -> Result<Resolution, Stop> {
        let mut progress = Progress {
            path: Cow::Borrowed(path),
            query: None,
            origin: Origin::Client,
            is_by_manifest: false,
            is_rewritten: false,
            overrides: None,
            denial: None,
            aliases: Vec::new(),
            recalled: None,
        };
        let target = match (self.follow(&mut progress), progress.error()) {
            (Ok(target), _) => Ok(target),
            // If an error document cannot be had, the error stands without it.
            (Err(Stop::Refused(_)), Some(status)) => Ok(Target::Status(status, None)),
            (Err(Stop::Refused(status)), None) => Err(status),
            (Err(stop), _) => return Err(stop),
        };
        let target = target.and_then(|target| self.unless_too_large(target, &progress));
        let mut effects = progress.recalled.take();
        let mut unverified = None;
        if let Some(mut overrides) = progress.overrides.take() {
            unverified = overrides.visit.unverified.take().map(Box::new);
            effects =
                target.as_ref().ok().map(|target| self.effects(target, *overrides, &progress)).transpose()?.flatten();
            if let (Ok(Target::File(Content::Cached { file, .. })), Cow::Borrowed(_)) = (&target, &progress.path)
                && file.name == path.segments
                && !path.ends_in_slash
            {
                self.htaccess.memos.keep(
                    bytes(&file.name),
                    self.view.epoch,
                    self.request,
                    &self.observed,
                    effects.as_ref(),
                );
            }
            if let Some((answer, path)) = &progress.denial {
                answer.report(path, &self.context.log);
            }
        }
        let query = progress.query.filter(|_| target.is_ok());
        let grounds = Grounds::new(self.view.epoch, self.observed);
        Ok(Resolution { target, query, aliases: progress.aliases, effects, unverified, grounds })
    }

    fn unless_too_large(&self, target: Target, progress: &Progress) -> Result<Target, StatusCode> {
        let headers = progress.overrides.as_ref().map_or(0, |overrides| overrides.visit.header_bytes());
        let message = if let Target::Status(_, Some(message)) = &target { message.len() } else { 0 };
        if message + progress.query.as_ref().map_or(0, Vec::len) + headers <= MAX_MADE_BYTES {
            return Ok(target);
        }
        let (event, path) = ("htaccess_too_large", text(&progress.path.absolute()));
        let reason = ".htaccess makes more than 128 KiB of query, cookies and error message";
        tenant_log!(self.context.log, WARN, event, path, "a request is refused, since {reason}");
        Err(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn follow(&self, progress: &mut Progress) -> Result<Target, Stop> {
        let TenantContext { config, log, .. } = self.context;
        let deny_rules = &self.layout.deny_rules;
        let mut verdict = deny_rules.check_path(&progress.path, config, log)?;
        if matches!(verdict, Verdict::Pass)
            && let Some(url) = self.rewritten_by_manifest(&progress.path)?
        {
            let (path, query) = url.split_once('?').unwrap_or((&url, ""));
            verdict = self.move_to(UrlPath::parse(path)?, Origin::Redirect, progress)?;
            progress.query = Some(query.into());
            progress.is_by_manifest = true;
        }
        // Between two rewrites, a path can move only to its folder's slash and on to an index.
        let mut rewrites = 0;
        loop {
            let route = match verdict {
                Verdict::Pass => self.route(&progress.path)?,
                Verdict::ToEntry => {
                    progress.is_by_manifest = true;
                    self.layout.router.to_entry(&progress.path)
                }
                Verdict::Denied(pattern) => return self.fallback(pattern, progress),
            };
            if let Some(route) = &route {
                self.record_aliases(&self.names_of(route), progress);
            }
            let is_settled = !config.web.htaccess || self.recall(route.as_ref(), progress);
            match if is_settled { Step::Serve(route) } else { self.apply_htaccess(route, progress)? } {
                Step::Serve(route) => return self.check_route(route.ok_or(StatusCode::NOT_FOUND)?, progress),
                Step::End(target) => return Ok(target),
                Step::Move(path, origin) => {
                    rewrites += usize::from(origin == Origin::Redirect);
                    if rewrites > MAX_REWRITES {
                        let path = text(&progress.path.absolute());
                        tenant_log!(
                            log,
                            WARN,
                            event = "htaccess_loop",
                            path,
                            "the rewrites of .htaccess go round in a circle"
                        );
                        return Err(StatusCode::INTERNAL_SERVER_ERROR.into());
                    }
                    progress.is_by_manifest &= path.segments == progress.path.segments;
                    verdict = self.move_to(path, origin, progress)?;
                }
            }
        }
    }

    /// Whether the path is the client's, and names a static file that `.htaccess` is known to let pass.
    fn recall(&self, route: Option<&Route>, progress: &mut Progress) -> bool {
        let (Some(Route::Cached(_) | Route::File { .. }), Cow::Borrowed(path)) = (route, &progress.path) else {
            return false;
        };
        let memo = self.htaccess.memos.recall(bytes(&path.segments), self.view.epoch, self.request);
        memo.filter(|_| !path.ends_in_slash).map(|effects| progress.recalled = effects).is_some()
    }

    /// Continues with another path, and applies the deny rules to it.
    fn move_to(&self, path: UrlPath, origin: Origin, progress: &mut Progress) -> Result<Verdict, StatusCode> {
        self.record_aliases(&[&path.segments], progress);
        progress.path = Cow::Owned(path);
        progress.origin = origin;
        self.layout.deny_rules.check_path(&progress.path, &self.context.config, &self.context.log)
    }

    /// The operator's answer to a denied request, on which no `.htaccess` file has any effect.
    fn fallback(&self, pattern: String, progress: &mut Progress) -> Result<Target, Stop> {
        let script = self.layout.deny_rules.fallback(&progress.path, pattern)?;
        (progress.overrides, progress.recalled) = (None, None);
        Ok(Target::Script(script))
    }

    /// The target's name and, if that is a link, the name of the file behind it.
    fn names_of<'r>(&self, route: &'r Route) -> [&'r Path; 2] {
        let (name, resolved) = route.names();
        [name, below(self.view.root, resolved).unwrap_or(name)]
    }

    pub(super) fn only_reads(&self) -> bool {
        self.request.head.method == Method::GET || self.request.head.method == Method::HEAD
    }

    fn record_aliases(&self, names: &[&Path], progress: &mut Progress) {
        if self.context.config.site.basic_auth.is_some() {
            progress.aliases.extend(names.iter().map(PathBuf::from));
        }
    }

    fn rewritten_by_manifest(&self, path: &UrlPath) -> Result<Option<String>, Stop> {
        for Rewrite { mapping, if_missing } in &self.context.config.site.rewrites {
            if let Some(url) = mapping.apply(&String::from_utf8_lossy(&path.absolute()), self.request.head.uri.query())
                && (!if_missing || self.view.find(&path.segments)?.is_err())
            {
                return Ok(Some(url));
            }
        }
        Ok(None)
    }

    /// Tries the file cache first, which saves a look-up on disk.
    fn route(&self, path: &UrlPath) -> Result<Option<Route>, Stop> {
        match path.has_extension().then(|| self.static_files.current(&path.segments, self.view.epoch)).flatten() {
            Some(file) => Ok(Some(Route::Cached(file))),
            None => self.layout.router.route(&self.view, path),
        }
    }

    /// A path can lead to a file or a script without naming it, by way of an index, a link or a fallback. So every rule
    /// is applied here to each name of what routing has found.
    fn check_route(&self, route: Route, progress: &mut Progress) -> Result<Target, Stop> {
        let (name, resolved) = route.names();
        let names = self.names_of(&route);
        if progress.overrides.is_some() {
            // The route may be another than routing has found.
            self.record_aliases(&names, progress);
        }
        if let Some(pattern) = self.denying_rule(&route, names, progress) {
            return self.fallback(pattern, progress);
        }
        if !matches!(route, Route::Script(_)) && self.layout.private.contains(name, resolved) {
            self.refuse_unless_allowed(name)?;
        }

        let only_reads = self.only_reads() || progress.has_failed();
        let adds_slashes = self.context.config.site.adds_slashes && matches!(progress.path, Cow::Borrowed(_));
        if adds_slashes && only_reads && route.is_index_of(&progress.path) {
            return Ok(Target::Folder);
        }
        let content = match route {
            Route::Script(script) => return Ok(Target::Script(script)),
            _ if !only_reads => return Err(StatusCode::METHOD_NOT_ALLOWED.into()),
            Route::Cached(ref file) => Content::Cached { file: file.clone(), is_hit: true },
            Route::File { .. } => self.static_files.load(&self.view, name, resolved, self.context)?,
        };
        if content.is_database() {
            self.refuse_unless_allowed(name)?;
        }
        Ok(Target::File(content))
    }

    /// The deny rule or glob that matches the target, though it did not match the path.
    fn denying_rule(&self, route: &Route, names: [&Path; 2], progress: &mut Progress) -> Option<String> {
        let TenantContext { config, log, .. } = self.context;
        let deny_rules = &self.layout.deny_rules;
        let (name, resolved) = route.names();
        let is_entry = self.layout.router.is_entry(resolved);
        // Check a folder's index by its own name. The root's index is exempt, since it answers for every missing path.
        let is_index = below(&progress.path.segments, name).is_some();
        // The rules have taken only the path's first `.php` for a file. A handler can make a script of another name.
        let was_taken_for_folder =
            below(name, &progress.path.segments).is_some() && progress.path.first_script() != Some(name);
        if !is_entry && (is_index || was_taken_for_folder && matches!(route, Route::Script(_))) {
            let own = UrlPath { segments: name.to_owned(), ends_in_slash: false };
            if let Some(rule) = deny_rules.denying_rule(&own, true, config, log) {
                return Some(rule);
            }
        }
        if !matches!(route, Route::Script(_)) {
            return None;
        }
        // Frameworks take what follows the script's name for a route, slash or not.
        if let Some(rest) = bytes(&progress.path.segments).strip_prefix(bytes(name)).filter(|rest| !rest.is_empty()) {
            let segments = OsStr::from_bytes(rest.strip_prefix(b"/").unwrap_or(rest)).into();
            let rest = UrlPath { segments, ends_in_slash: progress.path.ends_in_slash };
            self.record_aliases(&[&rest.segments], progress);
            if let Some(rule) = deny_rules.denying_rule(&rest, is_entry, config, log) {
                return Some(rule);
            }
        }
        names.iter().find_map(|name| deny_rules.denying_glob(name, &progress.path, config, log))
    }

    /// Refuses a private file, unless a `!` rule allows it by name.
    fn refuse_unless_allowed(&self, name: &Path) -> Result<(), StatusCode> {
        let TenantContext { config, log, account, .. } = self.context;
        if self.layout.deny_rules.allows_by_name(name, config) {
            return Ok(());
        }
        account.count(Counter::PathDenied);
        let place = if config.site.has_manifest { "the tenant's `deny`" } else { ".oxphpdeny" };
        let event = "private_file";
        let path = text(bytes(name));
        tenant_log!(
            log,
            INFO,
            event,
            path,
            "a private file is withheld: to serve it, name it in a `!` rule of {place}"
        );
        Err(StatusCode::NOT_FOUND)
    }
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// `path` relative to `folder`. Both are normalized, so comparing bytes is enough, and is faster than
/// `Path::strip_prefix`.
pub(super) fn below<'a>(folder: &Path, path: &'a Path) -> Option<&'a Path> {
    let folder = bytes(folder).strip_suffix(b"/").unwrap_or(bytes(folder));
    Some(OsStr::from_bytes(bytes(path).strip_prefix(folder)?.strip_prefix(b"/")?).as_ref())
}
