//! Runs mod_rewrite's rules, as Apache runs those of a folder.

mod cookie;
mod rule;

pub use rule::Rewriting;

use super::expression::number;
use super::media::MAX_NAME_BYTES;
use super::outcome::{Answer, Outcome};
use super::request::Request;
use super::syntax::keyword;
use super::template::{Match, Part, Template};
use super::unknown::{Known, both, either};
use super::url::{self, split_once, split_origin};
use super::variable::{Fact, Variable};
use super::visit::Visit;
use crate::http::site::disk::Stop;
use hyper::StatusCode;
use hyper::header::{self, HeaderName};
use rule::{Condition, Flags, Next, Rule, Test};

/// What the rules have made of the path so far, without its `PATH_INFO`.
enum Place {
    /// A file below the document root, by its path from there.
    File(Vec<u8>),
    /// A path of this site.
    Path(Vec<u8>),
    /// An absolute URL, to which the client is redirected with this status.
    Url(Vec<u8>, StatusCode),
}

/// One pass over a folder's rules.
pub struct Run<'a> {
    request: &'a Request<'a>,
    visit: &'a mut Visit,
    /// The folder's path, and what takes its place before a relative substitution. Both end in a slash.
    folder: &'a [u8],
    base: &'a [u8],
    /// `None` until a rule substitutes something.
    place: Option<Place>,
    /// `REQUEST_FILENAME`, once there is a `place`.
    file_name: Vec<u8>,
    /// Apache appends it again to the result of each substitution, before the next pattern is matched.
    path_info: &'a [u8],
    /// What the patterns are matched against.
    subject: Vec<u8>,
    query: Option<Vec<u8>>,
    /// Whether the last substitution is escaped if it becomes a redirect.
    is_escaped: bool,
    rule_match: Match,
    condition_match: Match,
}

impl<'a> Run<'a> {
    pub fn new(request: &'a Request<'a>, visit: &'a mut Visit, folder: &'a [u8], base: Option<&'a [u8]>) -> Self {
        Self {
            request,
            visit,
            folder,
            base: base.unwrap_or(folder),
            place: None,
            file_name: Vec::new(),
            path_info: request.path_info(),
            subject: request.path.get(folder.len()..).unwrap_or_default().to_vec(),
            query: None,
            is_escaped: true,
            rule_match: Match::default(),
            condition_match: Match::default(),
        }
    }

    pub fn apply(mut self, sets: &[&Rewriting]) -> Result<Outcome, Stop> {
        let budget = self.request.budget;
        let rules: Vec<&Rule> = sets.iter().flat_map(|set| &set.rules).collect();
        budget.spend(rules.len() + self.subject.len())?;
        let mut index = 0;
        let mut is_chain_broken = false;
        while let Some(rule) = rules.get(index) {
            budget.spend(1)?;
            index += 1;
            let flags = &rule.flags;
            let redirects = flags.status.is_some_and(|status| status.is_redirection());
            if !is_chain_broken && self.request.is_subrequest() && (flags.skips_subrequests || redirects) {
                continue;
            }
            let holds = if is_chain_broken { Ok(false) } else { self.holds(rule)? };
            is_chain_broken = flags.is_chained && matches!(holds, Ok(false));
            let answer = match holds {
                Ok(false) => continue,
                Ok(true) => self.obey(rule)?.unwrap_or_else(|unknown| Some(Answer::forbidden(Some(unknown)))),
                // The rule may be what guards this request.
                Err(unknown) => Some(Answer::forbidden(Some(unknown))),
            };
            if let Some(answer) = answer {
                return Ok(Outcome::Answered(answer));
            }
            match flags.next {
                Next::Rule => index = index.saturating_add(flags.skipped),
                Next::First => index = 0,
                Next::Last | Next::End => {
                    self.visit.is_final |= flags.next == Next::End && !self.request.is_subrequest();
                    break;
                }
            }
        }
        Ok(self.finish())
    }

    /// The request as the rules have changed it so far.
    fn current(&self) -> Request<'_> {
        let query = self.query.as_deref().or(self.request.query);
        Request { query, substituted: self.place.as_ref().map(|_| &self.file_name[..]), ..*self.request }
    }

    fn expand(&self, template: &Template) -> Result<Known<Vec<u8>>, Stop> {
        let matches = [&self.rule_match, &self.condition_match];
        Ok(template
            .expand_with(&self.current(), self.visit, matches, |_, value, text| text.extend_from_slice(value))?)
    }

    /// Expands the name of a type or a handler.
    fn expand_name(&self, template: &Template) -> Result<Option<String>, Stop> {
        Ok(self.expand(template)?.ok().filter(|name| name.len() <= MAX_NAME_BYTES).map(|name| keyword(&name)))
    }

    fn holds(&mut self, rule: &Rule) -> Result<Known<bool>, Stop> {
        self.condition_match = Match::default();
        let mut holds = match &rule.pattern {
            Ok(regex) => {
                let found = Match::of(regex, &self.subject, self.request.budget)?;
                let is_match = found.is_some();
                self.rule_match = found.unwrap_or_default();
                Ok(is_match != rule.is_negated)
            }
            Err(unknown) => Err(unknown.clone()),
        };
        let mut headers: Vec<&HeaderName> = Vec::new();
        for alternatives in rule.conditions.split_inclusive(|condition| !condition.is_alternative) {
            if matches!(holds, Ok(false)) {
                break;
            }
            self.request.budget.spend(alternatives.len())?;
            let mut any = Ok(false);
            for condition in alternatives {
                any = either(any, self.test(condition)?.map(|result| result != condition.is_negated));
                if matches!(any, Ok(true)) {
                    headers.extend(condition.subject.headers().filter(|_| condition.varies));
                    break;
                }
            }
            // Apache takes a last condition with `OR` as met, whatever its result.
            if alternatives.last().is_some_and(|last| !last.is_alternative) {
                holds = both(holds, any);
            }
        }
        if matches!(holds, Ok(true)) {
            for name in headers {
                if self
                    .current()
                    .value(&Variable::Fact(Fact::Header(name.clone())), self.visit)?
                    .is_ok_and(|it| it.is_some())
                {
                    self.visit.add_header(header::VARY, name.clone().into(), self.request.budget)?;
                }
            }
        }
        Ok(holds)
    }

    fn test(&mut self, condition: &Condition) -> Result<Known<bool>, Stop> {
        let budget = self.request.budget;
        let (test, subject) = match (&condition.test, self.expand(&condition.subject)?) {
            (Ok(test), Ok(subject)) => (test, subject),
            (Err(unknown), _) => return Ok(Err(unknown.clone())),
            (_, Err(unknown)) => return Ok(Err(unknown)),
        };
        Ok(Ok(match test {
            Test::Matches(regex) => {
                let Some(found) = Match::of(regex, &subject, budget)? else { return Ok(Ok(false)) };
                if !condition.is_negated {
                    self.condition_match = found;
                }
                true
            }
            Test::Compares { orders, with, ignores_case: true } => {
                budget.spend(with.len())?;
                orders.contains(&subject.to_ascii_lowercase().cmp(&with.to_ascii_lowercase()))
            }
            // Apache compares lengths first, and only then the text.
            Test::Compares { orders, with, .. } => orders.contains(&(subject.len(), &subject).cmp(&(with.len(), with))),
            Test::ComparesNumbers { orders, with } => orders.contains(&number(&subject).cmp(with)),
            Test::File(test) => test.passes(&subject, self.request)?,
            Test::Holds(expression) => {
                let mut found = std::mem::take(&mut self.condition_match);
                let holds = expression.evaluate(&self.current(), self.visit, &mut found);
                self.condition_match = found;
                return holds;
            }
        }))
    }

    /// Does what a rule that has matched says. Returns the answer, if the rule ends the request.
    fn obey(&mut self, rule: &Rule) -> Result<Known<Option<Answer>>, Stop> {
        let (flags, budget) = (&rule.flags, self.request.budget);
        if let Some(unknown) = &flags.unknown {
            return Ok(Err(unknown.clone()));
        }
        let final_status = flags.status.filter(|status| !status.is_redirection());
        let substitution = match rule.substitution.as_ref().filter(|_| final_status.is_none()) {
            Some(template) => match self.expand_substitution(template, flags)? {
                Ok(Some(text)) => Some(text),
                Ok(None) => return Ok(Ok(Some(Answer::forbidden(None)))),
                Err(unknown) => return Ok(Err(unknown)),
            },
            None => None,
        };
        for template in &flags.assignments {
            let assignment = match self.expand(template)? {
                Ok(assignment) => assignment,
                Err(unknown) => return Ok(Err(unknown)),
            };
            let (name, value) = split_once(&assignment, b':');
            match name.strip_prefix(b"!") {
                Some(name) => self.visit.environment.set(name, None, budget)?,
                None => self.visit.environment.set(name, Some(Ok(value.unwrap_or_default().to_vec())), budget)?,
            }
        }
        for template in &flags.cookies {
            // A cookie's end depends on the time.
            self.request.observed.give_up();
            if let Some(cookie) = self.expand(template)?.ok().and_then(|fields| cookie::header_value(&fields)) {
                self.visit.add_header(header::SET_COOKIE, cookie, budget)?;
            }
        }
        if let Some(template) = &flags.media_type {
            self.visit.settings.forced_type = self.expand_name(template)?;
        }
        if let Some(template) = &flags.handler {
            self.visit.settings.forced_handler = self.expand_name(template)?;
        }
        if let Some(text) = substitution {
            self.substitute(&text, rule);
            budget.spend(self.subject.len() + self.file_name.len() + self.query.as_ref().map_or(0, Vec::len))?;
        }
        Ok(Ok(final_status.map(Answer::from)))
    }

    /// `None` if a `%3F` in the request's path would start the query, and so cut off what the rule has put after it.
    fn expand_substitution(&self, template: &Template, flags: &Flags) -> Result<Known<Option<Vec<u8>>>, Stop> {
        let mut is_first_mark_written = None;
        let matches = [&self.rule_match, &self.condition_match];
        let text = template.expand_with(&self.current(), self.visit, matches, |part, value, text| {
            let start = text.len();
            match (part, &flags.escaping) {
                (Part::Group(_) | Part::ConditionGroup(_), Some(escaping)) => text.extend(escaping.apply(value)),
                _ => text.extend_from_slice(value),
            }
            if text[start..].contains(&b'?') {
                is_first_mark_written.get_or_insert(matches!(part, Part::Text(_)));
            }
        })?;
        let is_cut = is_first_mark_written == Some(false) && self.request.path.contains(&b'?');
        Ok(text.map(|text| (!is_cut || flags.allows_decoded_mark).then_some(text)))
    }

    fn substitute(&mut self, text: &[u8], rule: &Rule) {
        let flags = &rule.flags;
        let (path, own_query) = match text.iter().rposition(|byte| *byte == b'?') {
            Some(last) if flags.splits_at_last_mark => (&text[..last], Some(&text[last + 1..])),
            _ => split_once(text, b'?'),
        };
        if own_query.is_some() || flags.discards_query {
            let is_kept = flags.appends_query && !flags.discards_query;
            let kept = if is_kept { self.current().query().into_owned() } else { Vec::new() };
            let own = own_query.unwrap_or_default();
            let mut query =
                if is_kept && !own.is_empty() { [own, b"&", &kept].concat() } else { [own, &kept].concat() };
            query.pop_if(|last| *last == b'&');
            self.query = Some(query);
        }
        if flags.discards_path_info {
            self.path_info = b"";
        }
        self.is_escaped = !flags.is_unescaped;
        let place = self.place_of(path, rule);
        let (file_name, subject) = match &place {
            Place::File(path) => {
                let file_name = [self.request.root(), path].concat();
                let subject = [path.strip_prefix(self.folder).unwrap_or(&file_name), self.path_info].concat();
                (file_name, subject)
            }
            Place::Path(text) | Place::Url(text, _) => (text.clone(), [text, self.path_info].concat()),
        };
        (self.place, self.file_name, self.subject) = (Some(place), file_name, subject);
    }

    fn place_of(&self, path: &[u8], rule: &Rule) -> Place {
        if split_origin(path).is_some() {
            return Place::Url(path.to_vec(), rule.flags.status.unwrap_or(StatusCode::FOUND));
        }
        // A root such as `/app` is also a likely start for a URL, so there it takes more than the text to mean a file.
        let root = self.request.root();
        let may_be_a_file = rule.reads_file_names || root.iter().filter(|byte| **byte == b'/').count() > 1;
        let single = &path[path.iter().take_while(|byte| **byte == b'/').count().saturating_sub(1)..];
        let place = match single.strip_prefix(root) {
            _ if !path.starts_with(b"/") => Place::File([self.folder, path].concat()),
            Some(below) if may_be_a_file && below.starts_with(b"/") => Place::File(below.to_vec()),
            _ => Place::Path(single.to_vec()),
        };
        match rule.flags.status {
            Some(status) => Place::Url([self.request.site_url(), self.url_of(place)].concat(), status),
            None => place,
        }
    }

    fn url_of(&self, place: Place) -> Vec<u8> {
        match place {
            Place::File(path) if path.starts_with(self.folder) => [self.base, &path[self.folder.len()..]].concat(),
            Place::File(text) | Place::Path(text) | Place::Url(text, _) => text,
        }
    }

    fn finish(mut self) -> Outcome {
        let path = match self.place.take() {
            Some(Place::Url(to, status)) => {
                let (origin, rest) = split_origin(&to).unwrap_or((&to, b""));
                let query = self.current().query();
                let escape = |text, is_escaped| if is_escaped { url::escape(text) } else { Vec::from(text) };
                let query = escape(&query, self.is_escaped && query != self.request.query());
                let to = url::with_query(&[origin, &escape(rest, self.is_escaped)].concat(), &query);
                return Outcome::Answered(Answer::redirect(status, &to));
            }
            // Apache does not redirect a file to itself.
            Some(Place::File(path)) if path == self.request.file_path() => None,
            place => place.map(|place| self.url_of(place)),
        };
        Outcome::Passed { path, query: self.query.map(|query| url::escape_blanks(&query)) }
    }
}
