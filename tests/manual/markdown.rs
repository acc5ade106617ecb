//! Splits a Markdown page into prose and fenced code blocks.

use crate::support::checkout;
use std::path::Path;

/// A stretch of prose, and the code block that follows it.
pub struct Section {
    pub prose: String,
    /// The word after the opening fence.
    pub language: String,
    /// Empty after the prose that ends the page.
    pub code: String,
}

/// Reads a page, given its path in the repository.
pub fn sections(page: impl AsRef<Path>) -> Vec<Section> {
    let text = std::fs::read_to_string(checkout().join(page)).unwrap();
    let mut parts = text.split("```");
    let mut sections = Vec::new();
    while let Some(prose) = parts.next() {
        let (language, code) = parts.next().and_then(|block| block.split_once('\n')).unwrap_or_default();
        sections.push(Section { prose: prose.to_owned(), language: language.to_owned(), code: code.to_owned() });
    }
    sections
}

/// A page without its code blocks.
pub fn prose(page: impl AsRef<Path>) -> String {
    sections(page).into_iter().map(|section| section.prose).collect()
}

/// The text between each pair of backticks.
pub fn code_spans(prose: &str) -> impl Iterator<Item = &str> {
    prose.split('`').skip(1).step_by(2)
}
