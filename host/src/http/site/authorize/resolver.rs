//! Follows a path through rewrites and routing to its target, and applies the site's access rules on the way.
//!
//! Nothing here is asynchronous, and a denial is counted or logged only once it is final. So an attempt that stops
//! because it would block, or has run out of budget, can simply be repeated elsewhere.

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

/// How many times `.htaccess` files may rewrite one request. It is Apache's limit too.
const MAX_REWRITES: usize = 10;

pub enum Target {
    File(Content),
    Script(Script),
    /// A folder that was requested without its trailing slash, and so needs a redirect.
    Folder,
}

pub struct Resolution {
    pub target: Result<Target, StatusCode>,
    /// The query, if the request has been rewritten.
    pub query: Option<String>,
    /// The other paths that the request has passed through, for basic authentication to check. Empty if the site has no
    /// passwords.
    pub aliases: Vec<PathBuf>,
}

enum Decision {
    Granted(Target),
    /// A `.htaccess` rule rewrites the request, so it must be routed again.
    Replaced(Rewritten),
}

/// One attempt to resolve one request.
pub struct Resolver<'a> {
    pub request: &'a RequestContext,
    pub context: &'a TenantContext,
    pub layout: &'a Layout,
    pub view: View<'a>,
    pub static_files: &'a StaticFiles,
    pub htaccess: &'a Arc<htaccess::Cache>,
    pub budget: Budget,
}

/// The request's path and query after the rewrites so far.
struct Progress<'a> {
    path: Cow<'a, UrlPath>,
    query: Option<String>,
    aliases: Vec<PathBuf>,
    origin: Origin,
}

impl Resolver<'_> {
    /// A refusal is returned inside the `Resolution`, with its aliases, so the error is never `Stop::Refused`.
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
        let deny_rules = &self.layout.deny_rules;
        let mut verdict = deny_rules.check_path(&progress.path, config, log)?;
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
                Verdict::Denied(pattern) => return Ok(Target::Script(deny_rules.fallback(&progress.path, pattern)?)),
            };
            match self.check_route(route, progress)? {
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

    /// Continues with a rewritten URL, and applies the deny rules to it.
    fn move_to(&self, path: UrlPath, query: String, progress: &mut Progress) -> Result<Verdict, StatusCode> {
        self.record_aliases(&[&path.segments], progress);
        progress.path = Cow::Owned(path);
        progress.query = Some(query);
        self.layout.deny_rules.check_path(&progress.path, &self.context.config, &self.context.log)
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
    fn check_route(&self, route: Option<Route>, progress: &mut Progress) -> Result<Decision, Stop> {
        let Some(route) = route else {
            self.check_htaccess(&progress.path, None, false, progress.origin, progress)?;
            return Err(StatusCode::NOT_FOUND.into());
        };
        let (name, resolved) = route.names();
        let names = [name, below(self.view.root, resolved).unwrap_or(name)];
        self.record_aliases(&names, progress);
        if let Some(pattern) = self.denying_rule(&route, names, progress) {
            return Ok(Decision::Granted(Target::Script(self.layout.deny_rules.fallback(&progress.path, pattern)?)));
        }
        if !matches!(route, Route::Script(_)) && self.layout.private.contains(name, resolved) {
            self.refuse_unless_allowed(name)?;
        }
        if let Some(rewritten) = self.check_htaccess_for(&route, progress)? {
            return Ok(Decision::Replaced(rewritten));
        }

        let only_reads = self.request.head.method == Method::GET || self.request.head.method == Method::HEAD;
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

    /// The deny rule or glob that matches the target, though it did not match the path. `names` are the target's name
    /// and, if that is a link, the name of the file behind it.
    fn denying_rule(&self, route: &Route, names: [&Path; 2], progress: &mut Progress) -> Option<String> {
        let TenantContext { config, log, .. } = self.context;
        let deny_rules = &self.layout.deny_rules;
        let (name, resolved) = route.names();
        let is_entry = self.layout.router.is_entry(resolved);
        // Check a folder's index by its own name. The root's index is exempt, since it answers for every missing path.
        if !is_entry && below(&progress.path.segments, name).is_some() {
            let index = UrlPath { segments: name.to_owned(), ends_in_slash: false };
            if let Some(rule) = deny_rules.denying_rule(&index, true, config, log) {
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

    /// Applies `.htaccess` to the path and, if the target has another name, to that too, as Apache does after it has
    /// found an index. Returns the rewrite that replaces the target, if there is one.
    fn check_htaccess_for(&self, route: &Route, progress: &Progress) -> Result<Option<Rewritten>, Stop> {
        let site = &self.context.config.site;
        let path = &*progress.path;
        let (name, resolved) = route.names();
        let is_script = matches!(route, Route::Script(_));
        let url = || [b"/", bytes(name)].concat();
        // The operator has chosen the entry, so no rule replaces it. If Apache could not have run it, as with a worker
        // script or one outside the root, only the path is checked.
        let is_entry = self.layout.router.is_entry(resolved);
        if is_entry && (site.mode != Mode::Classic || below(self.view.root, resolved).is_none()) {
            return self.check_htaccess(path, None, false, progress.origin, progress).map(|_| None);
        }
        // Apache runs only `.php`, so sites guard only that spelling. Kraal runs `.PHP` too, so check it as `.php`.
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
            // The root's index answers for every missing path, and a rule that rewrites it is not meant for those.
            let is_fallback = !bytes(name).contains(&b'/');
            self.check_htaccess(&found, Some(name), is_script, Origin::Server { is_final }, progress)?
                .filter(|_| !is_fallback)
        };
        Ok(rewritten.filter(|rewritten| !is_entry && rewritten.replaces(&url())))
    }

    /// `file` is the leading part of `path` that names a file, if there is one.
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
        let RequestContext { head, client, connection, .. } = self.request;
        let url = path.absolute();
        let htaccess_request = htaccess::Request {
            head,
            client,
            server_address: connection.local.ip(),
            document_root: self.view.root,
            path: &url,
            folder_bytes: chain.folder_bytes.min(url.len()),
            query: progress.query.as_deref().or(head.uri.query()).unwrap_or_default(),
            origin,
            names_a_file: file.is_some(),
            runs_script,
            budget: &self.budget,
        };
        chain.evaluate(&htaccess_request, &self.view)?.map_err(|denial| {
            denial.report(&url, &self.context.log);
            denial.status.into()
        })
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// `path` relative to `folder`. Both are normalized, so comparing bytes is enough, and is faster than
/// `Path::strip_prefix`.
fn below<'a>(folder: &Path, path: &'a Path) -> Option<&'a Path> {
    let folder = bytes(folder).strip_suffix(b"/").unwrap_or(bytes(folder));
    Some(OsStr::from_bytes(bytes(path).strip_prefix(folder)?.strip_prefix(b"/")?).as_ref())
}
