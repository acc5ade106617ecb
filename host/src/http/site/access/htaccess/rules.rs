//! Reads from a file's tree the directives that guard something, and groups them by the sections that they are in.

use super::access::{Access, Merging, Methods, Requirement};
use super::budget::{Budget, Exhausted};
use super::environment::SetEnvIf;
use super::expression::Expression;
use super::regex::Regex;
use super::request::Request;
use super::rewrite::Rewriting;
use super::syntax::{self, Directive, Section, error_status, keyword};
use super::unknown::{Known, Source, Unknown, both, matches};
use hyper::StatusCode;
use std::path::Path;
use std::sync::Arc;

/// The budget that a directive and each of its words cost beside their text: roughly the bytes that they occupy.
const DIRECTIVE_COST: usize = 256;
const WORD_COST: usize = 64;

/// The version of Apache that `<IfVersion>` is compared with.
const VERSION: [u32; 3] = [2, 4, 62];

/// The modules that `<IfModule>` finds, beside PHP's and those for authentication: those of a usual shared host.
const MODULES: [&str; 17] = [
    "access_compat",
    "actions",
    "alias",
    "autoindex",
    "core",
    "deflate",
    "dir",
    "env",
    "expires",
    "filter",
    "headers",
    "mime",
    "negotiation",
    "rewrite",
    "setenvif",
    "ssl",
    "version",
];

/// One `.htaccess` file.
#[derive(Default)]
pub struct Rules {
    /// The directives that are outside any section that selects requests.
    pub folder: Scope,
    /// `<Files>`, `<FilesMatch>`, `<If>` and its branches, and the sections that are not known, in the file's order.
    pub sections: Vec<Scope>,
    /// Why the file cannot be used. Everything below it is then denied, where Apache would answer 500.
    pub error: Option<Arc<Unknown>>,
}

#[derive(Default)]
pub struct Scope {
    /// The selectors of this section and of those around it. All must select the request.
    pub selectors: Vec<Arc<Selector>>,
    pub variables: Vec<SetEnvIf>,
    pub access: Access,
    /// A directive that must hold and that cannot be evaluated.
    pub unknown_guard: Option<Arc<Unknown>>,
    pub rewriting: Option<Rewriting>,
    pub refusals: Vec<Refusal>,
    /// `php_flag engine`.
    pub has_php_engine: Option<bool>,
    /// Whether the last handler or type that is given to `.php` runs it.
    pub has_php_handler: Option<bool>,
    /// Used only while parsing: the conditions of the latest `<If>` in this scope, and of the `<ElseIf>` sections after
    /// it.
    open_branches: Vec<Arc<Known<Expression>>>,
}

pub enum Selector {
    /// `<Files>` or `<FilesMatch>`. An unsupported kind of section is represented as an unknown pattern.
    Name(Known<Regex>),
    /// `<If>`, `<ElseIf>` or `<Else>`. Its own condition must hold, and none of those of the branches before it.
    Branch { earlier: Vec<Arc<Known<Expression>>>, own: Option<Arc<Known<Expression>>> },
}

impl Selector {
    pub fn selects(&self, request: &Request) -> Result<Known<bool>, Exhausted> {
        let (earlier, own) = match self {
            Self::Name(pattern) => return matches(pattern, request.file_name(), request.budget),
            Self::Branch { earlier, own } => (earlier, own),
        };
        request.budget.spend(1 + earlier.len())?;
        let holds = |condition: &Known<Expression>| match condition {
            Ok(expression) => expression.holds(request).map(Ok),
            Err(unknown) => Ok(Err(unknown.clone())),
        };
        let mut selects = own.as_deref().map_or(Ok(Ok(true)), holds)?;
        for condition in earlier {
            selects = both(selects, holds(condition)?.map(|is_taken| !is_taken));
        }
        Ok(selects)
    }
}

/// A `Redirect` or `RedirectMatch` with an error as its status.
pub struct Refusal {
    pub status: StatusCode,
    pub paths: Paths,
}

pub enum Paths {
    Below(Vec<u8>),
    Matching(Known<Regex>),
}

impl Rules {
    /// `file` is the path to show in the log.
    pub fn read(file: &Path, text: &[u8], budget: &Budget) -> Result<Self, Exhausted> {
        let lines = text.iter().filter(|byte| b"\r\n".contains(byte)).count();
        budget.spend(2 * text.len() + lines * size_of::<Directive>())?;
        let mut reader = Reader { source: Source { file: file.into(), budget }, sections: Vec::new(), error: None };
        let mut folder = Scope::default();
        match syntax::parse(text) {
            Ok(tree) => reader.read(&tree, &mut folder, &Methods::default())?,
            Err(error) => reader.error = Some(reader.source.unknown_at(error.line, error.reason.to_owned())),
        }
        Ok(Self { folder, sections: reader.sections, error: reader.error })
    }

    pub fn unreadable(file: &Path, reason: String, budget: &Budget) -> Self {
        Self { error: Some(Source { file: file.into(), budget }.unknown_at(1, reason)), ..Self::default() }
    }
}

struct Reader<'a> {
    source: Source<'a>,
    sections: Vec<Scope>,
    error: Option<Arc<Unknown>>,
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
        self.error.get_or_insert_with(|| self.source.unknown(directive, why));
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
            return if holds { self.read(&section.children, scope, methods) } else { Ok(()) };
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
        inner.selectors.push(Arc::new(selector));
        // A section comes before those that are nested in it.
        let place = self.sections.len();
        self.sections.push(Scope::default());
        self.read(&section.children, &mut inner, methods)?;
        if inner.has_effect() {
            self.sections[place] = inner;
        } else if place + 1 == self.sections.len() {
            self.sections.pop();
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
        let own = Arc::new(Expression::read(directive, &self.source)?);
        open.push(own.clone());
        Ok(Selector::Branch { earlier, own: Some(own) })
    }

    fn directive(&mut self, directive: &Directive, scope: &mut Scope, methods: &Methods) -> Result<(), Exhausted> {
        let source = &self.source;
        let words: Vec<_> = directive.words().iter().map(|word| keyword(word)).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let has_php =
            |extensions: &[&str]| extensions.iter().any(|extension| extension.trim_start_matches('.') == "php");
        match (directive.name.as_str(), &words[..]) {
            ("require", _) => scope.access.requirements.push(Requirement::line(directive, methods, source)),
            ("order" | "allow" | "deny" | "satisfy", _) => {
                if let Err(why) = scope.access.hosts.get_or_insert_default().add(directive, methods, source) {
                    self.fail(directive, why);
                }
            }
            ("authmerging", ["and"]) => scope.access.merging = Merging::And,
            ("authmerging", ["or"]) => scope.access.merging = Merging::Or,
            ("sslrequiressl", _) => scope.access.needs_tls = true,
            ("sslrequire", _) | ("sslverifyclient", ["require" | "on"]) => {
                scope.unknown_guard = Some(source.unknown(directive, "clients' certificates are not checked"));
            }
            ("setenvif" | "setenvifnocase" | "setenvifexpr" | "browsermatch" | "browsermatchnocase", _) => {
                scope.variables.push(SetEnvIf::read(directive, source)?);
            }
            ("rewriteengine" | "rewritebase" | "rewriteoptions" | "rewritecond" | "rewriterule", _) => {
                if let Err(why) = scope.rewriting.get_or_insert_default().add(directive, source)? {
                    self.fail(directive, why);
                }
            }
            ("redirect" | "redirectmatch", _) => scope.refusals.extend(refusal(directive, source)?),
            ("php_flag" | "php_value" | "php_admin_flag" | "php_admin_value", ["engine", value, ..]) => {
                scope.has_php_engine = Some(matches!(*value, "on" | "1" | "true" | "yes"));
            }
            ("sethandler", [handler, ..]) => scope.has_php_handler = Some(runs_php(handler)),
            ("addhandler", [handler, extensions @ ..]) if has_php(extensions) => {
                scope.has_php_handler = Some(runs_php(handler));
            }
            ("removehandler" | "removetype", extensions) if has_php(extensions) => scope.has_php_handler = Some(false),
            ("addtype", [kind, extensions @ ..]) if has_php(extensions) && chooses_handler(kind) => {
                scope.has_php_handler = Some(runs_php(kind));
            }
            ("forcetype", [kind, ..]) if chooses_handler(kind) => scope.has_php_handler = Some(runs_php(kind)),
            (name, _) if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') => {
                self.fail(directive, "no directive has such a name: look for a stray or invisible character");
            }
            _ => {}
        }
        Ok(())
    }
}

impl Scope {
    /// Apache merges the folders, then the sections for files, and then the branches, the outer ones first.
    pub fn merge_order(&self) -> (usize, usize) {
        let branches = self.selectors.iter().filter(|selector| matches!(***selector, Selector::Branch { .. })).count();
        (branches, usize::from(branches < self.selectors.len()))
    }

    pub fn has_effect(&self) -> bool {
        self.access.has_rules()
            || !self.variables.is_empty()
            || !self.refusals.is_empty()
            || self.unknown_guard.is_some()
            || self.rewriting.is_some()
            || self.has_php_engine.or(self.has_php_handler).is_some()
    }
}

/// Whether a media type also decides if a script runs. Any other only labels what the script prints.
fn chooses_handler(media_type: &str) -> bool {
    ["php", "text/plain", "application/octet-stream"].iter().any(|part| media_type.contains(part))
}

/// Hosts have many names for PHP's handler, such as `application/x-httpd-ea-php83` and `proxy:unix:…`.
fn runs_php(handler: &str) -> bool {
    ["php", "fcgi", "fastcgi", "lsapi", "proxy:"].iter().any(|part| handler.contains(part))
        && !handler.ends_with("-source")
}

/// The result of a section that Apache decides while parsing, such as `<IfModule>`. `None` for any other section.
fn condition(name: &str, words: &[Vec<u8>]) -> Option<bool> {
    let text = keyword(&words.concat());
    let (is_negated, text) = text.strip_prefix('!').map_or((false, &*text), |rest| (true, rest));
    let holds = match name {
        "ifmodule" => {
            let module = text.trim_start_matches("mod_").trim_end_matches(".c").trim_end_matches("_module");
            MODULES.contains(&module) || module.starts_with("auth") || module.starts_with("php")
        }
        "ifdefine" => false,
        "ifversion" => {
            let (operator, number) = text.split_at(text.find(|letter: char| letter.is_ascii_digit())?);
            let mut wanted = [0; 3];
            for (part, digits) in wanted.iter_mut().zip(number.split('.')) {
                *part = digits.parse().ok()?;
            }
            match operator {
                "" | "=" | "==" => VERSION == wanted,
                ">" => VERSION > wanted,
                ">=" => VERSION >= wanted,
                "<" => VERSION < wanted,
                "<=" => VERSION <= wanted,
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(holds != is_negated)
}

fn refusal(directive: &Directive, source: &Source) -> Result<Option<Refusal>, Exhausted> {
    let mut words = directive.words().into_iter();
    let Some(status) = error_status(&keyword(&words.next().unwrap_or_default())) else { return Ok(None) };
    let path = words.next().unwrap_or_default();
    let paths = match directive.name.as_str() {
        "redirect" => Paths::Below(path),
        _ => Paths::Matching(source.regex(directive, &path, false)?),
    };
    Ok(Some(Refusal { status, paths }))
}
