//! Links, anchors and source paths in the Markdown must exist.

use super::markdown::{code_spans, prose};
use crate::support::checkout;
use regex_lite::Regex;
use std::path::{Path, PathBuf};

/// The Markdown files at the top of the repository and under `docs/`.
fn pages() -> Vec<PathBuf> {
    let mut pages = Vec::new();
    let mut directories = vec![checkout()];
    while let Some(directory) = directories.pop() {
        for entry in directory.read_dir().unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() && path.starts_with(checkout().join("docs")) {
                directories.push(path);
            } else if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(path);
            }
        }
    }
    pages
}

/// The targets of a page's links and images, other than URLs.
fn relative_links(page: &Path) -> Vec<String> {
    let link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    link.captures_iter(&prose(page)).map(|found| found[1].to_owned()).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|character: char| !character.is_alphanumeric() && !"-_".contains(character), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let pages = pages();
    assert!(pages.contains(&checkout().join("docs/guides/tutorial.md")));
    let mut broken = Vec::new();
    for page in &pages {
        for link in relative_links(page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let resolves = target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.to_owned()));
            if !resolves {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let docs = checkout().join("docs");
    let index = docs.join("README.md");
    let listed: Vec<_> = relative_links(&index).iter().map(|link| docs.join(link)).collect();
    for page in pages() {
        assert!(!page.starts_with(&docs) || page == index || listed.contains(&page), "{page:?} is not in the index");
    }
}

#[test]
fn every_source_path_in_the_pages_for_contributors_exists() {
    // A relative path that names a directory or a source file. Placeholders such as NAME are in capitals.
    let source_path = Regex::new(r"^[a-z][a-z0-9_./-]*(/|\.(rs|c|h|wit|php))$").unwrap();
    let roots = ["", "host/src", "guest-shims"].map(|root| checkout().join(root));
    let mut missing = Vec::new();
    for page in ["CONTRIBUTING.md", "docs/internals/architecture.md"] {
        let prose = prose(page);
        let paths: Vec<_> = code_spans(&prose).filter(|span| source_path.is_match(span)).collect();
        assert!(paths.len() > 10, "{page} names only {paths:?}");
        for path in paths {
            if !roots.iter().any(|root| root.join(path).exists()) {
                missing.push(format!("{page}: {path}"));
            }
        }
    }
    assert!(missing.is_empty(), "missing paths: {missing:#?}");
}
