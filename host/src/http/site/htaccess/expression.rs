//! Apache's expressions, as in `<If>`, `Require expr`, `RewriteCond expr` and the conditions of `Header`.

use super::access::network;
use super::budget::Exhausted;
use super::files::FileTest;
use super::regex::{Invalid, Regex};
use super::request::Request;
use super::syntax::{Directive, keyword};
use super::template::{Dialect, Match, Part, Template};
use super::unknown::{Known, Source, Unknown};
use super::variable::{Fact, Variable};
use super::visit::Visit;
use crate::http::site::disk::Stop;
use ipnet::IpNet;
use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::net::IpAddr;
use std::sync::Arc;

/// How deeply parentheses, negations and functions may be nested.
const MAX_DEPTH: usize = 32;

/// The delimiters that may follow the `m` of a pattern.
const DELIMITERS: &[u8] = b"/#$%^,;:_?|!'\".-";

const UNSUPPORTED: Invalid = Invalid::Syntax("this kind of expression is not supported");

/// The operators that compare texts and numbers, and the orders in which they hold. A longer one comes before its start.
pub const COMPARISONS: [(&str, &str, &[Ordering]); 6] = [
    ("<=", "-le", &[Less, Equal]),
    (">=", "-ge", &[Greater, Equal]),
    ("<", "-lt", &[Less]),
    (">", "-gt", &[Greater]),
    ("=", "-eq", &[Equal]),
    ("!=", "-ne", &[Less, Greater]),
];

pub enum Expression {
    Constant(bool),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    Test(Operand, Test),
}

pub enum Test {
    Compares(&'static [Ordering], Operand),
    ComparesNumbers(&'static [Ordering], Operand),
    IsAmong(Vec<Operand>),
    IsTrue,
    IsIn(IpNet),
    Matches(Regex),
    File(FileTest),
}

pub enum Operand {
    Text(Template),
    Joined(Vec<Self>),
    Lower(Box<Self>),
    Upper(Box<Self>),
}

/// Why there is no result.
enum Failure {
    Unknown(Arc<Unknown>),
    Stopped(Stop),
}

impl<T: Into<Stop>> From<T> for Failure {
    fn from(stop: T) -> Self {
        Self::Stopped(stop.into())
    }
}

/// The number at the start of a text, or 0.
pub fn number(text: &[u8]) -> i64 {
    let text = text.trim_ascii_start();
    let sign = usize::from(matches!(text.first(), Some(b'+' | b'-')));
    let digits = text[sign..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    String::from_utf8_lossy(&text[..sign + digits]).parse().unwrap_or(0)
}

impl Expression {
    pub fn read(text: &[u8], directive: &Directive, source: &Source) -> Result<Known<Self>, Exhausted> {
        let mut parser = Parser { rest: text, directive, source };
        let expression = match parser.any(0) {
            Ok(_) if !parser.rest.trim_ascii().is_empty() => Err(UNSUPPORTED),
            outcome => outcome,
        };
        source.compiled(directive, expression)
    }

    pub fn holds(&self, request: &Request, visit: &Visit) -> Result<Known<bool>, Stop> {
        self.evaluate(request, visit, &mut Match::default())
    }

    /// `found` gets the groups of the last pattern that has matched.
    pub fn evaluate(&self, request: &Request, visit: &Visit, found: &mut Match) -> Result<Known<bool>, Stop> {
        match (Evaluation { request, visit, found }).holds(self) {
            Ok(holds) => Ok(Ok(holds)),
            Err(Failure::Unknown(unknown)) => Ok(Err(unknown)),
            Err(Failure::Stopped(stop)) => Err(stop),
        }
    }

    fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }
}

struct Evaluation<'a> {
    request: &'a Request<'a>,
    visit: &'a Visit,
    found: &'a mut Match,
}

impl Evaluation<'_> {
    fn holds(&mut self, expression: &Expression) -> Result<bool, Failure> {
        self.request.budget.spend(1)?;
        match expression {
            Expression::Constant(value) => Ok(*value),
            Expression::Not(inner) => Ok(!self.holds(inner)?),
            Expression::All(children) | Expression::Any(children) => {
                let decisive = matches!(expression, Expression::Any(_));
                for child in children {
                    if self.holds(child)? == decisive {
                        return Ok(decisive);
                    }
                }
                Ok(!decisive)
            }
            Expression::Test(operand, test) => self.passes(&self.text(operand)?, test),
        }
    }

    fn passes(&mut self, text: &[u8], test: &Test) -> Result<bool, Failure> {
        Ok(match test {
            Test::Compares(orders, other) => orders.contains(&text.cmp(&self.text(other)?)),
            Test::ComparesNumbers(orders, other) => orders.contains(&number(text).cmp(&number(&self.text(other)?))),
            Test::IsAmong(others) => others
                .iter()
                .try_fold(false, |is_found, other| Ok::<_, Failure>(is_found || self.text(other)? == text))?,
            Test::IsTrue => !["", "0", "off", "false", "no"].contains(&keyword(text).as_str()),
            Test::IsIn(network) => keyword(text).parse().is_ok_and(|address: IpAddr| network.contains(&address)),
            Test::Matches(regex) => Match::of(regex, text, self.request.budget)?.map(|new| *self.found = new).is_some(),
            Test::File(test) => test.passes(text, self.request)?,
        })
    }

    fn text(&self, operand: &Operand) -> Result<Vec<u8>, Failure> {
        let text = match operand {
            Operand::Text(text) => {
                text.headers().for_each(|name| self.request.observed.vary(name));
                text.expand(self.request, self.visit, self.found)?.map_err(Failure::Unknown)?
            }
            Operand::Joined(parts) => parts.iter().map(|part| self.text(part)).collect::<Result<Vec<_>, _>>()?.concat(),
            Operand::Lower(inner) => self.text(inner)?.to_ascii_lowercase(),
            Operand::Upper(inner) => self.text(inner)?.to_ascii_uppercase(),
        };
        self.request.budget.spend(8 + text.len())?;
        Ok(text)
    }
}

struct Parser<'a> {
    rest: &'a [u8],
    directive: &'a Directive,
    source: &'a Source<'a>,
}

impl<'a> Parser<'a> {
    /// Skips whitespace, and consumes `token` if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(token.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), Invalid> {
        if self.eat(token) { Ok(()) } else { Err(UNSUPPORTED) }
    }

    fn take_while(&mut self, is_taken: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.iter().take_while(|byte| is_taken(byte)).count());
        taken
    }

    /// Consumes up to and including `end`, and returns what came before it.
    fn until(&mut self, end: u8) -> Result<&'a [u8], Invalid> {
        let before = self.take_while(|byte| *byte != end);
        self.rest.split_off_first().map(|_| before).ok_or(UNSUPPORTED)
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

    /// Pays for a node, and for the negation, `All` and `Any` that may be built around it.
    fn descend(&self, depth: usize) -> Result<(), Invalid> {
        self.source.budget.spend(4 * size_of::<Expression>())?;
        if depth > MAX_DEPTH { Err(Invalid::Syntax("the expression is nested too deeply")) } else { Ok(()) }
    }

    fn term(&mut self, depth: usize) -> Result<Expression, Invalid> {
        self.descend(depth)?;
        if self.eat("!") || self.eat("not") {
            Ok(self.term(depth + 1)?.negated())
        } else if self.eat("(") {
            let inner = self.any(depth + 1)?;
            self.expect(")").map(|()| inner)
        } else if self.eat("true") {
            Ok(Expression::Constant(true))
        } else if self.eat("false") {
            Ok(Expression::Constant(false))
        } else if self.eat("-R") {
            let address = Template(vec![Part::Variable(Variable::Fact(Fact::Address))]);
            Ok(Expression::Test(Operand::Text(address), self.network()?))
        } else if self.eat("-") {
            let test = match *self.rest.split_off_first().ok_or(UNSUPPORTED)? {
                b'z' => Test::Compares(&[Equal], Operand::Joined(Vec::new())),
                b'n' => Test::Compares(&[Greater], Operand::Joined(Vec::new())),
                b'T' => Test::IsTrue,
                // A header's condition is evaluated after the look at the disk is over.
                _ if self.directive.name == "header" => return Err(UNSUPPORTED),
                letter => Test::File(FileTest::named(letter).ok_or(UNSUPPORTED)?),
            };
            Ok(Expression::Test(self.operand(depth)?, test))
        } else {
            self.comparison(depth)
        }
    }

    fn comparison(&mut self, depth: usize) -> Result<Expression, Invalid> {
        let left = self.operand(depth)?;
        let budget = self.source.budget;
        let test = if self.eat("=~") {
            Test::Matches(self.regex()?)
        } else if self.eat("!~") {
            return Ok(Expression::Test(left, Test::Matches(self.regex()?)).negated());
        } else if self.eat("==") {
            Test::Compares(&[Equal], self.operand(depth)?)
        } else if self.eat("-ipmatch") {
            self.network()?
        } else if self.eat("-strmatch") {
            Test::Matches(Regex::from_wildcards(self.quoted()?, budget)?)
        } else if self.eat("-strcmatch") {
            let pattern = Regex::from_wildcards(&self.quoted()?.to_ascii_lowercase(), budget)?;
            return Ok(Expression::Test(Operand::Lower(left.into()), Test::Matches(pattern)));
        } else if self.eat("-in") || self.eat("in") {
            self.expect("{")?;
            let mut others = vec![self.operand(depth)?];
            while self.eat(",") {
                others.push(self.operand(depth)?);
            }
            self.expect("}")?;
            Test::IsAmong(others)
        } else if let Some((.., orders)) = COMPARISONS.iter().find(|(sign, ..)| self.eat(sign)) {
            Test::Compares(orders, self.operand(depth)?)
        } else if let Some((.., orders)) =
            COMPARISONS.iter().find(|(_, name, _)| self.eat(name) || self.eat(&name[1..]))
        {
            Test::ComparesNumbers(orders, self.operand(depth)?)
        } else {
            return Err(UNSUPPORTED);
        };
        Ok(Expression::Test(left, test))
    }

    fn network(&mut self) -> Result<Test, Invalid> {
        network(&keyword(self.quoted()?)).map(Test::IsIn).ok_or(Invalid::Syntax("write an address or a network"))
    }

    fn quoted(&mut self) -> Result<&'a [u8], Invalid> {
        self.rest = self.rest.trim_ascii_start();
        let quote = *self.rest.split_off_first().filter(|byte| b"'\"".contains(byte)).ok_or(UNSUPPORTED)?;
        self.until(quote)
    }

    fn operand(&mut self, depth: usize) -> Result<Operand, Invalid> {
        let mut parts = vec![self.word(depth)?];
        while self.eat(".") {
            parts.push(self.word(depth)?);
        }
        Ok(Operand::Joined(parts))
    }

    fn word(&mut self, depth: usize) -> Result<Operand, Invalid> {
        const NO_VARIABLE: Invalid = Invalid::Syntax("it has a variable or a function that is not supported");
        self.descend(depth)?;
        let part = if self.eat("%{") {
            Part::Variable(Variable::named(&keyword(self.until(b'}')?)).ok_or(NO_VARIABLE)?)
        } else if let [b'$', digit @ b'0'..=b'9', rest @ ..] = self.rest {
            self.rest = rest;
            Part::Group((digit - b'0').into())
        } else if self.rest.first().is_some_and(u8::is_ascii_digit) {
            Part::Text(self.take_while(u8::is_ascii_digit).to_vec())
        } else if self.rest.first().is_some_and(u8::is_ascii_alphabetic) {
            let function = keyword(self.take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_'));
            self.expect("(")?;
            let result = match function.as_str() {
                "tolower" => Operand::Lower(self.operand(depth + 1)?.into()),
                "toupper" => Operand::Upper(self.operand(depth + 1)?.into()),
                _ => {
                    let variable = Variable::looked_up(&function, &keyword(self.quoted()?)).ok_or(NO_VARIABLE)?;
                    Operand::Text(Template(vec![Part::Variable(variable)]))
                }
            };
            return self.expect(")").map(|()| result);
        } else {
            let text = Template::read(self.quoted()?, Dialect::Expression, self.directive, self.source)?;
            return if text.unknown().is_some() { Err(NO_VARIABLE) } else { Ok(Operand::Text(text)) };
        };
        Ok(Operand::Text(Template(vec![part])))
    }

    /// Reads `/pattern/` or `m#pattern#`, and the `i` that may follow. Nothing escapes the delimiter.
    fn regex(&mut self) -> Result<Regex, Invalid> {
        let delimiters = if self.eat("m") { DELIMITERS } else { b"/" };
        let delimiter = *self.rest.split_off_first().filter(|byte| delimiters.contains(byte)).ok_or(UNSUPPORTED)?;
        let pattern = self.until(delimiter)?;
        let ignores_case = self.rest.starts_with(b"i") && self.eat("i");
        Regex::new(pattern, ignores_case, self.source.budget)
    }
}
