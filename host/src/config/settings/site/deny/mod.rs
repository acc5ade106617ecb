//! The rules of `.oxphpdeny` and of a tenant's `deny`. Their syntax is close to that of `.gitignore`.

mod pattern;

use crate::config::parse::Scalar;
use anyhow::{Context, Result, ensure};
use pattern::{Levels, MAX_BYTES, Pattern, fold};

pub const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_RULES: usize = 256;

/// A path is `TooLong` to match if it has more segments than this, or if its length times its segments exceeds
/// `MAX_WORK`.
const MAX_SEGMENTS: usize = Levels::BITS as usize;
const MAX_WORK: usize = 128 << 10;

/// From the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Allow,
    /// Send the request to the entry script.
    Route,
    Deny,
}

#[derive(Clone, PartialEq)]
pub struct Rule {
    pub action: Action,
    /// The rule as it was written.
    pub text: String,
    /// The rule's line in its file, or 0 for a rule in a manifest.
    pub line: usize,
    pattern: Pattern,
    is_for_folders: bool,
}

impl Scalar for Rule {
    type Value = Self;

    fn parse(line: &str) -> Result<Self> {
        let bare = line.trim_end_matches(' ');
        let escapes_space = bare.len() < line.len() && (bare.len() - bare.trim_end_matches('\\').len()) % 2 == 1;
        let text = &line[..bare.len() + usize::from(escapes_space)];
        ensure!(text.len() <= MAX_BYTES, "a rule has at most {MAX_BYTES} bytes");
        ensure!(!text.contains('\0'), "it has a zero byte: save the file as UTF-8");
        ensure!(!text.contains('\r'), "it has a lone carriage return: save the file with LF or CRLF line ends");
        ensure!(!text.ends_with('\t'), "remove the tab at its end");
        ensure!(!text.contains("//"), "no path has `//`: write one slash");
        ensure!(!text.starts_with("!>"), "a rule cannot both allow and route: write `!\\>` for a name with `>`");
        let (action, written) = match (text.strip_prefix('!'), text.strip_prefix('>')) {
            (Some(rest), _) => (Action::Allow, rest),
            (_, Some(rest)) => (Action::Route, rest.trim_start_matches([' ', '\t'])),
            _ => (Action::Deny, text),
        };
        ensure!(!written.is_empty(), "write a pattern, like `vendor/`");
        ensure!(!written.starts_with([' ', '\t']), "remove the blank at the start of the pattern");
        refuse_other_syntax(written)?;
        // A bare `/` must match nothing, since the root has no name. No path has a zero byte, so that pattern serves.
        let name = if written == "/" { "\0" } else { written.trim_end_matches('/') };
        let pattern = Pattern::new(name, action != Action::Allow)?;
        Ok(Self { action, text: text.to_owned(), line: 0, pattern, is_for_folders: written.ends_with('/') })
    }
}

/// Rejects a pattern in another program's syntax, which would otherwise be valid and silently protect nothing.
fn refuse_other_syntax(pattern: &str) -> Result<()> {
    // Mask the escaped characters, so that only unescaped ones are checked.
    let mut plain = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            plain.push(character);
            continue;
        }
        let starts_a_name = |next: char| next.is_alphanumeric() || "_*\\".contains(next);
        ensure!(!characters.next().is_some_and(starts_a_name), "a backslash does not separate folders: write `/`");
        plain.push('_');
    }
    let has = |parts: &[&str]| parts.iter().any(|part| plain.contains(part));
    ensure!(!has(&[" #", "\t#"]), "a comment needs a line of its own: move it, or write `\\#` for a name with `#`");
    let has_choice =
        plain.split('{').skip(1).any(|rest| rest.split_once('}').is_some_and(|(inside, _)| inside.contains(',')));
    ensure!(!has_choice, "braces do not offer a choice: write a rule for each, or `\\{{` for a name with `{{`");
    ensure!(!has(&[",*", ", *", " *.", "\t*."]), "a rule has one pattern: write a rule for each");
    ensure!(!plain.starts_with(['"', '\'']), "remove the quotes, or write a backslash before one that is in the name");
    ensure!(!plain.starts_with('^') && !plain.ends_with('$'), "a rule is not a regular expression: write `/` and `*`");
    ensure!(
        !plain.split('/').any(|segment| segment == "." || segment == ".."),
        "no path has `.` or `..`: start with `/` for the document root"
    );
    Ok(())
}

pub fn parse_file(bytes: &[u8]) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for (line, bytes) in (1..).zip(bytes.split(|byte| *byte == b'\n')) {
        let mut add = || {
            let text = str::from_utf8(bytes).ok().context("save the file as UTF-8")?;
            let text = text.trim_start_matches('\u{feff}').trim_end_matches('\r');
            if !text.trim().is_empty() && (!text.starts_with('#') || text.contains('\r')) {
                ensure!(rules.len() < MAX_RULES, "there may be at most {MAX_RULES} rules");
                rules.push(Rule { line, ..Rule::parse(text)? });
            }
            Ok(())
        };
        add().with_context(|| format!("line {line}"))?;
    }
    Ok(rules)
}

/// Whether a `!` rule allows the file at `path` by its name. A rule for a whole folder, such as `!public/**`, does not
/// count.
pub fn allows_by_name(rules: &[Rule], path: &[u8]) -> bool {
    let level = path.iter().filter(|byte| **byte == b'/').count();
    let has_name =
        |rule: &Rule| rule.text[1..].rsplit('/').next().is_some_and(|name| name.contains(|letter| letter != '*'));
    let allows =
        |rule: &Rule| rule.action == Action::Allow && has_name(rule) && rule.pattern.levels(path) >> level & 1 == 1;
    level < MAX_SEGMENTS && rules.iter().any(allows)
}

pub struct TooLong;

/// The rule that denies or routes `path`, which is relative and has no empty segment. `script` is the number of leading
/// segments that name a script to run, which is then also matched as a file.
pub fn matching_rule<'a>(
    rules: &'a [Rule],
    path: &[u8],
    ends_in_slash: bool,
    script: Option<usize>,
) -> Result<Option<&'a Rule>, TooLong> {
    if path.is_empty() || rules.iter().all(|rule| rule.action == Action::Allow) {
        return Ok(None);
    }
    let segments = path.split(|byte| *byte == b'/').count();
    if segments > MAX_SEGMENTS || segments * path.len() > MAX_WORK {
        return Err(TooLong);
    }
    let folded = fold(path);
    let levels = |rule: &Rule| rule.pattern.levels(if rule.action == Action::Allow { path } else { &folded });
    let matching: Vec<_> = rules.iter().map(|rule| (rule, levels(rule))).filter(|(_, levels)| *levels != 0).collect();
    let last_match = |(level, is_folder): (usize, bool)| {
        matching.iter().rfind(|(rule, levels)| levels >> level & 1 == 1 && (is_folder || !rule.is_for_folders))
    };
    let as_folders = (0..segments - usize::from(!ends_in_slash)).map(|level| (level, true));
    let as_files = script.into_iter().chain([segments]).map(|segments| (segments - 1, false));
    let decisive = as_folders.chain(as_files).filter_map(last_match).map(|(rule, _)| *rule);
    Ok(decisive.filter(|rule| rule.action != Action::Allow).min_by_key(|rule| std::cmp::Reverse(rule.action)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    const RULES: &str = "((!|> )?/?(a|B|\\*|\\*\\*|\\?b)(/(a|b|\\*|\\*\\*))?/?\n){1,5}";

    fn action(rules: &str, path: &str, ends_in_slash: bool) -> Action {
        let rules = parse_file(rules.as_bytes()).expect("the rules are valid");
        matching_rule(&rules, path.as_bytes(), ends_in_slash, None)
            .ok()
            .flatten()
            .map_or(Action::Allow, |rule| rule.action)
    }

    #[test]
    fn what_holds_for_a_folder_holds_below_it_and_in_any_case() {
        property::check((RULES, "[ab]{1,2}(/[ab]{1,2}){0,2}", "(/[ab]{1,2}){2}"), |(rules, folder, below)| {
            let file = action(&rules, &folder, false);
            prop_assert!(action(&rules, &folder, true) >= file);
            let denials = rules.replace('!', "");
            prop_assert_eq!(action(&denials, &folder.to_uppercase(), false), action(&denials, &folder, false));
            let deeper =
                action(&format!("{rules}!**\n/{folder}/\n!/{folder}/**\n"), &format!("{folder}{below}"), false);
            prop_assert_eq!(deeper, Action::Deny);
            Ok(())
        });
    }

    #[test]
    fn a_file_gives_the_same_rules_however_it_is_saved() {
        property::check(RULES, |clean| {
            let saved = format!("\u{feff}# Rules\r\n\r\n{}", clean.replace('\n', "  \r\n"));
            let rules = |text: &str| {
                parse_file(text.as_bytes())
                    .ok()
                    .map(|rules| rules.into_iter().map(|rule| Rule { line: 0, ..rule }).collect::<Vec<_>>())
            };
            prop_assert!(rules(&clean).is_some() && rules(&clean) == rules(&saved));
            Ok(())
        });
    }

    #[test]
    fn any_line_is_a_rule_or_is_refused_by_its_number() {
        property::check("[]\\[!^>#\\\\/*?a:é \t-]{0,10}", |line| {
            match parse_file(format!("first\n{line}").as_bytes()) {
                Ok(rules) => prop_assert!(matching_rule(&rules, b"first/\xff", true, Some(1)).is_ok()),
                Err(error) => prop_assert_eq!(error.to_string(), "line 2"),
            }
            Ok(())
        });
    }
}
