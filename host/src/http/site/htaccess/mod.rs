//! What a site's `.htaccess` files deny, as Apache 2.4 merges them from the document root down.
//!
//! `syntax` makes a tree of a file, `rules` reads the guards from that tree, and `cache` keeps the result for each
//! folder. A tenant writes these files, so all the work on them is paid from a `Budget`.

mod access;
mod budget;
mod cache;
mod doubt;
mod environment;
#[cfg(any(test, feature = "fuzz"))]
pub mod example;
mod expression;
mod regex;
mod request;
mod rewrite;
mod rules;
mod syntax;
#[cfg(test)]
mod tests;

pub use budget::Budget;
pub use cache::Cache;
pub use request::{Origin, Request};

use super::disk::{Kind, Stop};
use crate::telemetry::{Counter, TenantLog, tenant_log, text};
use access::Judge;
use budget::Exhausted;
use doubt::{Doubt, both, matches};
use environment::Environment;
use hyper::StatusCode;
use rewrite::{Rewriting, Run};
use rules::{Paths, Rules, Scope};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl From<Exhausted> for Stop {
    fn from(_: Exhausted) -> Self {
        Self::TooCostly
    }
}

/// Answers the tests of `RewriteCond`, from the tenant's own files.
pub trait FileTests {
    fn kind_of(&self, path: &Path) -> Result<Option<Kind>, Stop>;

    fn is_link(&self, path: &Path) -> Result<bool, Stop>;
}

pub struct Denial {
    pub status: StatusCode,
    /// What could not be evaluated, if that has decided it.
    doubt: Option<Arc<Doubt>>,
}

impl Denial {
    fn forbidden(doubt: Option<Arc<Doubt>>) -> Self {
        Self { status: StatusCode::FORBIDDEN, doubt }
    }

    pub fn report(&self, path: &[u8], log: &TenantLog) {
        log.account.count(Counter::PathDenied);
        tenant_log!(log, DEBUG, path = text(path), "request denied by .htaccess");
        if let Some(doubt) = self.doubt.as_ref().filter(|doubt| !doubt.is_logged.swap(true, Relaxed)) {
            let Doubt { file, line, reason, .. } = &**doubt;
            let file = file.to_string_lossy();
            let event = "htaccess_not_evaluated";
            tenant_log!(
                log,
                WARN,
                event,
                file = &*file,
                line,
                "{file}, line {line}: {reason}; what it guards is denied"
            );
        }
    }
}

/// What the rules have made of a request's URL.
pub struct Rewritten {
    /// Decoded, and with its leading slash.
    pub path: Vec<u8>,
    pub query: String,
    /// Whether the rules are not to be run on it again.
    pub is_final: bool,
}

/// The files that lie on the way to a path.
#[derive(Default)]
pub struct Chain {
    /// From the root down, each with the length of its folder's URL, which counts a slash at either end.
    files: Vec<(usize, Arc<Rules>)>,
    /// The length of the URL of the deepest folder on the way, counted likewise.
    pub folder_bytes: usize,
}

/// A section that applies to a request, or with a doubt one that may.
struct Applied<'a> {
    scope: &'a Scope,
    folder_bytes: usize,
    doubt: Option<Arc<Doubt>>,
}

impl Chain {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn judge(&self, request: &Request, files: &dyn FileTests) -> Result<Result<Option<Rewritten>, Denial>, Stop> {
        if let Some(fault) = self.files.iter().find_map(|(_, rules)| rules.fault.clone()) {
            return Ok(Err(Denial::forbidden(Some(fault))));
        }
        let sections = self.sections_for(request)?;
        let mut environment = Environment::default();
        for section in &sections {
            for variable in &section.scope.variables {
                variable.apply(request, section.doubt.as_ref(), &mut environment)?;
            }
        }
        if let Some(denial) = check_access(&sections, request, &environment)? {
            return Ok(Err(denial));
        }
        let rewritten = match request.origin {
            Origin::Server { is_final: true } => Ok(None),
            _ => rewrite(&sections, request, &mut environment, files)?,
        };
        if let Some(denial) = check_refusals(&sections, request)? {
            return Ok(rewritten.and(Err(denial)));
        }
        Ok(match check_php(&sections).filter(|_| request.runs_script) {
            Some(denial) => rewritten.and(Err(denial)),
            None => rewritten,
        })
    }

    /// In the order in which Apache merges them: all the folders, and then all their sections.
    fn sections_for(&self, request: &Request) -> Result<Vec<Applied<'_>>, Exhausted> {
        request.budget.spend(self.files.iter().map(|(_, rules)| 1 + rules.sections.len()).sum())?;
        let mut applied = Vec::new();
        for (folder_bytes, rules) in &self.files {
            applied.push(Applied { scope: &rules.folder, folder_bytes: *folder_bytes, doubt: None });
        }
        for (folder_bytes, rules) in &self.files {
            for scope in &rules.sections {
                let mut selects = Ok(true);
                for selector in &scope.selectors {
                    selects = both(selects, selector.selects(request)?);
                }
                if !matches!(selects, Ok(false)) {
                    applied.push(Applied { scope, folder_bytes: *folder_bytes, doubt: selects.err() });
                }
            }
        }
        applied[self.files.len()..].sort_by_cached_key(|section| section.scope.merge_order());
        Ok(applied)
    }
}

impl Rewritten {
    /// Whether it leads elsewhere than to the file with this path.
    pub fn replaces(&self, file: &[u8]) -> bool {
        !self.path.strip_prefix(file).is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
    }
}

/// A section that may apply can deny, but cannot grant what the others deny.
fn check_access(
    sections: &[Applied],
    request: &Request,
    environment: &Environment,
) -> Result<Option<Denial>, Exhausted> {
    if let Some(doubt) = sections.iter().find_map(|section| section.scope.unknown_guard.clone()) {
        return Ok(Some(Denial::forbidden(Some(doubt))));
    }
    let mut judge = Judge::new(request, environment);
    if !judge.context(sections.iter().filter(|section| section.doubt.is_none()).map(|section| &section.scope.access))? {
        let may_grant = |section: &Applied| section.doubt.clone().filter(|_| section.scope.access.has_rules());
        return Ok(Some(Denial::forbidden(judge.doubt.or_else(|| sections.iter().find_map(may_grant)))));
    }
    for section in sections.iter().filter(|section| section.doubt.is_some()) {
        if !judge.context([&section.scope.access].into_iter())? {
            return Ok(Some(Denial::forbidden(section.doubt.clone())));
        }
    }
    Ok(None)
}

/// Only the deepest folder with rewriting has its rules run, and those that it inherits. The rules in a section
/// are run as well, but only to see whether they refuse.
fn rewrite(
    sections: &[Applied],
    request: &Request,
    environment: &mut Environment,
    files: &dyn FileTests,
) -> Result<Result<Option<Rewritten>, Denial>, Stop> {
    let folder_of = |section: &Applied| [&request.path[..section.folder_bytes - 1], b"/"].concat();
    let mut is_on = false;
    let mut sets: Vec<&Rewriting> = Vec::new();
    let mut options = None;
    let mut deepest = None;
    for section in sections {
        let Some(own) = &section.scope.rewriting else { continue };
        if !section.scope.selectors.is_empty() {
            let folder = folder_of(section);
            if own.is_on.unwrap_or(is_on)
                && let Err(denial) = Run::new(request, environment, files, &folder, None).apply(&[own])?
            {
                return Ok(Err(Denial { doubt: denial.doubt.or(section.doubt.clone()), ..denial }));
            }
            continue;
        }
        is_on = own.is_on.unwrap_or(is_on);
        // A folder with no options of its own has those of the folder above.
        let inherited = options;
        options = Some(own).filter(|own| own.options.is_some()).or(inherited);
        let has = |name| options.is_some_and(|set: &Rewriting| set.has_option(name));
        let is_handed_down = |name| inherited.is_some_and(|set| set.has_option(name)) && !has("ignoreinherit");
        if has("inherit") || is_handed_down("inheritdown") {
            sets.insert(0, own);
        } else if has("inheritbefore") || is_handed_down("inheritdownbefore") {
            sets.push(own);
        } else {
            sets = vec![own];
        }
        deepest = Some((section, own));
    }
    let Some((section, own)) = deepest.filter(|_| is_on) else { return Ok(Ok(None)) };
    Run::new(request, environment, files, &folder_of(section), own.base.as_deref()).apply(&sets)
}

fn check_refusals(sections: &[Applied], request: &Request) -> Result<Option<Denial>, Exhausted> {
    for section in sections.iter().rev() {
        for refusal in &section.scope.refusals {
            let applies = match &refusal.paths {
                Paths::Matching(pattern) => matches(pattern, request.path, request.budget)?,
                Paths::Below(start) => {
                    request.budget.spend(1 + start.len() / 16)?;
                    let is_whole = |rest: &[u8]| rest.is_empty() || rest.starts_with(b"/") || start.ends_with(b"/");
                    Ok(request.path.strip_prefix(&start[..]).is_some_and(is_whole))
                }
            };
            if !matches!(applies, Ok(false)) {
                return Ok(Some(Denial { status: refusal.status, doubt: applies.err().or(section.doubt.clone()) }));
            }
        }
    }
    Ok(None)
}

/// Where PHP is switched off, Apache would send the script's source. Here the script is denied instead.
fn check_php(sections: &[Applied]) -> Option<Denial> {
    let settings: [fn(&Scope) -> Option<bool>; 2] = [|scope| scope.has_php_engine, |scope| scope.has_php_handler];
    for setting in settings {
        let decides =
            |section: &&Applied| setting(section.scope).is_some_and(|is_on| !is_on || section.doubt.is_none());
        if let Some(last) = sections.iter().rfind(decides).filter(|last| setting(last.scope) == Some(false)) {
            return Some(Denial::forbidden(last.doubt.clone()));
        }
    }
    None
}
