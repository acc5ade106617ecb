//! Makes one pass over the files on the way to a path, in the order in which Apache merges and applies them.

use super::access::{AccessCheck, Identity};
use super::authentication::{authenticate, challenge, groups_of};
use super::headers;
use super::outcome::{Answer, Outcome};
use super::request::{Origin, Request};
use super::rewrite::{Rewriting, Run};
use super::rules::{Rules, Scope};
use super::settings::Settings;
use super::unknown::{Unknown, both};
use super::visit::Visit;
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
    scope: &'a Arc<Scope>,
    folder_bytes: usize,
    unknown: Option<Arc<Unknown>>,
}

impl Chain {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// It leaves the settings that apply to the request in `visit`.
    pub fn pass(&self, request: &Request, visit: &mut Visit) -> Result<Outcome, Stop> {
        // A subrequest can add variables, but not change those of the request.
        let earlier = request.is_subrequest().then(|| visit.environment.clone());
        let outcome = self.run(request, visit)?;
        visit.environment.restore(earlier.unwrap_or_default(), request.budget)?;
        Ok(outcome)
    }

    fn run(&self, request: &Request, visit: &mut Visit) -> Result<Outcome, Stop> {
        visit.settings = Settings::default();
        if let Some(error) = self.files.iter().find_map(|(_, rules)| rules.error.clone()) {
            return Ok(Outcome::Answered(Answer::forbidden(Some(error))));
        }
        let sections = self.sections_for(request, visit)?;
        let certain = || sections.iter().filter(|section| section.unknown.is_none());
        visit.settings.scopes = certain().map(|section| (section.scope.clone(), section.folder_bytes)).collect();
        for section in sections.iter().filter(|_| request.origin != Origin::Index) {
            for variable in &section.scope.variables {
                variable.apply(request, section.unknown.as_ref(), visit)?;
            }
        }
        if let Some(answer) = check_access(&sections, request, visit)? {
            return Ok(Outcome::Answered(answer));
        }
        let is_over = visit.is_final && !request.is_subrequest();
        let outcome = if is_over { Outcome::UNCHANGED } else { rewrite(&sections, request, visit)? };
        let Outcome::Passed { query, .. } = &outcome else { return Ok(outcome) };
        // These come after mod_rewrite, and see its query but not its path.
        let request = &Request { query: query.as_deref().or(request.query), ..*request };
        if let Some(answer) = redirect(&sections, request, visit)? {
            return Ok(Outcome::Answered(answer));
        }
        for section in certain() {
            set_for_script(section.scope, request, visit)?;
        }
        Ok(outcome)
    }

    /// The sections that apply, in Apache's merge order: every folder's top level first, and then the sections within
    /// them.
    fn sections_for(&self, request: &Request, visit: &Visit) -> Result<Vec<Applied<'_>>, Stop> {
        request.budget.spend(self.files.iter().map(|(_, rules)| 1 + rules.sections.len()).sum())?;
        let mut applied = Vec::new();
        for (folder_bytes, rules) in &self.files {
            applied.push(Applied { scope: &rules.folder, folder_bytes: *folder_bytes, unknown: None });
        }
        for (folder_bytes, rules) in &self.files {
            for scope in &rules.sections {
                let mut selects = Ok(true);
                for selector in &scope.selectors {
                    selects = both(selects, selector.selects(request, visit)?);
                }
                if !matches!(selects, Ok(false)) {
                    applied.push(Applied { scope, folder_bytes: *folder_bytes, unknown: selects.err() });
                }
            }
        }
        // Each setting is looked for in every section that applies.
        request.budget.spend(64 * applied.len())?;
        applied[self.files.len()..].sort_by_cached_key(|section| section.scope.merge_order());
        Ok(applied)
    }
}

fn check_access(sections: &[Applied], request: &Request, visit: &mut Visit) -> Result<Option<Answer>, Stop> {
    let unknown_guard = |section: &Applied| {
        section.scope.unknown_guard.clone().or(section.unknown.clone().filter(|_| section.scope.must_be_known()))
    };
    if let Some(unknown) = sections.iter().find_map(unknown_guard) {
        return Ok(Some(Answer::forbidden(Some(unknown))));
    }
    let Some(denial) = deny(sections, request, visit, &Identity::Anonymous)? else { return Ok(None) };
    let Some(asker) = denial.asker else { return Ok(Some(Answer::forbidden(denial.unknown))) };
    if let Some(denial) = deny(sections, request, visit, &Identity::Anyone)? {
        return Ok(Some(Answer::forbidden(denial.unknown)));
    }
    let name = match authenticate(request, visit, asker)? {
        Ok(Some(name)) => name,
        Ok(None) => return Ok(Some(challenge(&visit.settings))),
        Err(unknown) => return Ok(Some(Answer::forbidden(Some(unknown)))),
    };
    let groups = groups_of(&name, request, &visit.settings)?;
    visit.user = Some(name.clone());
    Ok(deny(sections, request, visit, &Identity::User { name, groups })?.map(|denial| match denial.unknown {
        Some(unknown) => Answer::forbidden(Some(unknown)),
        None => challenge(&visit.settings),
    }))
}

struct Denial {
    /// The condition that could not be evaluated, if that may have caused it.
    unknown: Option<Arc<Unknown>>,
    /// A requirement that asks for a user.
    asker: Option<Arc<Unknown>>,
}

/// A section that only may apply can deny a request, but cannot grant one that the others deny.
fn deny(sections: &[Applied], request: &Request, visit: &Visit, identity: &Identity) -> Result<Option<Denial>, Stop> {
    let mut check = AccessCheck::new(request, visit, identity);
    if !check
        .grants(sections.iter().filter(|section| section.unknown.is_none()).map(|section| &section.scope.access))?
    {
        let may_grant = |section: &Applied| section.unknown.clone().filter(|_| section.scope.access.has_rules());
        let unknown = check.unknown.or_else(|| sections.iter().find_map(may_grant));
        return Ok(Some(Denial { unknown, asker: check.asker }));
    }
    for section in sections.iter().filter(|section| section.unknown.is_some()) {
        if !check.grants([&section.scope.access].into_iter())? {
            return Ok(Some(Denial { unknown: section.unknown.clone(), asker: check.asker }));
        }
    }
    Ok(None)
}

/// As in Apache, only the deepest folder with rewrite directives has its rules run, with those that it inherits. The
/// rules inside a section such as `<Files>` come first, and replace those if they change anything.
fn rewrite(sections: &[Applied], request: &Request, visit: &mut Visit) -> Result<Outcome, Stop> {
    let folder_of = |section: &Applied| [&request.path[..section.folder_bytes - 1], b"/"].concat();
    let mut is_on = false;
    let mut sets: Vec<&Rewriting> = Vec::new();
    let mut options = None;
    let mut base = None;
    let mut deepest = None;
    for section in sections {
        let Some(own) = &section.scope.rewriting else { continue };
        if !section.scope.selectors.is_empty() {
            if own.is_on.unwrap_or(is_on) {
                match Run::new(request, visit, &folder_of(section), own.base.as_deref()).apply(&[own])? {
                    Outcome::Passed { path: None, query: None } => {}
                    _ if section.unknown.is_some() => {
                        return Ok(Outcome::Answered(Answer::forbidden(section.unknown.clone())));
                    }
                    outcome => return Ok(outcome),
                }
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
        base = own.base.as_deref().or(base.filter(|_| has("mergebase")));
        deepest = Some(section);
    }
    // A folder's own rules leave its name alone until it has its slash.
    let allows_no_slash = options.is_some_and(|set| set.has_option("allownoslash"));
    match deepest.filter(|section| is_on && (allows_no_slash || request.path.len() >= section.folder_bytes)) {
        Some(section) => Run::new(request, visit, &folder_of(section), base).apply(&sets),
        None => Ok(Outcome::UNCHANGED),
    }
}

/// The redirects of the deepest section come first.
fn redirect(sections: &[Applied], request: &Request, visit: &Visit) -> Result<Option<Answer>, Stop> {
    for section in sections.iter().rev() {
        for redirect in &section.scope.redirects {
            match (redirect.answer(request, visit)?, &section.unknown) {
                (Ok(None), _) => {}
                (Ok(answer), None) => return Ok(answer),
                (answer, unknown) => return Ok(Some(Answer::forbidden(answer.err().or(unknown.clone())))),
            }
        }
    }
    Ok(None)
}

/// Applies `SetEnv` and `RequestHeader`.
fn set_for_script(scope: &Scope, request: &Request, visit: &mut Visit) -> Result<(), Stop> {
    for (name, value) in &scope.assignments {
        request.budget.spend(value.as_ref().map_or(0, Vec::len))?;
        visit.environment.set(name, value.clone().map(Ok), request.budget)?;
    }
    // A subrequest follows a pass that has applied them already.
    for rule in scope.request_header_rules.iter().filter(|_| !request.is_subrequest()) {
        // The edited copy has all of this request's headers, so it is of no use to another.
        request.observed.give_up();
        let sent = &request.context.head.headers;
        if let Some(lines) = rule.lines(visit.request_headers.as_ref().unwrap_or(sent), request, visit)? {
            headers::replace(visit.request_headers.get_or_insert_with(|| sent.clone()), &rule.name, lines);
        }
    }
    Ok(())
}
