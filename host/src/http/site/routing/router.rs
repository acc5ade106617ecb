//! Routes requests over a site's real files, and keeps links from leading where they must not.

use super::route::{Route, Script};
use super::script_cache::{ScriptCache, SharedLookup};
use super::strategy::{self, Entry, Found, Lookup, Strategy};
use crate::config::{self, Mode, is_php};
use crate::filesystem::Namespace;
use crate::http::request::url_path::UrlPath;
use crate::http::site::disk::{Kind, Stop, View};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

pub struct Router {
    /// The canonical document root.
    root: PathBuf,
    strategy: Strategy,
    /// The canonical paths outside the root that links may lead to.
    link_targets: Vec<PathBuf>,
    php_in_writable: bool,
    scripts: ScriptCache,
}

impl Router {
    pub fn new(tenant: &config::Tenant, files: &Namespace) -> Result<Self> {
        let site = &tenant.site;
        let find = |path: &Path, key: &str| {
            files.find("/".as_ref(), path).with_context(|| format!("cannot find its {key}, {}", path.display()))
        };
        let (root, node) = find(&site.document_root, "document root")?;
        ensure!(node.is_dir(), "its document root, {}, is not a folder", root.display());
        let strategy = match &site.entry {
            None => Strategy::Traditional,
            Some(path) => {
                let (resolved, node) = find(path, "entry, which is relative to the document root")?;
                ensure!(node.is_file(), "its entry, {}, is not a file", resolved.display());
                let name = resolved.strip_prefix(&root);
                if site.mode != Mode::Classic || site.has_entry_script() {
                    let name = name.unwrap_or_else(|_| resolved.file_name().unwrap_or_default().as_ref()).to_owned();
                    Strategy::FrontController(Entry { name, resolved })
                } else {
                    Strategy::SinglePage(Entry { name: name.unwrap_or(&resolved).to_owned(), resolved })
                }
            }
        };
        // A target that does not exist yet may be created later, so it is kept as it was written.
        let target = |path| files.resolve(&root.join(path), true).unwrap_or_else(|_| root.join(path));
        let link_targets = tenant.web.symlink_allow_paths.iter().map(target).collect();
        Ok(Self {
            root,
            strategy,
            link_targets,
            php_in_writable: site.php_in_writable,
            scripts: ScriptCache::default(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_traditional(&self) -> bool {
        matches!(self.strategy, Strategy::Traditional)
    }

    pub fn is_entry(&self, resolved: &Path) -> bool {
        matches!(&self.strategy, Strategy::FrontController(entry) | Strategy::SinglePage(entry) if entry.resolved.as_os_str() == resolved)
    }

    /// Waits for the disk.
    pub fn script_named(&self, files: &Namespace, name: &Path) -> Option<Script> {
        let found = SiteFiles { router: self, view: &View::blocking(files, &self.root) }.look_up(name);
        if let Ok(Found::Route(Route::Script(script))) = found { Some(script) } else { None }
    }

    /// The route to the entry script, if the site has one.
    pub fn to_entry(&self, path: &UrlPath) -> Option<Route> {
        if let Strategy::FrontController(entry) = &self.strategy { Some(entry.script_for(path)) } else { None }
    }

    pub fn route(&self, view: &View, path: &UrlPath) -> Result<Option<Route>, Stop> {
        strategy::route(&self.strategy, &SiteFiles { router: self, view }, path)
    }

    /// What a name below the document root is, with no index or fallback.
    pub fn look_up(&self, view: &View, name: &Path) -> Result<Found, Stop> {
        SiteFiles { router: self, view }.look_up(name)
    }

    /// The route for a file that the site has declared a script, under the rules for one that is called `.php`.
    pub fn as_script(&self, view: &View, name: &Path, resolved: &Path, path: &UrlPath) -> Option<Route> {
        if name.iter().any(|segment| segment.as_encoded_bytes().starts_with(b"."))
            || self.may_be_an_upload(view, resolved)
        {
            return None;
        }
        let own = || Entry { name: name.to_owned(), resolved: resolved.to_owned() }.script_for(path);
        Some(self.to_entry(path).unwrap_or_else(own))
    }

    fn may_be_an_upload(&self, view: &View, resolved: &Path) -> bool {
        !self.php_in_writable && view.files.is_in_writable_part_of(&self.root, resolved)
    }
}

struct SiteFiles<'a> {
    router: &'a Router,
    view: &'a View<'a>,
}

impl Lookup for SiteFiles<'_> {
    fn look_up(&self, name: &Path) -> Result<Found, Stop> {
        let Router { root, link_targets, scripts, .. } = self.router;
        let changes = self.view.epoch.changes;
        let script = |shared: Arc<SharedLookup>| {
            let script = Script::new(shared.resolved.clone(), name);
            Found::Route(Route::Script(Script { _shared: Some(shared), ..script }))
        };
        if let Some(shared) = scripts.get(name, changes, Instant::now) {
            return Ok(script(shared));
        }
        let resolved = match self.view.find(name)? {
            Ok(found) if matches!(found.kind, Kind::File { .. }) => found.resolved,
            Ok(found) if found.kind == Kind::Folder => return Ok(Found::Folder),
            _ => return Ok(Found::Missing),
        };
        if !link_targets.iter().chain([root]).any(|allowed| resolved.starts_with(allowed)) {
            return Ok(Found::Forbidden);
        }
        let may_be_an_upload = || self.router.may_be_an_upload(self.view, &resolved);
        Ok(match (is_php(name), is_php(&resolved)) {
            (false, false) => Found::Route(Route::File { name: name.to_owned(), resolved }),
            (true, true) if !may_be_an_upload() => script(scripts.insert(name, resolved, changes, Instant::now())),
            // A link must neither show a script's source nor run what is not a script.
            _ => Found::Forbidden,
        })
    }
}
