//! Reads the text of a `.htaccess` file into a tree of directives and sections, and gives no directive a meaning.
//!
//! The text is bytes, as it is for Apache: comments and patterns may be in any encoding that extends ASCII.

use hyper::StatusCode;

/// How deeply sections may be nested. Real files have about four levels.
const MAX_DEPTH: usize = 32;

pub const NOT_UTF_8: &str = "it has zero bytes, as UTF-16 does: save the file as UTF-8";

#[derive(Debug, PartialEq)]
pub struct Directive {
    /// In lower case, and without the `<` of a section.
    pub name: String,
    /// The arguments, unsplit, since each module has its own way of splitting them.
    pub arguments: Vec<u8>,
    /// The line on which it starts.
    pub line: usize,
    pub section: Option<Section>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Section {
    pub children: Vec<Directive>,
    /// False if the file ends first. Apache accepts that of a conditional section whose condition holds.
    pub is_closed: bool,
}

#[derive(Debug, PartialEq)]
pub struct SyntaxError {
    pub line: usize,
    pub reason: &'static str,
}

pub fn parse(text: &[u8]) -> Result<Vec<Directive>, SyntaxError> {
    if text.contains(&0) {
        return Err(SyntaxError { line: 1, reason: NOT_UTF_8 });
    }
    Ok(read_section(&mut Lines { rest: text, number: 0 }, None, 0)?.children)
}

/// Reads up to the line that closes the section called `name`, or to the end of the file.
fn read_section(lines: &mut Lines, name: Option<&str>, depth: usize) -> Result<Section, SyntaxError> {
    let mut children = Vec::new();
    while let Some((line, text)) = lines.next() {
        let error = |reason| SyntaxError { line, reason };
        let text = text.trim_ascii();
        if text.is_empty() || text.starts_with(b"#") {
            continue;
        }
        let Some(tag) = text.strip_prefix(b"<") else {
            children.push(directive(text, line));
            continue;
        };
        let end = tag.iter().rposition(|byte| *byte == b'>').ok_or(error("the `<` has no `>`"))?;
        if let Some(closed) = tag[..end].strip_prefix(b"/") {
            if !name.is_some_and(|name| closed.trim_ascii().eq_ignore_ascii_case(name.as_bytes())) {
                return Err(error("it closes a section that is not the last one opened"));
            }
            return Ok(Section { children, is_closed: true });
        }
        if depth == MAX_DEPTH {
            return Err(error("sections are nested too deeply"));
        }
        let opening = directive(tag[..end].trim_ascii(), line);
        let section = read_section(lines, Some(&opening.name), depth + 1)?;
        children.push(Directive { section: Some(section), ..opening });
    }
    Ok(Section { children, is_closed: false })
}

fn directive(text: &[u8], line: usize) -> Directive {
    let (name, arguments) = text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()));
    Directive { name: keyword(name), arguments: arguments.trim_ascii().to_vec(), line, section: None }
}

/// A word whose letter case does not matter, in lower case.
pub fn keyword(word: &[u8]) -> String {
    String::from_utf8_lossy(word).to_ascii_lowercase()
}

/// Yields each line with its number. A line that ends in a backslash is joined with the next, even in a comment.
struct Lines<'a> {
    rest: &'a [u8],
    number: usize,
}

impl Iterator for Lines<'_> {
    type Item = (usize, Vec<u8>);

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let first = self.number + 1;
        let mut joined = Vec::new();
        loop {
            let end = self.rest.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(self.rest.len());
            let (line, rest) = self.rest.split_at(end);
            self.rest = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
            self.number += 1;
            // A plugin that puts its own lines first moves the byte order mark into the middle of the file.
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            let Some(start) = line.strip_suffix(b"\\") else {
                joined.extend_from_slice(line);
                return Some((first, joined));
            };
            joined.extend_from_slice(start);
        }
    }
}

impl Directive {
    /// The arguments as most directives read them. A backslash escapes only a backslash, or the quote around the word.
    pub fn words(&self) -> Vec<Vec<u8>> {
        self.split(|next, quote| (next == b'\\' || Some(next) == quote).then_some(Escape::Dropped))
    }

    /// The arguments as mod_rewrite reads them. A backslash stays, and keeps a blank from ending the word.
    pub fn rewrite_words(&self) -> Vec<Vec<u8>> {
        self.split(|next, _| next.is_ascii_whitespace().then_some(Escape::Kept))
    }

    /// `escape` is given the byte after a backslash, and the quote that the word is in.
    fn split(&self, escape: impl Fn(u8, Option<u8>) -> Option<Escape>) -> Vec<Vec<u8>> {
        let mut words = Vec::new();
        let mut bytes = self.arguments.iter().copied().peekable();
        while bytes.peek().is_some() {
            let quote = bytes.next_if(|byte| b"\"'".contains(byte));
            let mut word = Vec::new();
            while let Some(byte) = bytes.next() {
                if quote.map_or(byte.is_ascii_whitespace(), |quote| byte == quote) {
                    break;
                }
                match bytes.peek().filter(|_| byte == b'\\').and_then(|next| escape(*next, quote)) {
                    Some(Escape::Dropped) => word.extend(bytes.next()),
                    Some(Escape::Kept) => word.extend([byte].into_iter().chain(bytes.next())),
                    None => word.push(byte),
                }
            }
            words.push(word);
            while bytes.next_if(u8::is_ascii_whitespace).is_some() {}
        }
        words
    }
}

/// What becomes of a backslash that escapes something.
enum Escape {
    Dropped,
    Kept,
}

/// Parses a status that can end a request, which is written as a number or as one of Apache's names.
pub fn status(word: &str) -> Option<StatusCode> {
    match word {
        "permanent" => Some(StatusCode::MOVED_PERMANENTLY),
        "temp" => Some(StatusCode::FOUND),
        "seeother" => Some(StatusCode::SEE_OTHER),
        "gone" => Some(StatusCode::GONE),
        _ => word.parse().ok().filter(|status: &StatusCode| (200..600).contains(&status.as_u16())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    /// The tree as text, without its line numbers.
    fn outline(directives: &[Directive]) -> String {
        let mut text = String::new();
        for directive in directives {
            text += &format!("{} {:?}", directive.name, directive.words());
            if let Some(section) = &directive.section {
                text += &format!("({}){}", outline(&section.children), section.is_closed);
            }
        }
        text
    }

    fn valid_file() -> impl Strategy<Value = String> {
        "(Require|Deny|RewriteRule)( (all|\"a b\"|x#y)){0,3}\n".prop_recursive(4, 20, 3, |inner| {
            ("Files|IfModule", prop::collection::vec(inner, 0..3))
                .prop_map(|(name, body)| format!("<{name} \"a>\">\n{}</{name}>\n", body.concat()))
        })
    }

    #[test]
    fn a_file_gives_the_same_tree_however_it_is_saved() {
        property::check((valid_file(), "\n|\r\n|\r"), |(clean, line_end)| {
            let saved = format!("\u{feff}# <Files é>\n\n{clean}")
                .replace(" all", " \\\n\tall")
                .replace(">\n", "> \n\n  # Deny\n\t")
                .replace("</Files", "</FILES")
                .replace("Require", "require")
                .replace('\n', &line_end);
            let [clean, saved] = [clean, saved].map(|text| parse(text.as_bytes()).map(|tree| outline(&tree)));
            prop_assert!(clean.is_ok());
            prop_assert_eq!(clean, saved);
            Ok(())
        });
    }

    #[test]
    fn any_text_gives_a_tree_or_names_one_of_its_lines() {
        property::check("(<|</|>|a|b| |\"|'|\\\\|#|é|\n){0,24}", |text| {
            match parse(text.as_bytes()) {
                Ok(tree) => prop_assert!(tree.is_sorted_by_key(|directive| directive.line), "{}", outline(&tree)),
                Err(error) => prop_assert!((1..=text.lines().count()).contains(&error.line)),
            }
            Ok(())
        });
    }

    #[test]
    fn a_word_comes_back_from_its_quotes() {
        property::check(prop::collection::vec("[a \"'\\\\#]{0,5}", 0..4), |words| {
            let quoted = words.iter().map(|word| format!(" \"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"")));
            let line = format!("Name{}", quoted.collect::<String>());
            let expected: Vec<_> = words.into_iter().map(String::into_bytes).collect();
            prop_assert_eq!(directive(line.as_bytes(), 1).words(), expected);
            Ok(())
        });
    }

    #[test]
    fn mod_rewrite_keeps_its_backslashes() {
        let words = directive(br#"RewriteCond "a\\ b" ^GET\ /\\. [NC]"#, 1).rewrite_words();
        assert_eq!(words, [&br"a\\ b"[..], br"^GET\ /\\.", b"[NC]"]);
    }

    #[test]
    fn an_error_has_the_line_on_which_it_starts() {
        let line_of_error = |text: &str| parse(text.as_bytes()).err().map(|error| error.line);
        assert_eq!(line_of_error("a \\\nb\n<Files a>\n</Limit>"), Some(4));
        assert_eq!(line_of_error(&"<If a>\n".repeat(1000)), Some(MAX_DEPTH + 1));
    }
}
