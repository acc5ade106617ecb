//! Apache's access control: `Require` and its containers, and the `Order`, `Allow`, `Deny` and `Satisfy` of Apache 2.2.

use super::budget::Exhausted;
use super::expression::Expression;
use super::request::Request;
use super::syntax::{Directive, keyword};
use super::unknown::{Known, Source, Unknown, either};
use super::variable::Variable;
use super::visit::Visit;
use crate::http::site::disk::Stop;
use ipnet::IpNet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

/// The `<Limit>` and `<LimitExcept>` sections around a directive: for each, its methods and whether they are excepted.
#[derive(Clone, Default)]
pub struct Methods(Vec<(Arc<[String]>, bool)>);

impl Methods {
    pub fn within(&self, section: &Directive) -> Self {
        let mut limits = self.0.clone();
        limits.push((method_names(&section.words()), section.name == "limitexcept"));
        Self(limits)
    }

    fn include(&self, request: &Request, visit: &Visit) -> Result<bool, Exhausted> {
        request.budget.spend(1 + self.0.iter().map(|(names, _)| names.len()).sum::<usize>())?;
        Ok(self.0.iter().all(|(names, is_excepted)| has_method(names, request, visit) != *is_excepted))
    }
}

fn method_names(words: &[Vec<u8>]) -> Arc<[String]> {
    words.iter().map(|word| keyword(word)).map(|name| if name == "head" { "get".to_owned() } else { name }).collect()
}

/// To Apache, HEAD is GET.
fn has_method(names: &[String], request: &Request, visit: &Visit) -> bool {
    let method = request.method(visit);
    let method = if *method == *b"HEAD" { b"get" } else { &*method };
    names.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(method))
}

enum Test {
    Always(bool),
    Network(IpNet),
    Local,
    Methods(Arc<[String]>),
    Variable {
        variable: Variable,
        is_set: bool,
    },
    Tls,
    Holds(Expression),
    /// With what to log if there is no way to authenticate anyone.
    User(Users, Arc<Unknown>),
    Unknown(Arc<Unknown>),
}

enum Users {
    Any,
    Named(Vec<Vec<u8>>),
    /// The names of the groups are in lower case.
    InGroups(Vec<String>),
}

/// Who the client is taken to be.
pub enum Identity {
    Anonymous,
    /// Whoever would do best, which tells whether a password could help at all.
    Anyone,
    User {
        name: Vec<u8>,
        groups: Known<Vec<String>>,
    },
}

/// An address, a network with a length or a mask, or the first numbers of an IPv4 address.
pub fn network(text: &str) -> Option<IpNet> {
    if let Some((address, size)) = text.split_once('/') {
        let address = address.parse().ok()?;
        return match size.parse() {
            Ok(length) => IpNet::new(address, length).ok(),
            Err(_) => IpNet::with_netmask(address, size.parse().ok()?).ok(),
        };
    } else if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_canonical().into());
    }
    let numbers: Vec<u8> =
        text.trim_end_matches('.').split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let mut octets = [0; 4];
    octets.get_mut(..numbers.len())?.copy_from_slice(&numbers);
    IpNet::new(Ipv4Addr::from(octets).into(), u8::try_from(8 * numbers.len()).ok()?).ok()
}

/// Parses the hosts of `Allow`, `Deny`, `Require ip` or `Require host`. All the names that cannot be evaluated become
/// one `Test::Unknown`.
fn hosts(words: &[String], directive: &Directive, source: &Source) -> Vec<Test> {
    let host = |word: &String| match (word.as_str(), word.strip_prefix("env=")) {
        ("all", _) => Some(Test::Always(true)),
        ("localhost", _) => Some(Test::Local),
        // Apache takes `none` for a host name, which no client has.
        ("none", _) => Some(Test::Always(false)),
        (_, Some(name)) => Some(variable(name)),
        // Apache would take an address with a trailing comma for a host name too, but the address is what was meant.
        _ => network(word.trim_end_matches(',')).map(Test::Network),
    };
    let mut tests: Vec<_> = words.iter().filter_map(host).collect();
    if tests.len() < words.len() || words.is_empty() {
        tests.push(Test::Unknown(
            source.unknown(directive, "write addresses or networks, since host names are not looked up"),
        ));
    }
    tests
}

fn variable(word: &str) -> Test {
    let variable = Variable::Environment(word.trim_start_matches('!').to_owned());
    Test::Variable { variable, is_set: !word.starts_with('!') }
}

/// The arguments in lower case, without a comment that follows them.
fn keywords(directive: &Directive) -> Vec<String> {
    directive.words().iter().map(|word| keyword(word)).take_while(|word| !word.starts_with('#')).collect()
}

/// A `Require` line, or a container of them.
pub struct Requirement {
    kind: Kind,
    is_negated: bool,
}

enum Kind {
    /// One of the tests must hold.
    Line(Vec<Test>, Methods),
    All(Vec<Requirement>),
    Any(Vec<Requirement>),
}

impl Requirement {
    pub fn line(directive: &Directive, methods: &Methods, source: &Source) -> Result<Self, Exhausted> {
        let words = keywords(directive);
        let is_negated = words.first().is_some_and(|word| word == "not");
        let unsupported = |why| vec![Test::Unknown(source.unknown(directive, why))];
        let users =
            |users| vec![Test::User(users, source.unknown(directive, "it needs `AuthType Basic` and `AuthUserFile`"))];
        let as_written = || directive.words().split_off(1 + usize::from(is_negated));
        let (provider, arguments) = words[usize::from(is_negated)..].split_first().unzip();
        let tests = match (provider.map_or("", String::as_str), arguments.unwrap_or_default()) {
            ("all", [word]) if word == "granted" || word == "denied" => vec![Test::Always(word == "granted")],
            ("ip" | "host", arguments) => hosts(arguments, directive, source),
            ("local", _) => vec![Test::Local],
            ("ssl", _) => vec![Test::Tls],
            ("env", names) => names.iter().map(|name| variable(name)).collect(),
            ("method", _) => vec![Test::Methods(method_names(&as_written()))],
            ("valid-user", _) => users(Users::Any),
            ("user", names) => users(Users::Named(as_written().into_iter().take(names.len()).collect())),
            ("group", names) => users(Users::InGroups(names.to_vec())),
            ("expr", _) => {
                let words = as_written();
                let start = directive.arguments.windows(4).position(|word| word.eq_ignore_ascii_case(b"expr"));
                let rest = &directive.arguments[start.map_or(0, |start| start + 4)..];
                let text = if let [quoted] = &words[..] { quoted } else { rest };
                vec![Expression::read(text, directive, source)?.map_or_else(Test::Unknown, Test::Holds)]
            }
            _ => unsupported("this kind of requirement is not supported"),
        };
        Ok(Self { kind: Kind::Line(tests, methods.clone()), is_negated })
    }

    /// `name` is the section's name, in lower case.
    pub fn container(name: &str, children: Vec<Self>) -> Self {
        let kind = if name == "requireall" { Kind::All(children) } else { Kind::Any(children) };
        Self { kind, is_negated: name == "requirenone" }
    }
}

/// One section's `Order`, `Allow`, `Deny` and `Satisfy`. A section that has any of them inherits none.
#[derive(Default)]
pub struct HostRules {
    /// For each `Order`, whether it is `Deny,Allow`, which is the default. Here and in `satisfies_any`, the last entry
    /// for the request's method wins.
    allows_by_default: Vec<(bool, Methods)>,
    satisfies_any: Vec<(bool, Methods)>,
    allowed: Vec<(Vec<Test>, Methods)>,
    denied: Vec<(Vec<Test>, Methods)>,
}

impl HostRules {
    /// If the directive is malformed, the error says what to write.
    pub fn add(&mut self, directive: &Directive, methods: &Methods, source: &Source) -> Result<(), &'static str> {
        let words = keywords(directive);
        let methods = methods.clone();
        match (directive.name.as_str(), words.concat().as_str(), words.split_first()) {
            ("order", "deny,allow", _) => self.allows_by_default.push((true, methods)),
            ("order", "allow,deny" | "mutual-failure", _) => self.allows_by_default.push((false, methods)),
            ("order", ..) => return Err("write `Allow,Deny` or `Deny,Allow`"),
            ("satisfy", which @ ("any" | "all"), _) => self.satisfies_any.push((which == "any", methods)),
            ("satisfy", ..) => return Err("write `Any` or `All`"),
            (name, _, Some((from, rest))) if from == "from" => {
                let list = if name == "allow" { &mut self.allowed } else { &mut self.denied };
                list.push((hosts(rest, directive, source), methods));
            }
            _ => return Err("write `from`, and then `all` or addresses"),
        }
        Ok(())
    }
}

/// How a section's requirements join those that it inherits: `AuthMerging`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Merging {
    #[default]
    Off,
    And,
    Or,
}

/// What one section says about access.
#[derive(Default)]
pub struct Access {
    /// Access is granted if any one of them grants it.
    pub requirements: Vec<Requirement>,
    pub merging: Merging,
    pub hosts: Option<HostRules>,
    /// `SSLRequireSSL`.
    pub needs_tls: bool,
}

impl Access {
    pub fn has_rules(&self) -> bool {
        !self.requirements.is_empty() || self.hosts.is_some() || self.needs_tls
    }
}

/// In the order in which `<RequireAny>` prefers them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    Neutral,
    Denied,
    Granted,
}

impl Answer {
    fn and(self, other: Self) -> Self {
        if self == Self::Denied || other == Self::Denied { Self::Denied } else { self.max(other) }
    }
}

/// Evaluates access rules for one request.
pub struct AccessCheck<'a> {
    request: &'a Request<'a>,
    visit: &'a Visit,
    identity: &'a Identity,
    /// The last unknown condition that was assumed to be against the request.
    pub unknown: Option<Arc<Unknown>>,
    /// The last requirement that has asked for a user.
    pub asker: Option<Arc<Unknown>>,
}

impl<'a> AccessCheck<'a> {
    pub fn new(request: &'a Request<'a>, visit: &'a Visit, identity: &'a Identity) -> Self {
        Self { request, visit, identity, unknown: None, asker: None }
    }

    /// Whether access is granted. `sections` are those that apply, in Apache's merge order.
    pub fn grants<'s>(&mut self, sections: impl Iterator<Item = &'s Access> + Clone) -> Result<bool, Stop> {
        if sections.clone().any(|section| section.needs_tls) && !self.request.is_secure() {
            return Ok(false);
        }
        let Some(hosts) = sections.clone().filter_map(|section| section.hosts.as_ref()).last() else {
            return Ok(self.meets_requirements(sections)?.unwrap_or(true));
        };
        let is_allowed = self.is_allowed(hosts)?;
        // With no requirement to meet instead, `Satisfy Any` leaves a denial in force.
        Ok(match self.last_setting(&hosts.satisfies_any)? {
            Some(true) => is_allowed || self.meets_requirements(sections)?.unwrap_or(false),
            _ => is_allowed && self.meets_requirements(sections)?.unwrap_or(true),
        })
    }

    fn last_setting(&self, settings: &[(bool, Methods)]) -> Result<Option<bool>, Stop> {
        for (value, methods) in settings.iter().rev() {
            if methods.include(self.request, self.visit)? {
                return Ok(Some(*value));
            }
        }
        Ok(None)
    }

    fn is_allowed(&mut self, hosts: &HostRules) -> Result<bool, Stop> {
        let [allowed, denied] = [self.is_listed(&hosts.allowed)?, self.is_listed(&hosts.denied)?];
        let allowed = self.assume(allowed, false);
        let denied = self.assume(denied, true);
        Ok(if self.last_setting(&hosts.allows_by_default)?.unwrap_or(true) {
            allowed || !denied
        } else {
            allowed && !denied
        })
    }

    fn is_listed(&mut self, list: &[(Vec<Test>, Methods)]) -> Result<Known<bool>, Stop> {
        let mut is_listed = Ok(false);
        for (tests, methods) in list {
            if methods.include(self.request, self.visit)? {
                is_listed = either(is_listed, self.any_holds(tests, false)?);
            }
        }
        Ok(is_listed)
    }

    fn any_holds(&mut self, tests: &[Test], is_inverted: bool) -> Result<Known<bool>, Stop> {
        let Self { request, visit, .. } = *self;
        let mut holds = Ok(false);
        for test in tests {
            request.budget.spend(if let Test::Methods(names) = test { 1 + names.len() } else { 1 })?;
            let result = match test {
                Test::Always(result) => Ok(*result),
                Test::Network(network) => Ok(network.contains(&request.addresses().0)),
                Test::Local => {
                    let (client, server) = request.addresses();
                    Ok(client.is_loopback() || client == server)
                }
                Test::Methods(names) => Ok(has_method(names, request, visit)),
                Test::Variable { variable, is_set } => {
                    request.value(variable, visit)?.map(|it| it.is_some() == *is_set)
                }
                Test::Tls => Ok(request.is_secure()),
                Test::Holds(expression) => expression.holds(request, visit)?,
                Test::User(users, asker) => {
                    self.asker = Some(asker.clone());
                    self.is_among(users, is_inverted)?
                }
                Test::Unknown(unknown) => Err(unknown.clone()),
            };
            holds = either(holds, result);
        }
        Ok(holds)
    }

    fn is_among(&self, users: &Users, is_inverted: bool) -> Result<Known<bool>, Exhausted> {
        let budget = self.request.budget;
        Ok(match (self.identity, users) {
            (Identity::Anonymous, _) => Ok(false),
            (Identity::Anyone, _) => Ok(!is_inverted),
            (Identity::User { .. }, Users::Any) => Ok(true),
            (Identity::User { name, .. }, Users::Named(names)) => {
                budget.spend(4 * names.len()).map(|()| Ok(names.contains(name)))?
            }
            (Identity::User { groups: Err(unknown), .. }, Users::InGroups(_)) => Err(unknown.clone()),
            (Identity::User { groups: Ok(own), .. }, Users::InGroups(groups)) => {
                budget.spend(4 * own.len() * groups.len())?;
                Ok(groups.iter().any(|group| own.contains(group)))
            }
        })
    }

    fn assume(&mut self, result: Known<bool>, if_unknown: bool) -> bool {
        result.unwrap_or_else(|unknown| {
            self.unknown = Some(unknown);
            if_unknown
        })
    }

    /// `None` if no section has a `Require`.
    fn meets_requirements<'s>(&mut self, sections: impl Iterator<Item = &'s Access>) -> Result<Option<bool>, Stop> {
        let mut merged = None;
        let mut is_guarded = false;
        for section in sections.filter(|section| !section.requirements.is_empty()) {
            let earlier_unknown = self.unknown.clone();
            let own = self.combine(&section.requirements, false, false)?;
            if own == Some(Answer::Granted) {
                self.unknown = earlier_unknown;
            }
            merged = match (section.merging, merged, own) {
                (Merging::Off, ..) => own,
                (Merging::And, Some(inherited), Some(own)) => Some(own.and(inherited)),
                (_, inherited, own) => inherited.max(own),
            };
            is_guarded = true;
        }
        // Requirements that are all for other methods leave this one free.
        Ok(is_guarded.then_some(merged.is_none_or(|answer| answer == Answer::Granted)))
    }

    /// `None` if no requirement applies to the request's method. `is_inverted` is true inside an odd number of
    /// negations, where an unknown condition must be assumed to hold.
    fn combine(
        &mut self,
        children: &[Requirement],
        needs_all: bool,
        is_inverted: bool,
    ) -> Result<Option<Answer>, Stop> {
        let mut combined = Answer::Neutral;
        let mut applies = false;
        for child in children {
            let answer = self.answer(child, is_inverted)?;
            applies |= answer.is_some();
            combined = match needs_all {
                true => combined.and(answer.unwrap_or(Answer::Granted)),
                false => combined.max(answer.unwrap_or(Answer::Neutral)),
            };
        }
        Ok(applies.then_some(combined))
    }

    fn answer(&mut self, requirement: &Requirement, is_inverted: bool) -> Result<Option<Answer>, Stop> {
        self.request.budget.spend(1)?;
        let is_inverted = is_inverted != requirement.is_negated;
        let answer = match &requirement.kind {
            Kind::Line(_, methods) if !methods.include(self.request, self.visit)? => None,
            Kind::Line(tests, _) => {
                let holds = self.any_holds(tests, is_inverted)?;
                Some(if self.assume(holds, is_inverted) { Answer::Granted } else { Answer::Denied })
            }
            Kind::All(children) => self.combine(children, true, is_inverted)?,
            Kind::Any(children) => self.combine(children, false, is_inverted)?,
        };
        // A negation can deny, but never grant.
        Ok(answer.map(|answer| match answer {
            _ if !requirement.is_negated => answer,
            Answer::Granted => Answer::Denied,
            Answer::Denied | Answer::Neutral => Answer::Neutral,
        }))
    }
}
