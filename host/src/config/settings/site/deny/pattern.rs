//! The pattern of a deny rule.
//!
//! Tenants write these patterns, and they run on the HTTP threads. A glob library's time also grows with the pattern,
//! so this uses the bit-parallel Shift-And algorithm: each step of a pattern is one bit of a `u128`, and each byte of a
//! path costs a few instructions.

use anyhow::{Result, bail, ensure};
use std::str::Chars;

/// The longest pattern, since each step needs a bit.
pub const MAX_BYTES: usize = u128::BITS as usize;

/// Bit N is set if the path's first N + 1 segments match.
pub type Levels = u64;

#[derive(Clone, PartialEq)]
pub struct Pattern {
    /// For each byte, an index into `masks`. A mask has the bits of the steps that accept that byte.
    mask_index: Box<[u8; 256]>,
    masks: Vec<u128>,
    /// The steps that have a `*` after them, and those that have a `**/`.
    before_star: u128,
    before_any_depth: u128,
    starts_with_star: bool,
    starts_at_any_depth: bool,
    last_step: u128,
}

type ByteSet = [bool; 256];

fn only(byte: u8) -> ByteSet {
    std::array::from_fn(|other| other == usize::from(byte))
}

fn all_but_slash() -> ByteSet {
    only(b'/').map(|is_slash| !is_slash)
}

/// Lowers ASCII, and replaces what a file system that ignores case takes for ASCII.
pub fn fold(text: &[u8]) -> Vec<u8> {
    let mut folded = Vec::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            let mut buffer = [0; 4];
            folded.extend_from_slice(match character {
                'ſ' => b"s",
                'ß' | 'ẞ' => b"ss",
                '\u{212a}' => b"k",
                'ﬀ' => b"ff",
                'ﬁ' => b"fi",
                'ﬂ' => b"fl",
                'ﬃ' => b"ffi",
                'ﬄ' => b"ffl",
                'ﬅ' | 'ﬆ' => b"st",
                '\u{37e}' => b";",
                '\u{1fef}' => b"`",
                _ => character.to_ascii_lowercase().encode_utf8(&mut buffer).as_bytes(),
            });
        }
        folded.extend_from_slice(chunk.invalid());
    }
    folded
}

impl Pattern {
    /// `text` has at most `MAX_BYTES`, and no trailing slash. With `folds`, the pattern ignores case, and paths must go
    /// through `fold` first.
    pub fn new(text: &str, folds: bool) -> Result<Self> {
        let mut pattern = Self {
            mask_index: Box::new([0; 256]),
            masks: Vec::new(),
            before_star: 0,
            before_any_depth: 0,
            starts_with_star: false,
            starts_at_any_depth: !text.contains('/'),
            last_step: 0,
        };
        let mut masks = [0; 256];
        let mut segments = text.trim_start_matches('/').split('/').peekable();
        while let Some(segment) = segments.next() {
            let is_last = segments.peek().is_none();
            if segment == "**" {
                pattern.before_any_depth |= pattern.last_step;
                pattern.starts_at_any_depth |= pattern.last_step == 0;
                if !is_last {
                    continue;
                }
            }
            pattern.add_segment(segment, folds, &mut masks)?;
            if !is_last {
                pattern.add_step(only(b'/'), &mut masks);
            }
        }
        pattern.masks = masks.to_vec();
        pattern.masks.sort_unstable();
        pattern.masks.dedup();
        pattern.masks.shrink_to_fit();
        let kind = |steps| u8::try_from(pattern.masks.partition_point(|other| *other < steps)).unwrap_or_default();
        *pattern.mask_index = masks.map(kind);
        Ok(pattern)
    }

    fn add_step(&mut self, bytes: ByteSet, masks: &mut [u128; 256]) {
        self.last_step = (self.last_step << 1).max(1);
        for (steps, is_accepted) in masks.iter_mut().zip(bytes) {
            if is_accepted {
                *steps |= self.last_step;
            }
        }
    }

    fn add_segment(&mut self, segment: &str, folds: bool, masks: &mut [u128; 256]) -> Result<()> {
        // No segment of a path is empty.
        let mut rest = if segment.bytes().all(|byte| byte == b'*') { "?*" } else { segment }.chars();
        while let Some(character) = rest.next() {
            match character {
                '*' if self.last_step == 0 => self.starts_with_star = true,
                '*' => self.before_star |= self.last_step,
                '?' => self.add_step(all_but_slash(), masks),
                '[' => self.add_step(class(&mut rest, folds)?, masks),
                _ => {
                    let Some(literal) = (if character == '\\' { rest.next() } else { Some(character) }) else {
                        bail!("a backslash cannot come before `/` or at the end: remove it")
                    };
                    let bytes = literal.to_string().into_bytes();
                    for byte in if folds { fold(&bytes) } else { bytes } {
                        self.add_step(only(byte), masks);
                    }
                }
            }
        }
        Ok(())
    }

    /// `path` is relative, with no empty segment and at most `Levels::BITS` segments.
    pub fn levels(&self, path: &[u8]) -> Levels {
        let mut reached = 0u128;
        let mut resumable = 0;
        let mut is_at_start = true;
        let mut levels = 0;
        let advance = |reached: u128, is_at_start, byte: u8| {
            (reached << 1 | u128::from(is_at_start)) & self.masks[usize::from(self.mask_index[usize::from(byte)])]
        };
        for (level, segment) in (0..Levels::BITS).zip(path.split(|byte| *byte == b'/')) {
            for byte in segment {
                if reached == 0 && !is_at_start {
                    break;
                }
                reached = advance(reached, is_at_start, *byte) | reached & self.before_star;
                is_at_start &= self.starts_with_star;
            }
            levels |= Levels::from(reached & self.last_step != 0) << level;
            reached = advance(reached, false, b'/');
            resumable |= reached & self.before_any_depth;
            (reached, is_at_start) = (reached | resumable, self.starts_at_any_depth);
        }
        levels
    }
}

/// Parses a character class, from after its `[` up to and including its `]`.
fn class(rest: &mut Chars, folds: bool) -> Result<ByteSet> {
    let text = rest.as_str();
    let (is_negated, text) = text.strip_prefix(['!', '^']).map_or((false, text), |text| (true, text));
    // A `]` that comes first is a member.
    let Some(end) = text.bytes().skip(1).position(|byte| byte == b']') else {
        bail!("a `[` has no `]`, or a `/` before it: a class stays within one name, and `\\[` is a plain bracket")
    };
    let mut members = &text.as_bytes()[..=end];
    *rest = text[end + 2..].chars();
    ensure!(members.is_ascii(), "a class matches one byte, so it can hold only ASCII");
    ensure!(!members.contains(&b'\\'), "a class cannot hold a backslash");
    ensure!(
        !members.windows(2).any(|pair| pair == b"[:"),
        "a class cannot hold a POSIX name: write ranges, like `a-z`"
    );
    let mut set = [false; 256];
    while let Some(first) = members.first() {
        let (last, after) = match members {
            [_, b'-', _, b'-', ..] => bail!("a `-` follows a range: move it to the start of the class"),
            [_, b'-', last, after @ ..] => (last, after),
            _ => (first, &members[1..]),
        };
        ensure!(first <= last, "the range `{}-{}` is reversed", char::from(*first), char::from(*last));
        for byte in *first..=*last {
            ensure!(
                !(folds && is_negated && byte.is_ascii_alphabetic()),
                "this rule ignores case, so a negated class cannot name a letter: use a `!` rule for the exception"
            );
            set[usize::from(if folds { byte.to_ascii_lowercase() } else { byte })] = true;
        }
        members = after;
    }
    Ok(std::array::from_fn(|byte| set[byte] != is_negated && byte != usize::from(b'/')))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use globset::GlobBuilder;
    use proptest::prelude::*;

    #[test]
    fn a_pattern_matches_what_a_glob_library_does() {
        let segment = prop_oneof![4 => "\\*?((a|b|\\?|\\[a-b\\]|\\[!a\\])\\*?){1,2}", 1 => "\\*{1,2}"];
        let cases = (any::<bool>(), prop::collection::vec(segment, 1..4), prop::collection::vec("[abc]{1,3}", 1..5));
        let matches = std::cell::Cell::new(0);
        property::check(cases, |(is_anchored, segments, path)| {
            let text = segments.join("/");
            let pattern = Pattern::new(&format!("{}{text}", if is_anchored { "/" } else { "" }), false);
            let levels = pattern.expect("the pattern is valid").levels(path.join("/").as_bytes());
            // The library's negated classes take a slash.
            let glob = format!("{}{text}", if is_anchored || segments.len() > 1 { "" } else { "**/" });
            let glob = GlobBuilder::new(&glob.replace("[!a]", "[!a/]")).literal_separator(true).build()?;
            for level in 0..path.len() {
                let is_match = glob.compile_matcher().is_match(path[..=level].join("/"));
                matches.set(matches.get() + u32::from(is_match));
                prop_assert_eq!(levels >> level & 1 == 1, is_match, "at level {}", level);
            }
            Ok(())
        });
        assert!(matches.get() > 100);
    }

    #[test]
    fn the_longest_pattern_fits() -> Result<()> {
        let name = "a".repeat(MAX_BYTES);
        let pattern = Pattern::new(&name, true)?;
        assert_eq!((pattern.levels(name.as_bytes()), pattern.levels(&name.as_bytes()[1..])), (1, 0));
        Ok(())
    }
}
