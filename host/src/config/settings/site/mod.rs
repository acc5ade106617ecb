//! How a tenant answers HTTP: its document root, entry script and rules.

pub mod cors;
pub mod deny;
pub mod error_pages;
pub mod headers;
pub mod page_cache;
pub mod paths;
pub mod proxy;
pub mod rewriting;
pub mod web;

use crate::config::parse::Scalar;
use anyhow::{Result, bail};
use cors::CorsRule;
use error_pages::ErrorPages;
use headers::HeaderRule;
use proxy::ProxyRoute;
use rewriting::{Redirect, Rewrite};
use std::collections::BTreeMap;
use std::path::PathBuf;
use web::is_php;

/// Paths in it are guest paths, as PHP sees them.
#[derive(Clone, Default, PartialEq)]
pub struct Site {
    pub document_root: PathBuf,
    pub entry: Option<PathBuf>,
    pub mode: Mode,
    pub warmup: Vec<hyper::Uri>,
    /// Whether a script in a writable folder below the document root can be requested.
    pub php_in_writable: bool,
    /// Whether a manifest declares the site. Without one, the site's `.oxphpdeny` is trusted as the operator's own.
    pub has_manifest: bool,
    /// Whether a folder that is asked for with no slash is redirected to one, so that its relative links work.
    pub adds_slashes: bool,
    /// The manifest's deny rules. They are applied before `.oxphpdeny`, which cannot undo them.
    pub deny: Vec<deny::Rule>,
    pub redirects: Vec<Redirect>,
    pub rewrites: Vec<Rewrite>,
    pub basic_auth: Option<BasicAuth>,
    pub error_pages: ErrorPages,
    pub headers: Vec<HeaderRule>,
    pub cors: Vec<CorsRule>,
    pub proxy: Vec<ProxyRoute>,
}

#[derive(Clone, PartialEq)]
pub struct BasicAuth {
    pub realm: String,
    pub users: BTreeMap<String, Password>,
    /// The protected paths, relative to the document root and in lower case. Each covers everything below it.
    pub paths: Vec<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub enum Password {
    Plain(String),
    Bcrypt(String),
}

impl Site {
    pub fn has_entry_script(&self) -> bool {
        self.entry.as_deref().is_some_and(is_php)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Classic,
    Worker,
    Snapshot,
}

impl Scalar for Mode {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "classic" => Ok(Self::Classic),
            "worker" => Ok(Self::Worker),
            "snapshot" => Ok(Self::Snapshot),
            _ => bail!("write `classic`, `worker` or `snapshot`"),
        }
    }
}
