//! A value that may be secret: written out, or taken from a file or from the server's environment.

use crate::config::parse::{Node, Optional, Problems, Table, ValueParser, settings, text_file, text_of};
use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Linux's own limit on a variable.
const MAX_SECRET_BYTES: u64 = 128 << 10;

#[derive(Clone, PartialEq)]
pub enum Variable {
    Text(String),
    File(PathBuf),
    FromEnv(String),
}

settings! {
    pub struct Secret {
        /// A file that holds the value. Line breaks at its end are dropped.
        file: Optional<PathBuf> = "",
        /// A variable of the server's that holds the value.
        from_env: Optional<String> = "",
    }
}

impl ValueParser for Variable {
    type Value = Self;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self> {
        if node.entries().is_none() {
            return Some(Self::Text(text_of(node, problems)?.to_owned()));
        }
        match Table::<Secret>::read(node, problems)? {
            Secret { file: Some(path), from_env: None } => Some(Self::File(path)),
            Secret { file: None, from_env: Some(name) } => Some(Self::FromEnv(name)),
            _ => {
                problems.add(&node.origin, "a secret has either `file` or `from_env`");
                None
            }
        }
    }

    fn schema() -> Json {
        json!({ "anyOf": [{ "type": ["string", "number", "boolean"] }, Table::<Secret>::schema()] })
    }
}

impl Variable {
    pub fn value(&self, folder: &Path) -> Result<OsString> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::FromEnv(name) => std::env::var_os(name)
                .with_context(|| format!("the server has no variable `{name}`: set it, and start the server again")),
            Self::File(path) => {
                read_secret(&folder.join(path)).with_context(|| format!("cannot read the secret {}", path.display()))
            }
        }
    }
}

fn read_secret(path: &Path) -> Result<OsString> {
    let metadata = path.metadata()?;
    ensure!(
        metadata.is_file() && metadata.len() <= MAX_SECRET_BYTES,
        "name a file of {MAX_SECRET_BYTES} bytes or less"
    );
    let text = text_file::read(path)?;
    ensure!(!text.contains('\0'), "it has a zero byte: save it as UTF-8");
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}
