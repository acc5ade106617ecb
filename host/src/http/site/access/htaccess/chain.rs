//! Evaluates the files on the way to a path, in the order in which Apache merges and applies them.

use super::access::AccessCheck;
use super::budget::Exhausted;
use super::environment::Environment;
use super::file_tests::FileTests;
use super::outcome::{Denial, Outcome};
use super::request::{Origin, Request};
use super::rewrite::{Rewriting, Run};
use super::rules::{Paths, Rules, Scope};
use super::unknown::{Unknown, both, matches};
use crate::http::site::disk::Stop;
use std::sync::Arc;

/// The `.htaccess` files of the folders on a path.
#[derive(Default)]
pub struct Chain {
    /// The files from the root down, each with the length of its folder's URL, including the slashes at both ends.
    pub(super) files: Vec<(usize, Arc<Rules>)>,
    /// The length of the URL of the deepest folder on the way, counted likewise.
    pub folder_bytes: usize,
}

/// A section that applies to a request. If `unknown` is set, it may or may not apply.
struct Applied<'a> {
    scope: &'a Scope,
    folder_bytes: usize,
    unknown: Option<Arc<Unknown>>,
}

impl Chain {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn evaluate(&self, request: &Request, files: &dyn FileTests) -> Result<Outcome, Stop> {
        if let Some(error) = self.files.iter().find_map(|(_, rules)| rules.error.clone()) {
            return Ok(Err(Denial::forbidden(Some(error))));
        }
        let sections = self.sections_for(request)?;
        let mut environment = Environment::default();
        for section in &sections {
            for variable in &section.scope.variables {
                variable.apply(request, section.unknown.as_ref(), &mut environment)?;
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

    /// The sections that apply, in Apache's merge order: every folder's top level first, and then the sections within
    /// them.
    fn sections_for(&self, request: &Request) -> Result<Vec<Applied<'_>>, Exhausted> {
        request.budget.spend(self.files.iter().map(|(_, rules)| 1 + rules.sections.len()).sum())?;
        let mut applied = Vec::new();
        for (folder_bytes, rules) in &self.files {
            applied.push(Applied { scope: &rules.folder, folder_bytes: *folder_bytes, unknown: None });
        }
        for (folder_bytes, rules) in &self.files {
            for scope in &rules.sections {
                let mut selects = Ok(true);
                for selector in &scope.selectors {
                    selects = both(selects, selector.selects(request)?);
                }
                if !matches!(selects, Ok(false)) {
                    applied.push(Applied { scope, folder_bytes: *folder_bytes, unknown: selects.err() });
                }
            }
        }
        applied[self.files.len()..].sort_by_cached_key(|section| section.scope.merge_order());
        Ok(applied)
    }
}

/// A section that only may apply can deny a request, but cannot grant one that the others deny.
fn check_access(
    sections: &[Applied],
    request: &Request,
    environment: &Environment,
) -> Result<Option<Denial>, Exhausted> {
    if let Some(unknown) = sections.iter().find_map(|section| section.scope.unknown_guard.clone()) {
        return Ok(Some(Denial::forbidden(Some(unknown))));
    }
    let mut check = AccessCheck::new(request, environment);
    if !check
        .grants(sections.iter().filter(|section| section.unknown.is_none()).map(|section| &section.scope.access))?
    {
        let may_grant = |section: &Applied| section.unknown.clone().filter(|_| section.scope.access.has_rules());
        return Ok(Some(Denial::forbidden(check.unknown.or_else(|| sections.iter().find_map(may_grant)))));
    }
    for section in sections.iter().filter(|section| section.unknown.is_some()) {
        if !check.grants([&section.scope.access].into_iter())? {
            return Ok(Some(Denial::forbidden(section.unknown.clone())));
        }
    }
    Ok(None)
}

/// As in Apache, only the deepest folder with rewrite directives has its rules run, with those that it inherits. Rules
/// inside a section such as `<Files>` are run too, but only to see whether they refuse the request.
fn rewrite(
    sections: &[Applied],
    request: &Request,
    environment: &mut Environment,
    files: &dyn FileTests,
) -> Result<Outcome, Stop> {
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
                return Ok(Err(Denial { unknown: denial.unknown.or(section.unknown.clone()), ..denial }));
            }
            continue;
        }
        is_on = own.is_on.unwrap_or(is_on);
        // A folder with no options of its own has those of the folder above.
        let inherited = options;
        options = Some(own).filter(|own| own.options.is_some()).or(inherited);
        let has = |name| options.is_some_and(|set: &Rewriting| set.has_option(name));
        let is_passed_down = |name| inherited.is_some_and(|set| set.has_option(name)) && !has("ignoreinherit");
        if has("inherit") || is_passed_down("inheritdown") {
            sets.insert(0, own);
        } else if has("inheritbefore") || is_passed_down("inheritdownbefore") {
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
                return Ok(Some(Denial { status: refusal.status, unknown: applies.err().or(section.unknown.clone()) }));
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
            |section: &&Applied| setting(section.scope).is_some_and(|is_on| !is_on || section.unknown.is_none());
        if let Some(last) = sections.iter().rfind(decides).filter(|last| setting(last.scope) == Some(false)) {
            return Some(Denial::forbidden(last.unknown.clone()));
        }
    }
    None
}
