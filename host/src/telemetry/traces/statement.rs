//! Removes literals and comments from an SQL statement before it is sent to a collector.

use regex_lite::{Captures, Regex};
use std::sync::LazyLock;

/// Matches a name to keep (group 1), a comment (group 2), or a literal.
///
/// SQL dialects disagree on backslashes and double quotes, so in doubt more is hidden. A string with a backslash, a
/// dollar quote and an unterminated string each hide the whole rest of the statement.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let kept = r"`[^`]*`|\$\d+|[A-Za-z_][\w$]*";
    let comment = r"/\*.*?(?:\*/|$)|--[^\n]*";
    let literal = r##"(?:'[^'\\]*')+|(?:"[^"\\]*")+|['"#].*|\$\w*\$.*|\.?\d[\w.]*"##;
    Regex::new(&format!("(?s)({kept})|({comment})|{literal}")).ok()
});

pub fn without_literals(statement: &str) -> String {
    let hide = |token: &Captures| {
        token.get(1).map_or(if token.get(2).is_some() { " " } else { "?" }, |kept| kept.as_str()).to_owned()
    };
    TOKEN.iter().map(|token| token.replace_all(statement, hide)).collect()
}

/// Returns the statement's first word in upper case, such as `SELECT`.
pub fn operation(statement: &str) -> String {
    let mut words = statement.split(|letter: char| !letter.is_ascii_alphabetic());
    words.find(|word| !word.is_empty()).unwrap_or_default().to_ascii_uppercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn names_and_placeholders_stay() {
        let statement = "/* it's */ select `a 1`, b2 from t where c = 'x''y' and d in (1.5, 0xff, $1, :e, ?)";
        assert_eq!(without_literals(statement), "  select `a 1`, b2 from t where c = ? and d in (?, ?, $1, :e, ?)");
        assert_eq!(operation(&without_literals(statement)), "SELECT");
        assert_eq!(without_literals("DO 1 /* cut /* short"), "DO ?  ");
    }

    #[test]
    fn no_string_shows_however_it_is_escaped() {
        let values = prop::collection::vec(r#"([ '"`\\$#\n]|--|/\*|\*/|secret){0,6}"#, 1..4);
        crate::property::check((values, any::<bool>()), |(values, is_mysql)| {
            let quote = |value: &String| match is_mysql {
                true => format!("'{}'", value.replace('\\', r"\\").replace('\'', r"\'")),
                false => format!("'{}'", value.replace('\'', "''")),
            };
            let statement = format!("SELECT {}", Vec::from_iter(values.iter().map(quote)).join(", "));
            prop_assert!(!without_literals(&statement).contains("secret"));
            Ok(())
        });
    }
}
