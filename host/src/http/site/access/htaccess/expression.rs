//! The conditions of `<If>` and `<ElseIf>`: the part of Apache's expressions that compares the request's variables.

use super::budget::{Budget, Exhausted};
use super::regex::{Invalid, Regex};
use super::request::Request;
use super::syntax::{Directive, keyword};
use super::unknown::{Known, Source};

/// How deeply parentheses and negations may be nested.
const MAX_DEPTH: usize = 32;

/// The budget that evaluating an operand costs, beside its length.
const OPERAND_COST: usize = 32;

/// The variables of `Request::variable` that mean the same in an expression.
const VARIABLES: [&str; 16] = [
    "document_root",
    "http_accept",
    "http_cookie",
    "http_host",
    "http_referer",
    "http_user_agent",
    "https",
    "query_string",
    "remote_addr",
    "request_method",
    "request_scheme",
    "request_uri",
    "server_name",
    "server_port",
    "server_protocol",
    "the_request",
];

/// The delimiters that may follow the `m` of a pattern.
const DELIMITERS: &[u8] = b"/#$%^,;:_?|!'\".-";

const UNSUPPORTED: Invalid = Invalid::Syntax("this kind of expression is not supported");

pub enum Expression {
    Constant(bool),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    Equals(Operand, Operand),
    Matches(Operand, Regex),
}

pub enum Operand {
    Text(Vec<u8>),
    /// These names are in lower case.
    Variable(String),
    Header(String),
}

impl Expression {
    pub fn read(directive: &Directive, source: &Source) -> Result<Known<Self>, Exhausted> {
        let [text] = &directive.words()[..] else {
            return Ok(Err(source.unknown(directive, "write one expression, in quotes")));
        };
        let mut parser = Parser { rest: text, budget: source.budget };
        let expression = match parser.any(0) {
            Ok(_) if !parser.rest.trim_ascii().is_empty() => Err(UNSUPPORTED),
            outcome => outcome,
        };
        source.compiled(directive, expression)
    }

    pub fn holds(&self, request: &Request) -> Result<bool, Exhausted> {
        request.budget.spend(1)?;
        match self {
            Self::Constant(value) => Ok(*value),
            Self::Not(inner) => Ok(!inner.holds(request)?),
            Self::All(children) | Self::Any(children) => {
                let decisive = matches!(self, Self::Any(_));
                for child in children {
                    if child.holds(request)? == decisive {
                        return Ok(decisive);
                    }
                }
                Ok(!decisive)
            }
            Self::Equals(left, right) => Ok(left.text(request)? == right.text(request)?),
            Self::Matches(operand, regex) => regex.is_match(&operand.text(request)?, request.budget),
        }
    }

    fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }
}

impl Operand {
    fn text(&self, request: &Request) -> Result<Vec<u8>, Exhausted> {
        let text = match self {
            Self::Text(text) => text.clone(),
            Self::Variable(name) => request.variable(name).unwrap_or_default(),
            Self::Header(name) => request.header(name).unwrap_or_default(),
        };
        let name_bytes = if let Self::Header(name) = self { name.len() } else { 0 };
        request.budget.spend(OPERAND_COST + name_bytes + text.len())?;
        Ok(text)
    }
}

struct Parser<'a> {
    rest: &'a [u8],
    budget: &'a Budget,
}

impl<'a> Parser<'a> {
    /// Skips whitespace, and consumes `token` if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(token.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    /// Consumes up to and including `end`, and returns what came before it.
    fn until(&mut self, end: u8) -> Result<&'a [u8], Invalid> {
        let length = self.rest.iter().position(|byte| *byte == end).ok_or(UNSUPPORTED)?;
        let (before, rest) = self.rest.split_at(length);
        self.rest = &rest[1..];
        Ok(before)
    }

    fn any(&mut self, depth: usize) -> Result<Expression, Invalid> {
        let mut children = vec![self.all(depth)?];
        while self.eat("||") || self.eat("or") {
            children.push(self.all(depth)?);
        }
        Ok(Expression::Any(children))
    }

    fn all(&mut self, depth: usize) -> Result<Expression, Invalid> {
        let mut children = vec![self.term(depth)?];
        while self.eat("&&") || self.eat("and") {
            children.push(self.term(depth)?);
        }
        Ok(Expression::All(children))
    }

    fn term(&mut self, depth: usize) -> Result<Expression, Invalid> {
        // Pay for the term, and for the negation, `All` and `Any` that may be built around it.
        self.budget.spend(4 * size_of::<Expression>())?;
        if depth > MAX_DEPTH {
            Err(Invalid::Syntax("the expression is nested too deeply"))
        } else if self.eat("!") || self.eat("not") {
            Ok(self.term(depth + 1)?.negated())
        } else if self.eat("(") {
            let inner = self.any(depth + 1)?;
            if self.eat(")") { Ok(inner) } else { Err(UNSUPPORTED) }
        } else if self.eat("true") {
            Ok(Expression::Constant(true))
        } else if self.eat("false") {
            Ok(Expression::Constant(false))
        } else if self.eat("-z") {
            Ok(Expression::Equals(self.operand()?, Operand::Text(Vec::new())))
        } else if self.eat("-n") {
            Ok(Expression::Equals(self.operand()?, Operand::Text(Vec::new())).negated())
        } else {
            self.comparison()
        }
    }

    fn comparison(&mut self) -> Result<Expression, Invalid> {
        let left = self.operand()?;
        if self.eat("=~") {
            Ok(Expression::Matches(left, self.regex()?))
        } else if self.eat("!~") {
            Ok(Expression::Matches(left, self.regex()?).negated())
        } else if self.eat("==") || self.eat("=") {
            Ok(Expression::Equals(left, self.operand()?))
        } else if self.eat("!=") {
            Ok(Expression::Equals(left, self.operand()?).negated())
        } else {
            Err(UNSUPPORTED)
        }
    }

    fn operand(&mut self) -> Result<Operand, Invalid> {
        if self.eat("%{") {
            let name = keyword(self.until(b'}')?);
            return match name.split_once(':') {
                Some(("http" | "req", header)) if !header.contains(['%', '$']) => Ok(Operand::Header(header.into())),
                None if VARIABLES.contains(&name.as_str()) => Ok(Operand::Variable(name)),
                _ => Err(Invalid::Syntax("it has a variable that is not supported")),
            };
        }
        let quote = *self.rest.split_off_first().filter(|byte| b"'\"".contains(byte)).ok_or(UNSUPPORTED)?;
        let text = self.until(quote)?;
        // These start a variable, a back-reference and an escape.
        let is_plain = !text.windows(2).any(|pair| pair == b"%{") && !text.iter().any(|byte| b"$\\".contains(byte));
        if is_plain { Ok(Operand::Text(text.to_vec())) } else { Err(UNSUPPORTED) }
    }

    /// Reads `/pattern/` or `m#pattern#`, and the `i` that may follow. Nothing escapes the delimiter.
    fn regex(&mut self) -> Result<Regex, Invalid> {
        let delimiters = if self.eat("m") { DELIMITERS } else { b"/" };
        let delimiter = *self.rest.split_off_first().filter(|byte| delimiters.contains(byte)).ok_or(UNSUPPORTED)?;
        let pattern = self.until(delimiter)?;
        let ignores_case = self.rest.starts_with(b"i") && self.eat("i");
        Regex::new(pattern, ignores_case, self.budget)
    }
}
