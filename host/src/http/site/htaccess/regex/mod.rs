//! Regular expressions as Apache has them: PCRE's syntax, on bytes, with `.` matching any byte and `$` only the end.
//!
//! This is an engine of our own because tenants write the patterns and they run on the shared HTTP threads. All the
//! compiling and matching for one request must therefore stop at one `Budget`, and no crate offers that with Apache's
//! syntax:
//!
//! - `regex` and `regex-lite` run in linear time, but have no look-around or back-references. The stock files of Drupal
//!   and Nextcloud use look-ahead.
//! - `fancy-regex` has both, but limits only the backtracking of a single match. It does not count compiling or forward
//!   scanning, nor report what a match has cost, so a file of many patterns would be unbounded.
//! - PCRE2 also limits one match at a time, and would run a hostile pattern through C code outside the sandbox.
//!
//! This backtracking matcher pays for every step from the budget. A property test compares it with `regex-lite`.

mod compile;

pub use compile::Invalid;

use super::budget::{Budget, Exhausted};
use std::ops::Range;

/// `$0` to `$9`. Later groups match, but nothing can refer to them.
const GROUPS: usize = 10;

/// The limit on the backtracking stack, which bounds the memory of a match.
const MAX_FRAMES: usize = 64 << 10;

/// The longest text that a look-behind can match, as in PCRE.
const MAX_LOOK_BEHIND: usize = 255;

const UNSET: usize = usize::MAX;

pub struct Regex {
    program: Vec<Step>,
    sets: Vec<ByteSet>,
    /// How many positions a match records: two for each group, and then one for each loop.
    slots: usize,
    /// Whether a match from a later start is impossible once the first has failed.
    is_anchored: bool,
    /// What a match can start with, if it cannot be empty.
    first_bytes: Option<ByteSet>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct ByteSet([u64; 4]);

impl ByteSet {
    fn of(is_member: impl Fn(u8) -> bool) -> Self {
        let mut set = Self::default();
        for byte in (0..=u8::MAX).filter(|byte| is_member(*byte)) {
            set.insert(byte);
        }
        set
    }

    fn insert(&mut self, byte: u8) {
        self.0[usize::from(byte / 64)] |= 1 << (byte % 64);
    }

    fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
    }

    fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] | other.0[index]))
    }

    fn complement(self) -> Self {
        Self(self.0.map(|bits| !bits))
    }
}

/// Offsets count from the step that has them, so that a part of a program can be moved and repeated.
#[derive(Clone, Copy)]
enum Step {
    /// Matches either byte. The two differ only if case is ignored.
    Byte(u8, u8),
    /// Matches bytes of a set greedily, and gives them back one by one on backtracking. A `max` of `u16::MAX` is
    /// unbounded.
    Span {
        set: u16,
        min: u16,
        max: u16,
    },
    /// Tries the first, and then the second.
    Split(i32, i32),
    Jump(i32),
    /// Records the position in a slot.
    Save(u16),
    /// Ends a round of a loop, and goes back for another unless the position is still the one in the slot.
    Repeat {
        slot: u16,
        back: i32,
    },
    Start,
    End,
    WordBoundary(bool),
    BackReference {
        group: u8,
        ignores_case: bool,
    },
    /// Matches the steps that follow, up to their own `Accept`, and then continues at `after`.
    Inner {
        kind: Inner,
        after: i32,
    },
    Accept,
}

#[derive(Clone, Copy, PartialEq)]
enum Inner {
    Atomic,
    Ahead { expected: bool },
    Behind { expected: bool },
}

/// An entry of the backtracking stack.
enum Frame {
    /// Resume at a step from each of these positions, the last first.
    Resume {
        step: usize,
        positions: Range<usize>,
    },
    Restore {
        slot: usize,
        position: usize,
    },
}

/// The positions of a match's groups in its text.
#[derive(Default)]
pub struct Groups(Vec<usize>);

impl Groups {
    /// Empty for a group that took no part.
    pub fn get<'t>(&self, group: usize, text: &'t [u8]) -> &'t [u8] {
        self.range(group).and_then(|range| text.get(range)).unwrap_or_default()
    }

    pub fn range(&self, group: usize) -> Option<Range<usize>> {
        Some(*self.0.get(2 * group)?..*self.0.get(2 * group + 1)?)
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn moved(step: usize, offset: i32) -> usize {
    step.wrapping_add_signed(offset as isize)
}

impl Regex {
    /// The leftmost match.
    pub fn find(&self, text: &[u8], budget: &Budget) -> Result<Option<Groups>, Exhausted> {
        let last_start = if self.is_anchored { 0 } else { text.len() };
        budget.spend(last_start + self.slots)?;
        let slots = Groups(vec![UNSET; self.slots]);
        let mut matcher = Matcher { regex: self, text, budget, slots, frames: Vec::new() };
        for start in 0..=last_start {
            if self.first_bytes.is_some_and(|set| !text.get(start).is_some_and(|byte| set.contains(*byte))) {
                continue;
            }
            if let Some(end) = matcher.run(0, start, None)? {
                matcher.slots.0[..2].copy_from_slice(&[start, end]);
                return Ok(Some(matcher.slots));
            }
        }
        Ok(None)
    }

    pub fn is_match(&self, text: &[u8], budget: &Budget) -> Result<bool, Exhausted> {
        Ok(self.find(text, budget)?.is_some())
    }
}

struct Matcher<'a> {
    regex: &'a Regex,
    text: &'a [u8],
    budget: &'a Budget,
    slots: Groups,
    frames: Vec<Frame>,
}

impl Matcher<'_> {
    /// Runs from a step to its `Accept`, and returns the position there. With `end`, no other position is accepted.
    fn run(&mut self, mut step: usize, mut at: usize, end: Option<usize>) -> Result<Option<usize>, Exhausted> {
        let base = self.frames.len();
        loop {
            self.budget.spend(1)?;
            if self.frames.len() > MAX_FRAMES {
                return Err(Exhausted);
            }
            if matches!(self.regex.program[step], Step::Accept) && end.is_none_or(|end| end == at) {
                return Ok(Some(at));
            }
            let Some(next) = self.advance(step, at)?.or_else(|| self.backtrack(base)) else { return Ok(None) };
            (step, at) = next;
        }
    }

    /// Executes one step, and returns the next step and position unless it fails.
    fn advance(&mut self, step: usize, at: usize) -> Result<Option<(usize, usize)>, Exhausted> {
        let rest = &self.text[at..];
        let length = match self.regex.program[step] {
            Step::Byte(one, other) => rest.first().filter(|byte| **byte == one || **byte == other).map(|_| 1),
            Step::Span { set, min, max } => {
                let set = &self.regex.sets[usize::from(set)];
                let most = if max == u16::MAX { usize::MAX } else { usize::from(max) };
                let length = rest.iter().take(most).take_while(|byte| set.contains(**byte)).count();
                self.budget.spend(length)?;
                self.push_choice(step + 1, at + usize::from(min)..at + length);
                Some(length).filter(|length| *length >= usize::from(min))
            }
            Step::Split(first, second) => {
                self.push_choice(moved(step, second), at..at + 1);
                return Ok(Some((moved(step, first), at)));
            }
            Step::Jump(offset) => return Ok(Some((moved(step, offset), at))),
            Step::Save(slot) => {
                let slot = usize::from(slot);
                let position = std::mem::replace(&mut self.slots.0[slot], at);
                self.frames.push(Frame::Restore { slot, position });
                Some(0)
            }
            Step::Repeat { slot, .. } if self.slots.0[usize::from(slot)] == at => Some(0),
            Step::Repeat { back, .. } => return Ok(Some((moved(step, back), at))),
            Step::Start => (at == 0).then_some(0),
            Step::End => rest.is_empty().then_some(0),
            Step::WordBoundary(expected) => {
                let [before, after] =
                    [self.text[..at].last(), rest.first()].map(|byte| byte.copied().is_some_and(is_word));
                ((before != after) == expected).then_some(0)
            }
            Step::BackReference { group, ignores_case } => {
                let earlier = self.slots.range(group.into()).and_then(|range| self.text.get(range));
                self.budget.spend(earlier.map_or(0, <[u8]>::len))?;
                let is_repeated = |earlier: &&[u8]| match rest.get(..earlier.len()) {
                    Some(next) if ignores_case => next.eq_ignore_ascii_case(earlier),
                    next => next == Some(*earlier),
                };
                earlier.filter(is_repeated).map(<[u8]>::len)
            }
            Step::Inner { kind, after } => {
                return Ok(self.inner(kind, step + 1, at)?.map(|at| (moved(step, after), at)));
            }
            Step::Accept => None,
        };
        Ok(length.map(|length| (step + 1, at + length)))
    }

    fn push_choice(&mut self, step: usize, positions: Range<usize>) {
        if !positions.is_empty() {
            self.frames.push(Frame::Resume { step, positions });
        }
    }

    /// Returns to the last choice above `base` that is still open.
    fn backtrack(&mut self, base: usize) -> Option<(usize, usize)> {
        while self.frames.len() > base {
            match self.frames.pop()? {
                Frame::Restore { slot, position } => self.slots.0[slot] = position,
                Frame::Resume { step, mut positions } => {
                    let at = positions.next_back()?;
                    self.push_choice(step, positions);
                    return Some((step, at));
                }
            }
        }
        None
    }

    /// The position at which to continue, if the look-around or atomic group matches. Backtracking never re-enters it.
    fn inner(&mut self, kind: Inner, step: usize, at: usize) -> Result<Option<usize>, Exhausted> {
        let base = self.frames.len();
        let is_behind = matches!(kind, Inner::Behind { .. });
        let first_start = if is_behind { at.saturating_sub(MAX_LOOK_BEHIND) } else { at };
        let mut end = None;
        for start in (first_start..=at).rev() {
            end = self.run(step, start, is_behind.then_some(at))?;
            if end.is_some() {
                break;
            }
        }
        self.budget.spend(self.frames.len() - base)?;
        let own = self.frames.split_off(base);
        self.frames.extend(own.into_iter().filter(|frame| matches!(frame, Frame::Restore { .. })));
        Ok(match kind {
            Inner::Atomic => end,
            Inner::Ahead { expected } | Inner::Behind { expected } => (end.is_some() == expected).then_some(at),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    fn compiled(pattern: &str) -> Regex {
        Regex::new(pattern.as_bytes(), false, &Budget::large()).expect("the pattern is valid")
    }

    /// No loop in it can match nothing, since engines differ on what such a loop captures.
    fn pattern() -> impl Strategy<Value = String> {
        let chunk = "(\\^|\\\\b|\\.\\*|b\\?)?(a|B|\\.|\\[ab\\]|\\[\\^a\\]|\\\\w|/)((\\+|\\{2\\}|\\{1,2\\})\\??)?\\$?";
        chunk.prop_recursive(3, 12, 2, |inner| {
            prop_oneof![
                (inner.clone(), "\\|?", inner.clone()).prop_map(|(one, bar, other)| format!("{one}{bar}{other}")),
                ("(\\?:|\\?i:)?", inner, "((\\*|\\+|\\?|\\{0,2\\})\\??)?")
                    .prop_map(|(kind, inner, count)| format!("({kind}{inner}){count}[ab/]")),
            ]
        })
    }

    #[test]
    fn a_pattern_matches_and_captures_what_a_library_does() {
        let matches = std::cell::Cell::new(0);
        property::check((pattern(), "[abAB/]{0,8}"), |(pattern, text)| {
            let expected = regex_lite::Regex::new(&pattern)?.captures(&text);
            let found = compiled(&pattern).find(text.as_bytes(), &Budget::large()).expect("the text is short");
            prop_assert_eq!(found.is_some(), expected.is_some());
            if let Some((found, expected)) = found.zip(expected) {
                matches.set(matches.get() + 1);
                for group in 0..GROUPS {
                    let expected = expected.get(group).map_or("", |group| group.as_str());
                    prop_assert_eq!(found.get(group, text.as_bytes()), expected.as_bytes(), "group {}", group);
                }
            }
            Ok(())
        });
        assert!(matches.get() > 100);
    }

    #[test]
    fn what_the_library_lacks_works_as_in_pcre() {
        for (pattern, matching, other) in [
            (r"^\.(?!well-known)", ".git", ".well-known"),
            (r"a(?=b)", "ab", "ac"),
            (r"(?<!\.min)\.js$", "a.js", "a.min.js"),
            (r"(?<=^|/)tmp", "a/tmp", "atmp"),
            (r"^(.+)::\1$", "ab::ab", "ab::ac"),
            (r"^(?>a+)ab|c", "c", "aab"),
            (r"^a++ab|c", "c", "aab"),
            (r"^(a*)*b", "aab", "aa"),
            (r"\.(?i)php$", "a.PhP", "a.phps"),
            (r"^[]\w-][[:digit:]\x41]{2}{x}", "]1A{x}", "-1B{x}"),
            (r"^(?P<name>a)(?#note)\Q.*\E", "a.*", "ab"),
        ] {
            let results = [matching, other].map(|text| compiled(pattern).is_match(text.as_bytes(), &Budget::small()));
            assert_eq!(results, [Ok(true), Ok(false)], "{pattern}");
        }
    }

    #[test]
    fn any_text_is_a_pattern_or_is_refused() {
        property::check(("[]\\[()?*+|^$\\\\{},:<=!>a1iQx-]{0,12}", "[a1]{0,6}"), |(pattern, text)| {
            if let Ok(regex) = Regex::new(pattern.as_bytes(), true, &Budget::small())
                && let Ok(Some(groups)) = regex.find(text.as_bytes(), &Budget::small())
            {
                prop_assert!(groups.range(0).and_then(|range| text.get(range)).is_some());
            }
            Ok(())
        });
    }

    #[test]
    fn the_budget_ends_a_match_or_a_pattern_that_explodes() {
        assert_eq!(
            compiled("^(a+)+$").is_match(format!("{}b", "a".repeat(64)).as_bytes(), &Budget::small()),
            Err(Exhausted)
        );
        assert!(matches!(Regex::new(b"(((ab){999}){999}){999}", false, &Budget::large()), Err(Invalid::Exhausted)));
        assert_eq!(compiled("(.*)needle").is_match(&[b'a'; 8192], &Budget::small()), Ok(false));
    }
}
