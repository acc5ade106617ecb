//! Reads a file's tree into scopes: the directives of the folder itself, and those of each section in it.

use super::access::{Access, Merging, Methods, Requirement};
use super::authentication::Authentication;
use super::budget::{Budget, Exhausted};
use super::environment::SetEnvIf;
use super::expires::Expiry;
use super::expression::Expression;
use super::headers::HeaderRule;
use super::media::Media;
use super::modules::{condition, is_earlier_php, is_needless, may_guard};
use super::redirect::Redirect;
use super::regex::Regex;
use super::request::Request;
use super::rewrite::Rewriting;
use super::syntax::{self, Directive, Section, keyword, status};
use super::template::{Dialect, Template};
use super::unknown::{Known, Source, Unknown, both, matches};
use super::visit::Visit;
use crate::http::site::disk::Stop;
use hyper::StatusCode;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

/// The budget that a directive and each of its words cost beside their text: roughly the bytes that they occupy.
const DIRECTIVE_COST: usize = 256;
const WORD_COST: usize = 64;

/// How many of one file's ignored directives are logged.
const MAX_IGNORED: usize = 32;

/// One `.htaccess` file.
#[derive(Default)]
pub struct Rules {
    /// The directives that are outside any section that selects requests.
    pub folder: Arc<Scope>,
    /// `<Files>`, `<FilesMatch>`, `<If>` and its branches, and the sections that are not known, in the file's order.
    pub sections: Vec<Arc<Scope>>,
    /// Why the file cannot be used. Everything below it is then denied, where Apache would answer 500.
    pub error: Option<Arc<Unknown>>,
    /// The directives that have no effect here, and that guard nothing.
    pub ignored: Vec<Arc<Unknown>>,
}

#[derive(Default)]
pub struct Scope {
    /// The selectors of this section and of those around it. All must select the request.
    pub selectors: Vec<Arc<Selector>>,
    pub has_effect: bool,
    pub variables: Vec<SetEnvIf>,
    /// `SetEnv`, and with no value `UnsetEnv`.
    pub assignments: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub access: Access,
    pub authentication: Authentication,
    /// A directive that must hold and that cannot be evaluated.
    pub unknown_guard: Option<Arc<Unknown>>,
    pub rewriting: Option<Rewriting>,
    pub redirects: Vec<Redirect>,
    /// `DirectoryIndex`, `FallbackResource`, `DirectorySlash` and `AcceptPathInfo`.
    pub indexes: Option<Vec<Vec<u8>>>,
    pub fallback: Option<Vec<u8>>,
    pub adds_slashes: Option<bool>,
    pub accepts_path_info: Option<bool>,
    /// The options `Indexes` and `MultiViews`.
    pub lists_folders: Option<bool>,
    pub has_views: Option<bool>,
    /// `None` stands for `default`.
    pub error_pages: HashMap<StatusCode, Option<ErrorDocument>>,
    pub media: Media,
    pub header_rules: Vec<Arc<HeaderRule>>,
    pub request_header_rules: Vec<HeaderRule>,
    /// `ExpiresActive`.
    pub expires: Option<bool>,
    pub expiries: Vec<Arc<Expiry>>,
    /// `php_flag engine`, and the other settings for PHP.
    pub has_php_engine: Option<bool>,
    pub directives: Vec<Arc<(String, Vec<u8>)>>,
    /// Used only while parsing: the conditions of the latest `<If>` in this scope, and of the `<ElseIf>` sections after
    /// it.
    open_branches: Vec<Arc<Known<Expression>>>,
}

pub struct ErrorDocument {
    pub template: Template,
    /// Apache takes whatever has a space for a message.
    pub is_text: bool,
}

pub enum Selector {
    /// `<Files>` or `<FilesMatch>`. An unsupported kind of section is represented as an unknown pattern.
    Name(Known<Regex>),
    /// `<If>`, `<ElseIf>` or `<Else>`. Its own condition must hold, and none of those of the branches before it.
    Branch { earlier: Vec<Arc<Known<Expression>>>, own: Option<Arc<Known<Expression>>> },
}

impl Selector {
    pub fn selects(&self, request: &Request, visit: &Visit) -> Result<Known<bool>, Stop> {
        let (earlier, own) = match self {
            Self::Name(pattern) => return Ok(matches(pattern, request.file_name(), request.budget)?),
            Self::Branch { earlier, own } => (earlier, own),
        };
        request.budget.spend(1 + earlier.len())?;
        let holds = |condition: &Known<Expression>| match condition {
            Ok(expression) => expression.holds(request, visit),
            Err(unknown) => Ok(Err(unknown.clone())),
        };
        let mut selects = own.as_deref().map_or(Ok(Ok(true)), holds)?;
        for condition in earlier {
            selects = both(selects, holds(condition)?.map(|is_taken| !is_taken));
        }
        Ok(selects)
    }
}

impl Rules {
    /// `file` is the path to show in the log.
    pub fn read(file: &Path, text: &[u8], php: Php, budget: &Budget) -> Result<Self, Exhausted> {
        let lines = text.iter().filter(|byte| b"\r\n".contains(byte)).count();
        budget.spend(2 * text.len() + lines * size_of::<Directive>())?;
        let mut reader = Reader { source: Source { file: file.into(), budget }, rules: Self::default(), php };
        let mut folder = Scope::default();
        match syntax::parse(text) {
            Ok(tree) => reader.read(&tree, &mut folder, &Methods::default())?,
            Err(error) => reader.rules.error = Some(reader.source.unknown_at(error.line, error.reason.to_owned())),
        }
        Ok(Self { folder: folder.into(), ..reader.rules })
    }

    pub fn unreadable(file: &Path, reason: String, budget: &Budget) -> Self {
        Self { error: Some(Source { file: file.into(), budget }.unknown_at(1, reason)), ..Self::default() }
    }
}

/// What becomes of `php_value` and `php_flag`.
#[derive(Clone, Copy)]
pub enum Php<'a> {
    /// They apply, except to these directives, which the operator has set.
    PerRequest(&'a [(String, String)]),
    /// The application outlives the request, and has read its settings long before.
    Worker,
    /// They are in a section for an earlier PHP.
    Earlier,
}

struct Reader<'a> {
    source: Source<'a>,
    rules: Rules,
    php: Php<'a>,
}

impl Reader<'_> {
    fn read(&mut self, directives: &[Directive], scope: &mut Scope, methods: &Methods) -> Result<(), Exhausted> {
        for directive in directives {
            let words = directive.arguments.iter().filter(|byte| b" \t\x0c\"'".contains(byte)).count();
            self.source.budget.spend(DIRECTIVE_COST + words * WORD_COST)?;
            match &directive.section {
                Some(section) => self.section(directive, section, scope, methods)?,
                None => self.directive(directive, scope, methods)?,
            }
        }
        Ok(())
    }

    fn fail(&mut self, directive: &Directive, why: &str) {
        self.rules.error.get_or_insert_with(|| self.source.unknown(directive, why));
    }

    fn ignore(&mut self, unknown: Arc<Unknown>) {
        if self.rules.ignored.len() < MAX_IGNORED {
            self.rules.ignored.push(unknown);
        }
    }

    fn section(
        &mut self,
        directive: &Directive,
        section: &Section,
        scope: &mut Scope,
        methods: &Methods,
    ) -> Result<(), Exhausted> {
        let words = directive.words();
        let condition = condition(&directive.name, &words);
        if !section.is_closed && condition != Some(true) {
            self.fail(directive, "the section is never closed");
        }
        if let Some(holds) = condition {
            let outer = self.php;
            self.php = if is_earlier_php(&words) { Php::Earlier } else { outer };
            self.read(if holds { &section.children } else { &[] }, scope, methods)?;
            self.php = outer;
            return Ok(());
        }
        let selector = match (directive.name.as_str(), &words[..]) {
            ("limit" | "limitexcept", _) => return self.read(&section.children, scope, &methods.within(directive)),
            (name @ ("requireall" | "requireany" | "requirenone"), _) => {
                let outer = std::mem::take(&mut scope.access.requirements);
                self.read(&section.children, scope, methods)?;
                let children = std::mem::replace(&mut scope.access.requirements, outer);
                scope.access.requirements.push(Requirement::container(name, children));
                return Ok(());
            }
            ("if" | "elseif" | "else", _) => self.branch(directive, &mut scope.open_branches)?,
            _ => Selector::Name(self.file_pattern(directive, &words)?),
        };
        self.source.budget.spend(size_of::<Scope>() + size_of::<Selector>())?;
        let mut inner = Scope { selectors: scope.selectors.clone(), ..Scope::default() };
        let unknown = match &selector {
            Selector::Name(pattern) => pattern.as_ref().err().cloned(),
            Selector::Branch { own, .. } => own.as_deref().and_then(|own| own.as_ref().err().cloned()),
        };
        inner.selectors.push(Arc::new(selector));
        // A section comes before those that are nested in it.
        let place = self.rules.sections.len();
        self.rules.sections.push(self.rules.folder.clone());
        self.read(&section.children, &mut inner, methods)?;
        if let Some(unknown) = unknown.filter(|_| !inner.guards()) {
            self.ignore(unknown);
        }
        if inner.has_effect {
            self.rules.sections[place] = inner.into();
        } else if place + 1 == self.rules.sections.len() {
            self.rules.sections.pop();
        }
        Ok(())
    }

    fn file_pattern(&self, directive: &Directive, words: &[Vec<u8>]) -> Result<Known<Regex>, Exhausted> {
        let source = &self.source;
        match (directive.name.as_str(), words) {
            ("files", [tilde, pattern]) if tilde == b"~" => source.regex(directive, pattern, false),
            ("files", [pattern]) => source.compiled(directive, Regex::from_wildcards(pattern, source.budget)),
            ("filesmatch", [pattern]) => source.regex(directive, pattern, false),
            ("files" | "filesmatch", _) => Ok(Err(source.unknown(directive, "write one name or pattern"))),
            _ => Ok(Err(source.unknown(directive, "this kind of section is not supported"))),
        }
    }

    fn branch(&mut self, directive: &Directive, open: &mut Vec<Arc<Known<Expression>>>) -> Result<Selector, Exhausted> {
        if directive.name == "if" {
            open.clear();
        } else if open.is_empty() {
            self.fail(directive, "no `<If>` comes before it");
        }
        self.source.budget.spend(size_of_val(&open[..]))?;
        if directive.name == "else" {
            return Ok(Selector::Branch { earlier: std::mem::take(open), own: None });
        }
        let earlier = open.clone();
        let own = Arc::new(match &directive.words()[..] {
            [text] => Expression::read(text, directive, &self.source)?,
            _ => Err(self.source.unknown(directive, "write one expression, in quotes")),
        });
        open.push(own.clone());
        Ok(Selector::Branch { earlier, own: Some(own) })
    }

    fn directive(&mut self, directive: &Directive, scope: &mut Scope, methods: &Methods) -> Result<(), Exhausted> {
        let source = &self.source;
        let as_written = directive.words();
        let words: Vec<_> = as_written.iter().map(|word| keyword(word)).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        match (directive.name.as_str(), &words[..]) {
            ("require", _) => scope.access.requirements.push(Requirement::line(directive, methods, source)?),
            ("order" | "allow" | "deny" | "satisfy", _) => {
                if let Err(why) = scope.access.hosts.get_or_insert_default().add(directive, methods, source) {
                    self.fail(directive, why);
                }
            }
            ("authmerging", ["and"]) => scope.access.merging = Merging::And,
            ("authmerging", ["or"]) => scope.access.merging = Merging::Or,
            ("authmerging", ["off"]) => scope.access.merging = Merging::Off,
            ("sslrequiressl", _) => scope.access.needs_tls = true,
            ("setenvif" | "setenvifnocase" | "setenvifexpr" | "browsermatch" | "browsermatchnocase", _) => {
                scope.variables.push(SetEnvIf::read(directive, source)?);
            }
            ("setenv", [_, ..]) => {
                scope.assignments.push((as_written[0].clone(), Some(as_written.get(1).cloned().unwrap_or_default())));
            }
            ("unsetenv", _) => scope.assignments.extend(as_written.into_iter().map(|name| (name, None))),
            ("rewriteengine" | "rewritebase" | "rewriteoptions" | "rewritecond" | "rewriterule", _) => {
                if let Err(why) = scope.rewriting.get_or_insert_default().add(directive, source)? {
                    self.fail(directive, why);
                }
            }
            ("redirect" | "redirectmatch" | "redirectpermanent" | "redirecttemp", _) => {
                match Redirect::read(directive, source)? {
                    Ok(redirect) => scope.redirects.push(redirect),
                    Err(why) => self.fail(directive, why),
                }
            }
            ("directoryindex", ["disabled"]) => scope.indexes = Some(Vec::new()),
            ("directoryindex", _) => scope.indexes.get_or_insert_default().extend(as_written),
            ("fallbackresource", [_]) => scope.fallback = as_written.into_iter().next(),
            ("directoryslash", [switch]) => scope.adds_slashes = Some(*switch != "off"),
            ("acceptpathinfo", [switch]) => scope.accepts_path_info = Some(*switch != "off"),
            ("options", options) => scope.set_options(options),
            ("errordocument", [code, page, ..]) if let Some(status) = status(code) => {
                // Before Apache 2.0, a message had a quote only at its start.
                let text = as_written[1..].split(|word| word.starts_with(b"#")).next().unwrap_or_default().join(&b' ');
                let template = Template::read(&text, Dialect::Expression, directive, source)?;
                let document = ErrorDocument { template, is_text: text.contains(&b' ') };
                scope.error_pages.insert(status, Some(document).filter(|_| *page != "default"));
            }
            (name @ ("header" | "requestheader"), _) => match HeaderRule::read(directive, source)? {
                Ok(rule) if name == "header" => scope.header_rules.push(rule.into()),
                Ok(rule) => scope.request_header_rules.push(rule),
                Err(unknown) => self.ignore(unknown),
            },
            ("expiresactive", [switch, ..]) => scope.expires = Some(*switch != "off"),
            ("expiresdefault", [code, ..]) if let Some(expiry) = Expiry::parse("", code) => {
                scope.expiries.push(expiry.into())
            }
            ("expiresbytype", [kind, code, ..]) if let Some(expiry) = Expiry::parse(kind, code) => {
                scope.expiries.push(expiry.into());
            }
            ("php_flag" | "php_value" | "php_admin_flag" | "php_admin_value", ["engine", value, ..]) => {
                scope.has_php_engine = Some(is_on(value));
            }
            ("php_flag" | "php_value", [_, _, ..]) => self.php_setting(directive, &as_written, scope),
            (name, words) if scope.media.add(name, words, source.budget)? => {}
            _ if scope.authentication.add(directive, source) => {}
            (name, _) if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => {
                self.fail(directive, "no directive has such a name: look for a stray or invisible character");
            }
            (name, words) if is_needless(name, words) => return Ok(()),
            (name, words) if may_guard(name, words) => {
                scope.unknown_guard = Some(source.unknown(directive, UNSUPPORTED))
            }
            _ => {
                self.ignore(source.unknown(directive, UNSUPPORTED));
                return Ok(());
            }
        }
        scope.has_effect = true;
        Ok(())
    }

    fn php_setting(&mut self, directive: &Directive, words: &[Vec<u8>], scope: &mut Scope) {
        let [name, value, ..] = words else { return };
        let name = String::from_utf8_lossy(name).into_owned();
        let why = match self.php {
            Php::Earlier => return,
            Php::Worker => "a worker has its settings from the start, so put this one in the tenant's `ini`",
            Php::PerRequest(fixed) if fixed.iter().any(|(fixed, _)| *fixed == name) => "the tenant's `ini` sets it",
            Php::PerRequest(_) => {
                let value = match keyword(value).as_str() {
                    switch if directive.name == "php_flag" => vec![if is_on(switch) { b'1' } else { b'0' }],
                    "none" => Vec::new(),
                    _ => value.clone(),
                };
                return scope.directives.push((name, value).into());
            }
        };
        self.ignore(self.source.unknown(directive, why));
    }
}

const UNSUPPORTED: &str = "this directive, or this form of it, is not supported";

fn is_on(switch: &str) -> bool {
    matches!(switch, "on" | "1" | "true" | "yes")
}

impl Scope {
    /// Apache merges the folders, then the sections for files, and then the branches, the outer ones first.
    pub fn merge_order(&self) -> (usize, usize) {
        let branches = self.selectors.iter().filter(|selector| matches!(***selector, Selector::Branch { .. })).count();
        (branches, usize::from(branches < self.selectors.len()))
    }

    /// Whether it has anything that can keep a client from a file.
    pub fn guards(&self) -> bool {
        self.access.has_rules() || self.rewriting.is_some() || !self.redirects.is_empty() || self.must_be_known()
    }

    /// Whether a request must be denied if it is unknown whether this section applies to it.
    pub fn must_be_known(&self) -> bool {
        self.unknown_guard.is_some()
            || self.media.has_programs
            || self.has_php_engine == Some(false)
            || self.media.runs_scripts == Some(false)
    }

    /// An option without a sign replaces all that are inherited.
    fn set_options(&mut self, options: &[&str]) {
        if options.iter().any(|option| !option.starts_with(['+', '-'])) {
            (self.lists_folders, self.has_views) = (Some(false), Some(false));
        }
        for option in options {
            match option.trim_start_matches(['+', '-']) {
                "indexes" | "all" => self.lists_folders = Some(!option.starts_with('-')),
                "multiviews" => self.has_views = Some(!option.starts_with('-')),
                _ => {}
            }
        }
    }
}
