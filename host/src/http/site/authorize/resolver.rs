//! Finds what a request leads to, and decides in one step whether the client may have it.
//!
//! Nothing here is asynchronous, and nothing counts or logs before it is final, so an attempt that stops for want of a
//! thread or a budget can simply be made again.

use crate::config::{Mode, Rewrite};
use crate::context::TenantContext;
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use crate::http::site::access::deny_rules::Verdict;
use crate::http::site::access::htaccess::{self, Budget, Origin, Rewritten};
use crate::http::site::disk::{Stop, View};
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

/// How often `.htaccess` files may put one file in the place of another. It is Apache's limit too.
const MAX_REWRITES: usize = 10;

pub enum Target {
    File(Content),
    Script(Script),
    /// A folder that was asked for with no slash at its end.
    Folder,
}

pub struct Resolution {
    pub target: Result<Target, StatusCode>,
    /// The query, if the request has been rewritten.
    pub query: Option<String>,
    /// The other names by which the request has come to its target, if the site has passwords that may guard them.
    pub aliases: Vec<PathBuf>,
}

enum Decision {
    Granted(Target),
    /// The site's `.htaccess` files have something else in the place of the file that was found.
    Replaced(Rewritten),
}

/// One attempt, for one request.
pub struct Resolver<'a> {
    pub call: &'a RequestContext,
    pub context: &'a TenantContext,
    pub layout: &'a Layout,
    pub view: View<'a>,
    pub static_files: &'a StaticFiles,
    pub htaccess: &'a Arc<htaccess::Cache>,
    pub budget: Budget,
}

/// Where a request has got to.
struct Progress<'a> {
    path: Cow<'a, UrlPath>,
    query: Option<String>,
    aliases: Vec<PathBuf>,
    origin: Origin,
}

impl Resolver<'_> {
    /// A refusal is a resolution too, so the error is never `Stop::Refused`.
    pub fn resolve(&self, path: &UrlPath) -> Result<Resolution, Stop> {
        let mut progress =
            Progress { path: Cow::Borrowed(path), query: None, aliases: Vec::new(), origin: Origin::Client };
        let target = match self.follow(&mut progress) {
            Ok(target) => Ok(target),
            Err(Stop::Refused(status)) => Err(status),
            Err(stop) => return Err(stop),
        };
        Ok(Resolution { target, query: progress.query, aliases: progress.aliases })
    }

    fn follow(&self, progress: &mut Progress) -> Result<Target, Stop> {
        let TenantContext { config, log, .. } = self.context;
        let denials = &self.layout.denials;
        let mut verdict = denials.judge(&progress.path, config, log)?;
        if matches!(verdict, Verdict::Pass)
            && let Some(url) = self.rewritten_by_manifest(&progress.path)?
        {
            let (path, query) = url.split_once('?').unwrap_or((&url, ""));
            verdict = self.move_to(UrlPath::parse(path)?, query.to_owned(), progress)?;
        }
        for _ in 0..=MAX_REWRITES {
            let route = match verdict {
                Verdict::Pass => self.route(&progress.path)?,
                Verdict::ToEntry => self.layout.router.to_entry(&progress.path),
                Verdict::Denied(pattern) => return Ok(Target::Script(denials.fallback(&progress.path, pattern)?)),
            };
            match self.authorize(route, progress)? {
                Decision::Granted(target) => return Ok(target),
                Decision::Replaced(Rewritten { path, query, is_final }) => {
                    progress.origin = Origin::Server { is_final };
                    verdict = self.move_to(UrlPath::from_decoded(&path)?, query, progress)?;
                }
            }
        }
        tenant_log!(
            log,
            WARN,
            path = text(&progress.path.absolute()),
            "the rewrites of .htaccess go round in a circle"
        );
        Err(StatusCode::INTERNAL_SERVER_ERROR.into())
    }

    fn move_to(&self, path: UrlPath, query: String, progress: &mut Progress) -> Result<Verdict, StatusCode> {
        self.note_aliases(&[&path.segments], progress);
        progress.path = Cow::Owned(path);
        progress.query = Some(query);
        self.layout.denials.judge(&progress.path, &self.context.config, &self.context.log)
    }

    fn note_aliases(&self, names: &[&Path], progress: &mut Progress) {
        if self.context.config.site.basic_auth.is_some() {
            progress.aliases.extend(names.iter().map(PathBuf::from));
        }
    }

    fn rewritten_by_manifest(&self, path: &UrlPath) -> Result<Option<String>, Stop> {
        for Rewrite { mapping, if_missing } in &self.context.config.site.rewrites {
            if let Some(url) = mapping.apply(&String::from_utf8_lossy(&path.absolute()), self.call.head.uri.query())
                && (!if_missing || self.view.find(&path.segments)?.is_err())
            {
                return Ok(Some(url));
            }
        }
        Ok(None)
    }

    /// A file in the cache needs no look at the disk.
    fn route(&self, path: &UrlPath) -> Result<Option<Route>, Stop> {
        match path.has_extension().then(|| self.static_files.current(&path.segments, self.view.epoch)).flatten() {
            Some(file) => Ok(Some(Route::Cached(file))),
            None => self.layout.router.route(&self.view, path),
        }
    }

    /// A path can lead to a file, a script, or a route in a script without naming it. So what routing has found is
    /// judged here under each of its names, by every rule that the site has.
    fn authorize(&self, route: Option<Route>, progress: &mut Progress) -> Result<Decision, Stop> {
        let Some(route) = route else {
            self.check_htaccess(&progress.path, None, false, progress.origin, progress)?;
            return Err(StatusCode::NOT_FOUND.into());
        };
        let (name, resolved) = route.names();
        let names = [name, below(self.view.root, resolved).unwrap_or(name)];
        self.note_aliases(&names, progress);
        if let Some(pattern) = self.rule_against(&route, names, progress) {
            return Ok(Decision::Granted(Target::Script(self.layout.denials.fallback(&progress.path, pattern)?)));
        }
        if !matches!(route, Route::Script(_)) && self.layout.private.include(name, resolved) {
            self.refuse_unless_allowed(name)?;
        }
        if let Some(rewritten) = self.check_htaccess_for(&route, progress)? {
            return Ok(Decision::Replaced(rewritten));
        }

        let only_reads = self.call.head.method == Method::GET || self.call.head.method == Method::HEAD;
        let adds_slashes = self.context.config.site.adds_slashes;
        if adds_slashes && only_reads && progress.query.is_none() && route.is_index_of(&progress.path) {
            return Ok(Decision::Granted(Target::Folder));
        }
        let content = match route {
            Route::Script(script) => return Ok(Decision::Granted(Target::Script(script))),
            _ if !only_reads => return Err(StatusCode::METHOD_NOT_ALLOWED.into()),
            Route::Cached(ref file) => Content::Cached { file: file.clone(), is_hit: true },
            Route::File { .. } => self.static_files.load(&self.view, name, resolved, self.context)?,
        };
        if content.is_database() {
            self.refuse_unless_allowed(name)?;
        }
        Ok(Decision::Granted(Target::File(content)))
    }

    /// The deny rule or glob that the path has passed, but not what it leads to. `names` are the target's own name and
    /// that of the file behind it.
    fn rule_against(&self, route: &Route, names: [&Path; 2], progress: &mut Progress) -> Option<String> {
        let TenantContext { config, log, .. } = self.context;
        let denials = &self.layout.denials;
        let (name, resolved) = route.names();
        let is_entry = self.layout.router.is_entry(resolved);
        // The root's index is not judged, since it answers for all that is missing.
        if !is_entry && below(&progress.path.segments, name).is_some() {
            let index = UrlPath { segments: name.to_owned(), ends_in_slash: false };
            if let Some(rule) = denials.rule_against(&index, true, config, log) {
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
            self.note_aliases(&[&rest.segments], progress);
            if let Some(rule) = denials.rule_against(&rest, is_entry, config, log) {
                return Some(rule);
            }
        }
        names.iter().find_map(|name| denials.glob_against(name, &progress.path, config, log))
    }

    /// For a private file.
    fn refuse_unless_allowed(&self, name: &Path) -> Result<(), StatusCode> {
        let TenantContext { config, log, account, .. } = self.context;
        if self.layout.denials.allows_by_name(name, config) {
            return Ok(());
        }
        account.count(Counter::PathDenied);
        let place = if config.site.has_manifest { "the tenant's `deny`" } else { ".oxphpdeny" };
        let (event, path) = ("private_file", text(bytes(name)));
        tenant_log!(
            log,
            INFO,
            event,
            path,
            "a private file is withheld: to serve it, name it in a `!` rule of {place}"
        );
        Err(StatusCode::NOT_FOUND)
    }

    /// Judges the path and, if that does not name what it leads to, then that too, as Apache does after it has found an
    /// index or rewritten a path. Gives what the rules put in its place, if they do.
    fn check_htaccess_for(&self, route: &Route, progress: &Progress) -> Result<Option<Rewritten>, Stop> {
        let site = &self.context.config.site;
        let path = &*progress.path;
        let (name, resolved) = route.names();
        let is_script = matches!(route, Route::Script(_));
        let url = || [b"/", bytes(name)].concat();
        // The operator has chosen the entry, so no rule replaces it. One that Apache would not run is not judged.
        let is_entry = self.layout.router.is_entry(resolved);
        if is_entry && (site.mode != Mode::Classic || below(self.view.root, resolved).is_none()) {
            return self.check_htaccess(path, None, false, progress.origin, progress).map(|_| None);
        }
        // Apache runs only `.php`, so that is all that a site guards against. Here `.PHP` runs too.
        if is_script && !bytes(name).ends_with(b".php") {
            let lower = UrlPath { segments: name.with_extension("php"), ends_in_slash: false };
            self.check_htaccess(&lower, Some(&lower.segments), true, progress.origin, progress)?;
        }
        let rewritten = if bytes(&path.segments) == bytes(name) || below(name, &path.segments).is_some() {
            self.check_htaccess(path, Some(name), is_script, progress.origin, progress)?
        } else {
            let first = self.check_htaccess(path, None, false, progress.origin, progress)?;
            let is_final = first.is_some_and(|first| first.is_final && !first.replaces(&url()));
            let found = UrlPath { segments: name.to_owned(), ends_in_slash: false };
            // The root's index answers for all that is missing, and rules that replace it are not meant for those.
            let is_fallback = !bytes(name).contains(&b'/');
            self.check_htaccess(&found, Some(name), is_script, Origin::Server { is_final }, progress)?
                .filter(|_| !is_fallback)
        };
        Ok(rewritten.filter(|rewritten| !is_entry && rewritten.replaces(&url())))
    }

    /// `file` is the start of `path` that names a file, if one does.
    fn check_htaccess(
        &self,
        path: &UrlPath,
        file: Option<&Path>,
        runs_script: bool,
        origin: Origin,
        progress: &Progress,
    ) -> Result<Option<Rewritten>, Stop> {
        if !self.context.config.web.htaccess {
            return Ok(None);
        }
        let chain =
            self.htaccess.chain(&self.view, bytes(file.unwrap_or(&path.segments)), file.is_some(), &self.budget)?;
        if chain.is_empty() {
            return Ok(None);
        }
        let RequestContext { head, client, link, .. } = self.call;
        let url = path.absolute();
        let request = htaccess::Request {
            head,
            client,
            server_address: link.local.ip(),
            document_root: self.view.root,
            path: &url,
            folder_bytes: chain.folder_bytes.min(url.len()),
            query: progress.query.as_deref().or(head.uri.query()).unwrap_or_default(),
            origin,
            names_a_file: file.is_some(),
            runs_script,
            budget: &self.budget,
        };
        chain.judge(&request, &self.view)?.map_err(|denial| {
            denial.report(&url, &self.context.log);
            denial.status.into()
        })
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// What `path` is within `folder`. Both are in their plain form, so bytes can be compared, which is faster.
fn below<'a>(folder: &Path, path: &'a Path) -> Option<&'a Path> {
    let folder = bytes(folder).strip_suffix(b"/").unwrap_or(bytes(folder));
    Some(OsStr::from_bytes(bytes(path).strip_prefix(folder)?.strip_prefix(b"/")?).as_ref())
}
