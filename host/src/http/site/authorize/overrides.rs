//! Lets a site's `.htaccess` files override what routing has found, as far as the manifest leaves them room.
//!
//! They can only answer a request themselves, or name another path. That path is then resolved like a client's, so no
//! file gets past the operator's rules by way of them.

use super::resolver::{Progress, Resolver, Target, below, bytes};
use crate::config::Mode;
use crate::http::request::url_path::UrlPath;
use crate::http::site::disk::Stop;
use crate::http::site::htaccess::{
    Answer, Chain, Effects, ErrorPage, Handler, Maker, Origin, Outcome, Request, TenantFiles, Visit, url,
};
use crate::http::site::routing::{Found, Route};
use crate::tenant::OVERLOADED;
use hyper::StatusCode;
use std::path::Path;
use std::sync::Arc;

/// Effects up to this size are as much a part of any request as its headers, and are not charged for.
const FREE_EFFECT_BYTES: usize = 16 << 10;

/// What is to be done with a path.
pub(super) enum Step {
    /// Serve what routing has found. `None` is a 404.
    Serve(Option<Route>),
    /// Continue with another path.
    Move(UrlPath, Origin),
    End(Target),
}

/// A path that can stand for another, and its own query if it has one.
type Candidate = (UrlPath, Option<Vec<u8>>);

/// The state of a request that has met a `.htaccess` file.
#[derive(Default)]
pub(super) struct Overrides {
    pub visit: Visit,
    /// The subject of the latest pass.
    subject: Subject,
}

#[derive(Default)]
struct Subject {
    url: Vec<u8>,
    folder_bytes: usize,
    names_a_file: bool,
}

impl Resolver<'_> {
    fn request_for<'r>(
        &'r self,
        subject: &'r Subject,
        query: Option<&'r [u8]>,
        origin: Origin,
        files: &'r TenantFiles,
    ) -> Request<'r> {
        Request {
            context: self.request,
            document_root: self.view.root,
            path: &subject.url,
            folder_bytes: subject.folder_bytes,
            query,
            substituted: None,
            origin,
            names_a_file: subject.names_a_file,
            response: None,
            files,
            observed: &self.observed,
            budget: &self.budget,
        }
    }

    fn files(&self) -> TenantFiles<'_> {
        TenantFiles { view: &self.view, cache: self.htaccess, passwords: self.passwords }
    }

    /// Calls `work` with the request as the latest pass has seen it.
    fn in_latest_pass<T>(&self, progress: &mut Progress, work: impl FnOnce(&Request, &mut Visit) -> T) -> T {
        let Overrides { visit, subject } = &mut **progress.overrides.get_or_insert_default();
        work(&self.request_for(subject, progress.query.as_deref(), progress.origin, &self.files()), visit)
    }

    /// `file` is the leading part of `path` that names a file, if there is one.
    fn chain(&self, path: &UrlPath, file: Option<&Path>) -> Result<Chain, Stop> {
        self.htaccess.chain(
            self.context,
            &self.view,
            bytes(file.unwrap_or(&path.segments)),
            file.is_some(),
            &self.budget,
        )
    }

    fn pass(
        &self,
        chain: &Chain,
        url: Vec<u8>,
        names_a_file: bool,
        origin: Origin,
        progress: &mut Progress,
    ) -> Result<Outcome, Stop> {
        let Overrides { visit, subject } = &mut **progress.overrides.get_or_insert_default();
        *subject = Subject { folder_bytes: chain.folder_bytes.min(url.len()), url, names_a_file };
        chain.pass(&self.request_for(subject, progress.query.as_deref(), origin, &self.files()), visit)
    }

    /// Makes a pass for a file that the path has led to without naming it.
    fn pass_for(&self, name: &Path, origin: Origin, progress: &mut Progress) -> Result<Outcome, Stop> {
        let path = UrlPath { segments: name.to_owned(), ends_in_slash: false };
        self.pass(&self.chain(&path, Some(name))?, path.absolute(), true, origin, progress)
    }

    /// Decides what is to be done with the current path, for which routing has found `route`.
    pub(super) fn apply_htaccess(&self, route: Option<Route>, progress: &mut Progress) -> Result<Step, Stop> {
        let router = &self.layout.router;
        let names = route.as_ref().map(Route::names);
        let is_entry = names.is_some_and(|(_, resolved)| router.is_entry(resolved));
        // Apache could not have run a worker script, or one outside the root, so no directive is about those.
        let is_classic = self.context.config.site.mode == Mode::Classic;
        let in_root =
            names.filter(|(_, resolved)| !is_entry || is_classic && below(self.view.root, resolved).is_some());
        let name = in_root.map(|(name, _)| name);
        let segments = &progress.path.segments;
        let named = name.filter(|name| bytes(segments) == bytes(name) || below(name, segments).is_some());

        let chain = self.chain(&progress.path, named)?;
        if chain.is_empty() && progress.overrides.is_none() {
            // An index is in a folder on the way, but an entry can be anywhere.
            match name.filter(|_| is_entry && named.is_none()) {
                Some(entry) if !self.chain(&progress.path, Some(entry))?.is_empty() => {}
                _ => return Ok(Step::Serve(route)),
            }
        }
        let is_script = matches!(route, Some(Route::Script(_)));
        let script = named.filter(|_| is_script);
        let as_lower_case = match script.map(|name| self.pass_as_lower_case(name, progress)).transpose()? {
            Some(Outcome::Answered(answer)) => return self.answer(answer, progress),
            outcome => outcome.filter(|outcome| matches!(outcome, Outcome::Passed { path: Some(_), .. })),
        };
        let outcome = self.pass(&chain, progress.path.absolute(), named.is_some(), progress.origin, progress)?;
        let is_left_alone = matches!(outcome, Outcome::Passed { path: None, .. });
        let (rewritten, query) = match as_lower_case.filter(|_| is_left_alone).unwrap_or(outcome) {
            Outcome::Passed { path, query } => (path, query),
            Outcome::Answered(answer) => return self.answer(answer, progress),
        };
        // The operator's choice of a script stands. So does the entry, once a rule has led to any script.
        let has_arrived = is_entry && progress.origin != Origin::Client && progress.path.first_script().is_some();
        let is_chosen = is_script && (progress.is_by_manifest || has_arrived);
        if !is_chosen {
            progress.query = query.or(progress.query.take());
        }
        let is_folder = self.in_latest_pass(progress, |request, _| request.names_a_folder()) && router.is_traditional();
        if is_folder
            && !progress.path.ends_in_slash
            && let Some(step) = self.add_slash(rewritten.is_some(), progress)?
        {
            return Ok(step);
        }
        if let Some(path) = rewritten.filter(|_| !is_chosen) {
            return self.redirect_internally(&path, None, progress);
        }
        let (is_named, is_in_root) = (named.is_some(), name.is_some());
        match route {
            Some(route) if is_named => self.serve(route, progress),
            _ if !is_entry && let Some(step) = self.find_stand_in(route.as_ref(), is_folder, progress)? => Ok(step),
            Some(index) if !is_entry && index.is_index_in(&progress.path) && self.has_usual_indexes(progress) => {
                self.serve_unnamed(index, Origin::Index, progress)
            }
            // A script that the site has not named for its errors might answer with what has been denied.
            _ if progress.has_failed() => Ok(Step::Serve(None)),
            Some(entry) if is_entry && is_in_root => self.serve_unnamed(entry, Origin::Routing, progress),
            Some(entry) if is_entry => Ok(Step::Serve(Some(entry))),
            fallback => self.fall_back(fallback, is_folder, progress),
        }
    }

    /// For a path that leads to no file of its own. `route` is where Kraal would send it without any directives.
    fn fall_back(&self, route: Option<Route>, is_folder: bool, progress: &mut Progress) -> Result<Step, Stop> {
        let (refuses, routes) =
            self.in_latest_pass(progress, |_, it| (it.settings.refuses_folders(), it.settings.routes_itself()));
        match route.filter(|route| !routes && !progress.is_rewritten && !route.is_index_in(&progress.path)) {
            _ if is_folder && refuses => self.answer(StatusCode::FORBIDDEN.into(), progress),
            Some(fallback) => self.serve_unnamed(fallback, Origin::Routing, progress),
            None => self.respond(StatusCode::NOT_FOUND.into(), progress),
        }
    }

    fn has_usual_indexes(&self, progress: &mut Progress) -> bool {
        self.in_latest_pass(progress, |_, visit| !visit.settings.has_indexes())
    }

    /// Apache runs only `.php`, so sites guard only that spelling. Kraal runs `.PHP` too, so it is checked as both.
    fn pass_as_lower_case(&self, name: &Path, progress: &mut Progress) -> Result<Outcome, Stop> {
        if bytes(name).ends_with(b".php") {
            return Ok(Outcome::UNCHANGED);
        }
        let was_final = self.in_latest_pass(progress, |_, visit| visit.is_final);
        let outcome = self.pass_for(&name.with_extension("php"), progress.origin, progress)?;
        let runs = self.in_latest_pass(progress, |_, visit| {
            // `END` must not keep the rules from the real spelling.
            visit.is_final = was_final;
            visit.settings.runs_scripts()
        });
        Ok(match outcome {
            Outcome::Passed { .. } if !runs => Outcome::Answered(StatusCode::FORBIDDEN.into()),
            // A rule that corrects the spelling leads back to this script.
            Outcome::Passed { path: Some(path), .. } if path.strip_prefix(b"/") == Some(bytes(name)) => {
                Outcome::UNCHANGED
            }
            outcome => outcome,
        })
    }

    /// For a folder without its slash. As in Apache, the redirect wins over a rewrite.
    fn add_slash(&self, is_rewritten: bool, progress: &mut Progress) -> Result<Option<Step>, Stop> {
        let (adds, routes) =
            self.in_latest_pass(progress, |_, it| (it.settings.adds_slashes(), it.settings.routes_itself()));
        let may_redirect = adds && self.only_reads() && !progress.is_by_manifest && !progress.has_failed();
        if may_redirect && (routes || self.context.config.site.adds_slashes && self.find_candidate(progress)?.is_some())
        {
            let to = self.in_latest_pass(progress, |request, _| {
                url::with_query(&[&request.site_url()[..], &url::escape(request.path), b"/"].concat(), &request.query())
            });
            return self.respond(Answer::redirect(StatusCode::MOVED_PERMANENTLY, &to), progress).map(Some);
        }
        let with_slash = UrlPath { segments: progress.path.segments.clone(), ends_in_slash: true };
        Ok((!is_rewritten).then_some(Step::Move(with_slash, progress.origin)))
    }

    /// The first index, view or fallback resource that exists for the current path.
    fn find_candidate(&self, progress: &mut Progress) -> Result<Option<Candidate>, Stop> {
        for candidate in self.in_latest_pass(progress, |request, visit| visit.settings.candidates(request))? {
            let (path, query) = url::split_once(&candidate, b'?');
            let Some(path) = url::resolve(path).and_then(|path| UrlPath::from_decoded(&path).ok()) else { continue };
            let name = path.first_script().unwrap_or(&path.segments);
            if matches!(self.layout.router.look_up(&self.view, name)?, Found::Route(_) | Found::Forbidden) {
                return Ok(Some((path, query.map(Vec::from))));
            }
        }
        Ok(None)
    }

    /// Finds what the directives put in the place of a path that routing does not take for a file's.
    fn find_stand_in(
        &self,
        route: Option<&Route>,
        is_folder: bool,
        progress: &mut Progress,
    ) -> Result<Option<Step>, Stop> {
        let router = &self.layout.router;
        let (file, handler) = self.in_latest_pass(progress, |request, visit| {
            let has_path_info = !request.path_info().is_empty();
            (
                request.file_path().to_vec(),
                has_path_info.then(|| visit.settings.handler(request.file_name(), request.budget)),
            )
        });
        if handler.transpose()? == Some(Handler::Php)
            && let file = UrlPath::from_decoded(&file)?
            && !file.has_hidden_name()
            && let Found::Route(file) = router.look_up(&self.view, &file.segments)?
        {
            return self.serve(file, progress).map(Some);
        }
        if progress.origin == Origin::Index || !router.is_traditional() || is_folder && self.has_usual_indexes(progress)
        {
            return Ok(None);
        }
        Ok(match self.find_candidate(progress)? {
            // The root's own index is exempt from the deny rules, however the path comes to it.
            Some((path, None)) if let Some(route) = route.filter(|route| route.names().0 == path.segments) => {
                Some(self.serve_unnamed(route.clone(), Origin::Index, progress)?)
            }
            Some((path, query)) => {
                progress.query = query.or(progress.query.take());
                Some(Step::Move(path, Origin::Index))
            }
            None => None,
        })
    }

    /// Serves an index, the entry or Kraal's fallback, under the directives for its own name. Only an index can be
    /// rewritten: a rule for the others is not meant for all the paths that lead to them.
    fn serve_unnamed(&self, route: Route, origin: Origin, progress: &mut Progress) -> Result<Step, Stop> {
        match self.pass_for(route.names().0, origin, progress)? {
            Outcome::Answered(answer) if origin == Origin::Index || !answer.status.is_redirection() => {
                self.answer(answer, progress)
            }
            Outcome::Passed { path, query } if origin == Origin::Index => {
                progress.query = query.or(progress.query.take());
                match path {
                    Some(path) => self.redirect_internally(&path, None, progress),
                    None => self.serve(route, progress),
                }
            }
            _ => self.serve(route, progress),
        }
    }

    /// Gives a file to its handler.
    fn serve(&self, route: Route, progress: &mut Progress) -> Result<Step, Stop> {
        let (name, resolved) = route.names();
        let (handler, refuses_path_info) = self.in_latest_pass(progress, |request, Visit { settings, .. }| {
            let handler = match (&route, settings.handler(bytes(name), request.budget)?) {
                (Route::Script(_), _) if settings.runs_scripts() => Handler::Send,
                (Route::Script(_), _) => Handler::Refuse,
                (_, Handler::Php) if !settings.has_php_engine() => Handler::Refuse,
                // A link must neither show a program's source nor run what is not one.
                (_, handler) if handler != settings.handler(bytes(resolved), request.budget)? => Handler::Refuse,
                (_, handler) => handler,
            };
            Ok::<_, Stop>((handler, !settings.accepts_path_info() && !request.path_info().is_empty()))
        })?;
        match handler {
            _ if refuses_path_info => self.respond(StatusCode::NOT_FOUND.into(), progress),
            Handler::Send => Ok(Step::Serve(Some(route))),
            Handler::Refuse => self.answer(StatusCode::FORBIDDEN.into(), progress),
            Handler::Php if self.layout.private.holds_data(name, resolved) => Ok(Step::Serve(None)),
            Handler::Php => Ok(Step::Serve(self.layout.router.as_script(&self.view, name, resolved, &progress.path))),
        }
    }

    /// `path` is percent-encoded. With an `error`, it is that of an error document.
    fn redirect_internally(
        &self,
        path: &[u8],
        error: Option<StatusCode>,
        progress: &mut Progress,
    ) -> Result<Step, Stop> {
        self.in_latest_pass(progress, |request, visit| visit.redirect(request, error))?;
        progress.is_rewritten = true;
        let path = UrlPath::from_decoded(&url::resolve(path).ok_or(StatusCode::BAD_REQUEST)?)?;
        Ok(Step::Move(path, Origin::Redirect))
    }

    /// Sends an answer that a directive has given. It is reported once the attempt has ended.
    fn answer(&self, answer: Answer, progress: &mut Progress) -> Result<Step, Stop> {
        progress.denial.get_or_insert_with(|| (answer.clone(), progress.path.absolute()));
        self.respond(answer, progress)
    }

    /// Ends with a status, or with the error document for it. The operator's page wins over the site's.
    fn respond(&self, mut answer: Answer, progress: &mut Progress) -> Result<Step, Stop> {
        let status = answer.status;
        if progress.has_failed() {
            return Err(status.into());
        }
        let has_page = status.as_u16() >= 400 && self.context.config.site.error_pages.get(status.as_u16()).is_none();
        let page = self.in_latest_pass(progress, |request, visit| {
            let page = has_page.then(|| visit.settings.error_page(status, request, visit)).transpose()?.flatten();
            if let Some(ErrorPage::Elsewhere(to)) = &page {
                answer = Answer::redirect(StatusCode::FOUND, to);
            }
            if let Some((name, value)) = answer.header.take() {
                visit.add_header(name, value, request.budget)?;
            }
            Ok::<_, Stop>(page)
        })?;
        Ok(match page {
            Some(ErrorPage::Local(url)) => {
                let (path, query) = url::split_once(&url, b'?');
                let step = self.redirect_internally(path, Some(status), progress)?;
                progress.query = Some(url::escape_blanks(query.unwrap_or_default()));
                step
            }
            Some(ErrorPage::Text(text)) => Step::End(Target::Status(status, Some(text))),
            _ => Step::End(Target::Status(answer.status, None)),
        })
    }

    /// What the directives do to the request for `target`, and to its response.
    pub(super) fn effects(
        &self,
        target: &Target,
        overrides: Overrides,
        progress: &Progress,
    ) -> Result<Option<Arc<Effects>>, Stop> {
        let Overrides { visit, subject } = overrides;
        let files = self.files();
        let request = self.request_for(&subject, progress.query.as_deref(), progress.origin, &files);
        let Some(mut effects) = Effects::new(visit, &request, target.maker())? else { return Ok(None) };
        let bytes = effects.bytes();
        if bytes > FREE_EFFECT_BYTES {
            let charge =
                self.context.quotas.buffers.take_for(bytes as u64, &self.context.log, "for .htaccess settings");
            effects.charge = Some(charge.ok_or(OVERLOADED)?);
        }
        Ok(Some(Arc::new(effects)))
    }
}

impl Target {
    pub fn maker(&self) -> Maker {
        match self {
            Self::File(_) => Maker::File,
            Self::Script(_) => Maker::Script,
            Self::Folder | Self::Status(..) => Maker::Server,
        }
    }
}
