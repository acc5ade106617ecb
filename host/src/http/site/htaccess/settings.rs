//! What the sections that apply to a request say together. A later section overrides an earlier one.

use super::budget::{Budget, Exhausted};
use super::media::{Handler, Property, chooses_handler, classify, runs_scripts};
use super::request::Request;
use super::rules::Scope;
use super::syntax::keyword;
use super::template::Match;
use super::url::{self, split_origin};
use super::visit::Visit;
use crate::http::site::routing::INDEX_FILES;
use crate::http::site::static_file::version::is_asset_type;
use hyper::StatusCode;
use std::sync::Arc;

/// The budget that looking an extension up in one section costs.
const LOOK_UP_COST: usize = 64;

/// What `MultiViews` tries, in this order.
const VIEWS: [&str; 3] = [".php", ".html", ".htm"];

#[derive(Default)]
pub struct Settings {
    /// In Apache's merge order, each with the length of its folder's URL.
    pub(super) scopes: Vec<(Arc<Scope>, usize)>,
    /// The `T` and `H` flags of a rule.
    pub(super) forced_type: Option<String>,
    pub(super) forced_handler: Option<String>,
}

/// What `ErrorDocument` puts in the place of the server's page.
pub enum ErrorPage {
    Text(Vec<u8>),
    /// A path of this site, perhaps with a query.
    Local(Vec<u8>),
    Elsewhere(Vec<u8>),
}

/// The extensions of a name, in lower case. Apache looks at every one.
fn extensions(name: &[u8]) -> Vec<String> {
    let name = name.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    name.split(|byte| *byte == b'.').skip(1).map(keyword).collect()
}

impl Settings {
    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &Scope> {
        self.scopes.iter().map(|(scope, _)| &**scope)
    }

    pub(super) fn last<'a, T>(&'a self, setting: impl Fn(&'a Scope) -> Option<T>) -> Option<T> {
        self.all().rev().find_map(setting)
    }

    /// Whether the files say what a path that names nothing gets, so that Kraal's own fallback is not wanted.
    pub fn routes_itself(&self) -> bool {
        let rewriting = || self.all().filter_map(|scope| scope.rewriting.as_ref());
        rewriting().any(|rules| rules.has_routes) && rewriting().any(|rules| rules.is_on == Some(true))
            || self
                .all()
                .any(|scope| scope.fallback.is_some() || scope.error_pages.contains_key(&StatusCode::NOT_FOUND))
    }

    /// Whether a folder without an index is refused.
    pub fn refuses_folders(&self) -> bool {
        self.routes_itself() || self.has_indexes() || self.last(|scope| scope.lists_folders) == Some(false)
    }

    /// Whether there is a `DirectoryIndex`.
    pub fn has_indexes(&self) -> bool {
        self.all().any(|scope| scope.indexes.is_some())
    }

    pub fn adds_slashes(&self) -> bool {
        self.last(|scope| scope.adds_slashes).unwrap_or(true)
    }

    pub fn accepts_path_info(&self) -> bool {
        self.last(|scope| scope.accepts_path_info).unwrap_or(true)
    }

    /// The URLs that may stand for the request's path, which names a folder or nothing. The first that exists is used.
    pub fn candidates(&self, request: &Request) -> Result<Vec<Vec<u8>>, Exhausted> {
        let in_folder = |folder: &[u8], name: &[u8]| {
            // Each is looked up on disk.
            request.budget.spend(1000 + folder.len() + name.len())?;
            Ok(if name.starts_with(b"/") { name.to_vec() } else { [&url::escape(folder), name].concat() })
        };
        if request.names_a_folder() {
            let folder = &[request.path.strip_suffix(b"/").unwrap_or(request.path), b"/"].concat();
            return match self.last(|scope| scope.indexes.as_ref()) {
                Some(names) => names.iter().map(|name| in_folder(folder, name)).collect(),
                None => INDEX_FILES.iter().map(|name| in_folder(folder, name.as_bytes())).collect(),
            };
        }
        let mut urls = Vec::new();
        for view in VIEWS.iter().filter(|_| self.last(|scope| scope.has_views) == Some(true)) {
            urls.push(in_folder(request.file_path(), &[view.as_bytes(), &url::escape(request.path_info())].concat())?);
        }
        let fallback = self.scopes.iter().rev().find_map(|(scope, folder)| Some((scope.fallback.as_ref()?, *folder)));
        if let Some((name, folder_bytes)) = fallback.filter(|(name, _)| !name.eq_ignore_ascii_case(b"disabled")) {
            urls.push(in_folder(request.path.get(..folder_bytes).unwrap_or(b"/"), name)?);
        }
        Ok(urls)
    }

    pub fn has_php_engine(&self) -> bool {
        self.last(|scope| scope.has_php_engine).unwrap_or(true)
    }

    /// Whether a `.php` file runs. Where it does not, Apache would send its source.
    pub fn runs_scripts(&self) -> bool {
        let by_rule = self.forced_handler.as_ref().or(self.forced_type.as_ref().filter(|kind| chooses_handler(kind)));
        let has_handler = by_rule.map(|name| runs_scripts(name)).or(self.last(|scope| scope.media.runs_scripts));
        self.has_php_engine() && has_handler.unwrap_or(true)
    }

    fn of_extension(&self, property: Property, extension: &str) -> Option<Option<&str>> {
        self.last(|scope| scope.media.get(property, extension))
    }

    fn forced_type(&self) -> Option<&str> {
        let by_section = || self.last(|scope| scope.media.forced_type.as_deref());
        self.forced_type.as_deref().or_else(by_section).filter(|kind| *kind != "none")
    }

    /// What becomes of a file that is not called `.php`.
    ///
    /// Only its last extension can make it run, so that an upload called `a.html.jpg` never does. But an earlier one
    /// keeps a copy such as `a.html.bak` from being sent.
    pub fn handler(&self, name: &[u8], budget: &Budget) -> Result<Handler, Exhausted> {
        let extensions = extensions(name);
        budget.spend(self.scopes.len() * (1 + extensions.len()) * LOOK_UP_COST)?;
        let by_section = || self.last(|scope| scope.media.forced_handler.as_deref());
        let forced = self.forced_handler.as_deref().or_else(by_section).filter(|handler| *handler != "none");
        let by = |extension: &str| {
            let mapped = |property| self.of_extension(property, extension).flatten();
            let name = forced.or(mapped(Property::Handler)).or(self.forced_type()).or(mapped(Property::Type));
            match name.map(|name| (name, classify(name))) {
                Some((name, Handler::Send)) if self.all().any(|scope| scope.media.has_action(name)) => Handler::Refuse,
                found => found.map_or(Handler::Send, |(_, handler)| handler),
            }
        };
        let (last, earlier) = extensions.split_last().map_or(("", &[][..]), |(last, earlier)| (last, earlier));
        let is_asset = || mime_guess::from_ext(last).first_raw().is_some_and(is_asset_type);
        Ok(match by(last) {
            // Private files cover the copies of what is called `.php`.
            Handler::Send if earlier.iter().any(|part| part != "php" && by(part) != Handler::Send) && !is_asset() => {
                Handler::Refuse
            }
            handler => handler,
        })
    }

    /// A file's `Content-Type` and `Content-Encoding`, where the directives have a say in them.
    pub(super) fn representation(&self, name: &[u8]) -> (Option<String>, Option<String>) {
        let (mut media_type, mut charset, mut encoding) = (None, None, None);
        let mut is_changed = false;
        for extension in extensions(name) {
            let mapped = self.of_extension(Property::Type, &extension);
            let usual = || mime_guess::from_ext(&extension).first_raw();
            is_changed = mapped.is_some() || is_changed && usual().is_none();
            media_type = mapped.unwrap_or_else(usual).or(media_type);
            charset = self.of_extension(Property::Charset, &extension).flatten().or(charset);
            encoding = self.of_extension(Property::Encoding, &extension).flatten().or(encoding);
        }
        let media_type = match (self.forced_type(), media_type, charset) {
            (Some(forced), ..) => Some(forced.to_owned()),
            (_, Some(kind), Some(charset)) if !kind.contains("charset=") => Some(format!("{kind}; charset={charset}")),
            (_, kind, _) => is_changed.then(|| kind.unwrap_or("application/octet-stream").to_owned()),
        };
        (media_type, encoding.map(str::to_owned))
    }

    pub fn error_page(
        &self,
        status: StatusCode,
        request: &Request,
        visit: &Visit,
    ) -> Result<Option<ErrorPage>, Exhausted> {
        let Some(Some(page)) = self.last(|scope| scope.error_pages.get(&status)) else { return Ok(None) };
        let Ok(text) = page.template.expand(request, visit, &Match::default())? else { return Ok(None) };
        Ok(match text {
            _ if page.is_text => Some(ErrorPage::Text(text)),
            _ if text.starts_with(b"/") => Some(ErrorPage::Local(text)),
            // A redirect would keep the browser from asking for a password.
            _ if split_origin(&text).is_some() => {
                (status != StatusCode::UNAUTHORIZED).then_some(ErrorPage::Elsewhere(text))
            }
            _ => Some(ErrorPage::Text(text)),
        })
    }
}
