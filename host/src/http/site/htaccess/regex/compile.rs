//! Turns the text of a pattern into the matcher's steps.

use super::{ByteSet, GROUPS, Inner, Regex, Step, is_word, moved};
use crate::http::site::htaccess::budget::{Budget, Exhausted};

/// How deeply groups may be nested. It bounds the recursion of both the parser and the matcher.
const MAX_DEPTH: usize = 32;

/// The budget that building a byte set costs: about a step for each byte that it could hold.
const SET_COST: usize = 256;

#[derive(Debug)]
pub enum Invalid {
    /// The pattern is invalid in PCRE too, or uses a feature of PCRE that is not implemented.
    Syntax(&'static str),
    Exhausted,
}

impl From<Exhausted> for Invalid {
    fn from(_: Exhausted) -> Self {
        Self::Exhausted
    }
}

type Result<T> = std::result::Result<T, Invalid>;

const TOO_LARGE: Invalid = Invalid::Syntax("the pattern is too large");

impl Regex {
    pub fn new(pattern: &[u8], ignores_case: bool, budget: &Budget) -> Result<Self> {
        budget.spend(size_of::<Self>() + pattern.len())?;
        let mut parser = Parser { rest: pattern, budget, ignores_case, sets: Vec::new(), groups: 1, slots: 2 * GROUPS };
        let mut program = parser.alternatives(0)?;
        if !parser.rest.is_empty() {
            return Err(Invalid::Syntax("a `)` has no `(`"));
        }
        program.push(Step::Accept);
        program.shrink_to_fit();
        let Parser { sets, slots, .. } = parser;
        Ok(Self {
            is_anchored: is_anchored(&program, &sets),
            first_bytes: first_bytes(&program, &sets),
            program,
            sets,
            slots,
        })
    }

    /// Compiles a shell wildcard pattern, with `*`, `?` and `[…]`, which must match the whole text.
    pub fn from_wildcards(pattern: &[u8], budget: &Budget) -> Result<Self> {
        let mut translated = b"^".to_vec();
        let mut rest = pattern;
        while let [byte, after @ ..] = rest {
            rest = after;
            match (byte, after.iter().skip(1).take(SET_COST).position(|byte| *byte == b']')) {
                (b'*', _) => translated.extend(b".*"),
                (b'?', _) => translated.push(b'.'),
                (b'[', Some(end)) => {
                    let (class, after) = after.split_at(end + 2);
                    translated.extend([b'[', if class[0] == b'!' { b'^' } else { class[0] }]);
                    translated.extend(&class[1..]);
                    rest = after;
                }
                _ => {
                    let escaped = if *byte == b'\\' { rest.split_off_first() } else { None };
                    translated.extend(format!("\\x{:02x}", escaped.unwrap_or(byte)).bytes());
                }
            }
        }
        translated.push(b'$');
        Self::new(&translated, false, budget)
    }
}

/// A pattern that starts with `.*` has tried every start by the time that it fails.
fn is_anchored(program: &[Step], sets: &[ByteSet]) -> bool {
    match program.iter().find(|step| !matches!(step, Step::Save(_))) {
        Some(Step::Start) => true,
        Some(Step::Span { set, max: u16::MAX, .. }) => {
            sets[usize::from(*set)] == ByteSet::default().complement()
                && !program.iter().any(|step| matches!(step, Step::BackReference { .. }))
        }
        _ => false,
    }
}

fn first_bytes(program: &[Step], sets: &[ByteSet]) -> Option<ByteSet> {
    let mut first = ByteSet::default();
    let mut is_seen = vec![false; program.len()];
    let mut pending = vec![0];
    while let Some(step) = pending.pop() {
        if std::mem::replace(&mut is_seen[step], true) {
            continue;
        }
        match program[step] {
            Step::Byte(one, other) => {
                first.insert(one);
                first.insert(other);
            }
            Step::Span { set, min, .. } => {
                first = first.union(sets[usize::from(set)]);
                pending.extend((min == 0).then_some(step + 1));
            }
            Step::Split(one, other) => pending.extend([moved(step, one), moved(step, other)]),
            Step::Jump(offset) => pending.push(moved(step, offset)),
            Step::Repeat { back, .. } => pending.extend([step + 1, moved(step, back)]),
            Step::Save(_) | Step::Start | Step::WordBoundary(_) => pending.push(step + 1),
            Step::End | Step::BackReference { .. } | Step::Inner { .. } | Step::Accept => return None,
        }
    }
    Some(first)
}

fn offset(steps: usize) -> Result<i32> {
    steps.try_into().map_err(|_| TOO_LARGE)
}

fn wrapped(kind: Inner, body: Vec<Step>) -> Result<Vec<Step>> {
    Ok([&[Step::Inner { kind, after: offset(body.len() + 2)? }], &body[..], &[Step::Accept]].concat())
}

/// What a backslash and the bytes after it stand for, where they stand for text.
enum Escaped {
    Byte(u8),
    Set(ByteSet),
}

struct Parser<'a> {
    rest: &'a [u8],
    budget: &'a Budget,
    ignores_case: bool,
    sets: Vec<ByteSet>,
    groups: usize,
    slots: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Result<u8> {
        self.rest.split_off_first().copied().ok_or(Invalid::Syntax("the pattern ends too soon"))
    }

    /// Consumes up to and including `end`, and returns what came before it.
    fn until(&mut self, end: &str) -> Option<&'a [u8]> {
        let length = self.rest.windows(end.len()).position(|window| window == end.as_bytes())?;
        let (before, rest) = self.rest.split_at(length);
        self.rest = &rest[end.len()..];
        Some(before)
    }

    /// Pays for steps before they are made.
    fn pay(&self, steps: usize) -> Result<()> {
        Ok(self.budget.spend(steps.saturating_mul(size_of::<Step>()))?)
    }

    fn alternatives(&mut self, depth: usize) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        let mut jumps = Vec::new();
        loop {
            let mut branch = Vec::new();
            while !matches!(self.rest, [] | [b'|' | b')', ..]) {
                let atom = self.atom(depth)?;
                branch.extend(self.repeated(atom)?);
            }
            if !self.eat("|") {
                steps.extend(branch);
                break;
            }
            self.pay(2)?;
            steps.push(Step::Split(1, offset(branch.len() + 2)?));
            steps.extend(branch);
            jumps.push(steps.len());
            steps.push(Step::Jump(0));
        }
        for jump in jumps {
            steps[jump] = Step::Jump(offset(steps.len() - jump)?);
        }
        Ok(steps)
    }

    fn atom(&mut self, depth: usize) -> Result<Vec<Step>> {
        self.pay(1)?;
        let step = match self.next()? {
            b'(' => return self.group(depth + 1),
            b'*' | b'+' | b'?' => return Err(Invalid::Syntax("a quantifier has nothing to repeat")),
            b'^' => Step::Start,
            b'$' => Step::End,
            b'.' => self.one_of(ByteSet::default().complement())?,
            b'[' => self.class().and_then(|set| self.one_of(set))?,
            b'\\' => match self.next()? {
                b'A' => Step::Start,
                b'z' | b'Z' => Step::End,
                letter @ (b'b' | b'B') => Step::WordBoundary(letter == b'b'),
                digit @ b'1'..=b'9' if !self.rest.first().is_some_and(u8::is_ascii_digit) => {
                    Step::BackReference { group: digit - b'0', ignores_case: self.ignores_case }
                }
                b'Q' => {
                    let quoted = self.until("\\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
                    self.pay(quoted.len())?;
                    return Ok(quoted.iter().map(|byte| self.literal(*byte)).collect());
                }
                byte => match self.escaped(byte)? {
                    Escaped::Byte(byte) => self.literal(byte),
                    Escaped::Set(set) => self.one_of(set)?,
                },
            },
            byte => self.literal(byte),
        };
        Ok(vec![step])
    }

    fn literal(&self, byte: u8) -> Step {
        match self.ignores_case {
            true => Step::Byte(byte.to_ascii_lowercase(), byte.to_ascii_uppercase()),
            false => Step::Byte(byte, byte),
        }
    }

    fn one_of(&mut self, set: ByteSet) -> Result<Step> {
        self.budget.spend(size_of::<ByteSet>())?;
        let index = self.sets.len().try_into().map_err(|_| TOO_LARGE)?;
        self.sets.push(set);
        Ok(Step::Span { set: index, min: 1, max: 1 })
    }

    /// Parses a group, from after its `(` up to and including its `)`.
    fn group(&mut self, depth: usize) -> Result<Vec<Step>> {
        const INNER: [(&str, Inner); 5] = [
            ("?>", Inner::Atomic),
            ("?=", Inner::Ahead { expected: true }),
            ("?!", Inner::Ahead { expected: false }),
            ("?<=", Inner::Behind { expected: true }),
            ("?<!", Inner::Behind { expected: false }),
        ];
        const UNCLOSED: Invalid = Invalid::Syntax("a `(` has no `)`");
        if depth > MAX_DEPTH {
            return Err(Invalid::Syntax("groups are nested too deeply"));
        }
        self.pay(2)?;
        let outer_case = self.ignores_case;
        let inner = INNER.into_iter().find(|(start, _)| self.eat(start)).map(|(_, kind)| kind);
        let mut captures = inner.is_none();
        if captures && self.eat("?#") {
            return self.until(")").map(|_| Vec::new()).ok_or(UNCLOSED);
        } else if captures && (self.eat("?P<") || self.eat("?<")) {
            self.until(">").ok_or(UNCLOSED)?;
        } else if captures && self.eat("?") {
            // Flags with no group of their own last to the end of the group that they are in.
            if self.flags()? == b')' {
                return Ok(Vec::new());
            }
            captures = false;
        }
        let slot = u16::try_from(2 * self.groups).ok().filter(|_| captures && self.groups < GROUPS);
        self.groups += usize::from(captures);
        let body = self.alternatives(depth)?;
        self.ignores_case = outer_case;
        match (inner, slot) {
            _ if !self.eat(")") => Err(UNCLOSED),
            (Some(kind), _) => wrapped(kind, body),
            (_, Some(slot)) => Ok([&[Step::Save(slot)], &body[..], &[Step::Save(slot + 1)]].concat()),
            _ => Ok(body),
        }
    }

    /// Parses the flags after a `(?`, and returns the `:` or `)` that ends them.
    fn flags(&mut self) -> Result<u8> {
        let mut turns_on = true;
        loop {
            match self.next()? {
                b'i' => self.ignores_case = turns_on,
                b's' if turns_on => {}
                b'-' => turns_on = false,
                end @ (b':' | b')') => return Ok(end),
                _ => return Err(Invalid::Syntax("this kind of group or flag is not supported")),
            }
        }
    }

    /// `byte` is the one after the backslash.
    fn escaped(&mut self, byte: u8) -> Result<Escaped> {
        let is_member: fn(u8) -> bool = match byte {
            b'd' | b'D' => |byte| byte.is_ascii_digit(),
            b'w' | b'W' => is_word,
            b's' | b'S' => |byte| matches!(byte, b'\t'..=b'\r' | b' '),
            b'h' | b'H' => |byte| matches!(byte, b'\t' | b' ' | 0xa0),
            b'v' | b'V' => |byte| matches!(byte, b'\n'..=b'\r' | 0x85),
            _ => return self.escaped_byte(byte).map(Escaped::Byte),
        };
        self.budget.spend(SET_COST)?;
        Ok(Escaped::Set(ByteSet::of(|member| is_member(member) == byte.is_ascii_lowercase())))
    }

    fn escaped_byte(&mut self, byte: u8) -> Result<u8> {
        Ok(match byte {
            b'a' => 0x07,
            b'b' => 0x08,
            b'e' => 0x1b,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'x' if !self.rest.starts_with(b"{") => self.two_digits(16),
            b'0' => self.two_digits(8),
            _ if byte.is_ascii_alphanumeric() => return Err(Invalid::Syntax("this escape is not supported")),
            _ => byte,
        })
    }

    /// Parses a number of up to two digits.
    fn two_digits(&mut self, radix: u32) -> u8 {
        let length = self.rest.iter().take(2).take_while(|byte| char::from(**byte).is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        u8::from_str_radix(&String::from_utf8_lossy(digits), radix).unwrap_or(0)
    }

    /// Parses a character class, from after its `[` up to and including its `]`.
    fn class(&mut self) -> Result<ByteSet> {
        self.budget.spend(SET_COST)?;
        let is_negated = self.eat("^");
        let mut set = ByteSet::default();
        // A `]` that comes first is a member.
        loop {
            match self.member()? {
                Escaped::Set(members) => set = set.union(members),
                Escaped::Byte(first) if matches!(self.rest, [b'-', last, ..] if *last != b']') => {
                    self.eat("-");
                    self.budget.spend(SET_COST)?;
                    match self.member()? {
                        Escaped::Byte(last) if first <= last => {
                            set = set.union(ByteSet::of(|byte| (first..=last).contains(&byte)));
                        }
                        _ => return Err(Invalid::Syntax("a range in a class is reversed, or has no end")),
                    }
                }
                Escaped::Byte(byte) => set.insert(byte),
            }
            if self.eat("]") {
                break;
            }
        }
        if self.ignores_case {
            set =
                ByteSet::of(|byte| set.contains(byte.to_ascii_lowercase()) || set.contains(byte.to_ascii_uppercase()));
        }
        Ok(if is_negated { set.complement() } else { set })
    }

    fn member(&mut self) -> Result<Escaped> {
        type IsMember = fn(&u8) -> bool;
        const NAMED: [(&str, IsMember); 13] = [
            ("[:alnum:]", u8::is_ascii_alphanumeric),
            ("[:alpha:]", u8::is_ascii_alphabetic),
            ("[:ascii:]", u8::is_ascii),
            ("[:blank:]", |byte| b" \t".contains(byte)),
            ("[:cntrl:]", u8::is_ascii_control),
            ("[:digit:]", u8::is_ascii_digit),
            ("[:graph:]", u8::is_ascii_graphic),
            ("[:lower:]", u8::is_ascii_lowercase),
            ("[:print:]", |byte| (b' '..=b'~').contains(byte)),
            ("[:punct:]", u8::is_ascii_punctuation),
            ("[:space:]", |byte| matches!(byte, b'\t'..=b'\r' | b' ')),
            ("[:upper:]", u8::is_ascii_uppercase),
            ("[:xdigit:]", u8::is_ascii_hexdigit),
        ];
        if let Some((_, is_member)) = NAMED.into_iter().find(|(name, _)| self.eat(name)) {
            self.budget.spend(SET_COST)?;
            return Ok(Escaped::Set(ByteSet::of(|byte| is_member(&byte))));
        } else if self.rest.starts_with(b"[:^") || self.rest.starts_with(b"[:word:]") {
            return Err(Invalid::Syntax("this name of a class is not supported"));
        }
        match self.next()? {
            b'\\' => self.next().and_then(|byte| self.escaped(byte)),
            byte => Ok(Escaped::Byte(byte)),
        }
    }

    /// The minimum and maximum count, if a quantifier comes next. A `{` that starts none is a literal.
    fn quantifier(&mut self) -> Option<(u16, u16)> {
        const LONGEST: usize = "{65535,65535}".len();
        let (counts, length) = match self.rest.first()? {
            b'*' => ((0, u16::MAX), 1),
            b'+' => ((1, u16::MAX), 1),
            b'?' => ((0, 1), 1),
            b'{' => {
                let end = self.rest.iter().take(LONGEST).position(|byte| *byte == b'}')?;
                let inside = str::from_utf8(&self.rest[1..end]).ok()?;
                let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
                ((min.parse().ok()?, if max.is_empty() { u16::MAX } else { max.parse().ok()? }), end + 1)
            }
            _ => return None,
        };
        self.rest = &self.rest[length..];
        Some(counts)
    }

    /// Applies the quantifier that follows an atom, if one does.
    fn repeated(&mut self, atom: Vec<Step>) -> Result<Vec<Step>> {
        let Some((min, max)) = self.quantifier() else { return Ok(atom) };
        if min > max {
            return Err(Invalid::Syntax("the counts of a quantifier are reversed"));
        }
        let is_lazy = self.eat("?");
        let is_possessive = !is_lazy && self.eat("+");
        let steps = match atom[..] {
            [Step::Span { set, min: 1, max: 1 }] if !is_lazy => vec![Step::Span { set, min, max }],
            _ => self.unrolled(&atom, min, max, is_lazy)?,
        };
        if is_possessive { wrapped(Inner::Atomic, steps) } else { Ok(steps) }
    }

    fn unrolled(&mut self, atom: &[Step], min: u16, max: u16, is_lazy: bool) -> Result<Vec<Step>> {
        let enter_or_skip = |skip| if is_lazy { Step::Split(skip, 1) } else { Step::Split(1, skip) };
        let optional = if max == u16::MAX { 1 } else { usize::from(max - min) };
        self.pay((atom.len() + 3).saturating_mul(usize::from(min) + optional))?;
        let mut steps = atom.repeat(min.into());
        if max == u16::MAX {
            let slot = self.slots.try_into().map_err(|_| TOO_LARGE)?;
            self.slots += 1;
            steps.extend([enter_or_skip(offset(atom.len() + 3)?), Step::Save(slot)]);
            steps.extend(atom);
            steps.push(Step::Repeat { slot, back: -offset(atom.len() + 2)? });
        } else {
            for left in (1..=optional).rev() {
                steps.push(enter_or_skip(offset(left * (atom.len() + 1))?));
                steps.extend(atom);
            }
        }
        Ok(steps)
    }
}
