//! A fault in a manifest, and how it is shown.

use std::ops::Range;
use std::path::Path;
use toml::Spanned;

pub struct Problem {
    place: Option<Range<usize>>,
    message: String,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { place: None, message: message.into() }
    }

    pub fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { place: Some(value.span()), message: message.into() }
    }

    /// `FILE:LINE: MESSAGE`. The line's text is left out, since it may hold a secret.
    pub fn describe(&self, file: &Path, text: &str) -> String {
        let line_of = |place: &Range<usize>| text.bytes().take(place.start).filter(|byte| *byte == b'\n').count() + 1;
        let line = self.place.as_ref().map_or_else(String::new, |place| format!(":{}", line_of(place)));
        format!("{}{line}: {}", file.display(), self.message)
    }
}

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Self {
        // serde lists all the known keys, in backquotes after the unknown one. The nearest is more use.
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        let message = match quoted.next() {
            Some(key) if error.message().starts_with("unknown field") => {
                let nearest = quoted.min_by_key(|known| strsim::damerau_levenshtein(&key.to_lowercase(), known));
                format!("unknown key `{key}`; the nearest known one is `{}`", nearest.unwrap_or_default())
            }
            Some(key) if error.message().starts_with("missing field") => format!("this table needs the key `{key}`"),
            _ => error.message().to_owned(),
        };
        Self { place: error.span(), message }
    }
}
