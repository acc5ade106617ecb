//! The files in `tenants_dir`: ordinary included files, each of which declares the tenant that it is named after.

use crate::config::parse::text_file;
use crate::config::system::unless_missing;
use anyhow::{Context, Result};
use serde_json::{Value as Json, json};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Only a file that starts with this is ever rewritten or deleted.
const MARK: &str = "# Kraal rewrites this file at each change through the API. Delete this line to prevent that.";

/// The file that is being written. No `include` matches it, and a crash leaves no more than this one behind.
const STAGED: &str = ".staged";

/// `name` is a valid tenant name.
pub fn path_of(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.toml"))
}

pub fn is_marked(text: &str) -> bool {
    let line = text.trim_start_matches('\u{feff}').trim_start().lines().next();
    line.is_some_and(|line| line.trim_end().eq_ignore_ascii_case(MARK))
}

pub fn render(name: &str, declaration: &Json) -> Result<String> {
    let table = toml::Table::try_from(json!({ "tenants": { name: declaration } }));
    let table = table.ok().context("TOML cannot hold a null in a list, or a number above 2^63")?;
    Ok(format!("{MARK}\n{}", toml::to_string(&table)?))
}

/// The declaration in a file's text, if that is valid TOML.
pub fn parse(name: &str, text: &str) -> Option<Json> {
    let file = text.parse::<toml::Table>().ok()?;
    Some(with_whole_directives(to_json(file.get("tenants")?.get(name)?)))
}

/// TOML reads an unquoted `date.timezone` as a table `date`. With one spelling of each name in `ini`, a patch finds the
/// directive that it is to change.
pub fn with_whole_directives(mut keys: Json) -> Json {
    if let Some(Json::Object(ini)) = keys.get_mut("ini") {
        let mut pending = Vec::from_iter(std::mem::take(ini));
        while let Some((name, value)) = pending.pop() {
            match value {
                Json::Object(table) => pending.extend(table.into_iter().map(|(key, it)| (format!("{name}.{key}"), it))),
                value => drop(ini.insert(name, value)),
            }
        }
    }
    keys
}

/// A date, or a number that JSON lacks, becomes text, which the manifest reads alike.
fn to_json(value: &toml::Value) -> Json {
    match value {
        toml::Value::Table(table) => table.iter().map(|(key, value)| (key.clone(), to_json(value))).collect(),
        toml::Value::Array(items) => items.iter().map(to_json).collect(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Float(number) if !number.is_finite() => value.to_string().into(),
        _ => json!(value),
    }
}

/// The folder, locked against other processes that change it.
pub struct TenantFiles {
    folder: PathBuf,
    handle: File,
}

impl TenantFiles {
    pub fn lock(folder: &Path) -> Result<Self> {
        let handle = File::open(folder).and_then(|handle| handle.lock().map(|()| handle));
        Ok(Self { folder: folder.into(), handle: handle.with_context(|| format!("cannot lock {}", folder.display()))? })
    }

    pub(super) fn read(&self, name: &str) -> Result<Option<String>> {
        let path = path_of(&self.folder, name);
        unless_missing(text_file::read(&path)).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces the file or, with no text, deletes it. A crash at any moment leaves the old file or the new one, and
    /// after this has returned, the new one.
    pub(super) fn write(&self, name: &str, text: Option<&str>) -> Result<()> {
        let path = path_of(&self.folder, name);
        let write = || {
            match text {
                Some(text) => fs::rename(self.stage(text)?, &path)?,
                None => remove_if_present(&path)?,
            }
            self.handle.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    fn stage(&self, text: &str) -> io::Result<PathBuf> {
        let path = self.folder.join(STAGED);
        remove_if_present(&path)?;
        // A declaration may hold passwords.
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(text.as_bytes())?;
        file.sync_all().map(|()| path)
    }
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn no_text_in_a_declaration_can_declare_anything_else() {
        const TEXT: &str = "(\\[tenants\\.x\\]|\"\"\"|'''|[\"'\\\\\n\r\t\u{0}\u{7f}#=.a\u{feff}]){0,6}";
        property::check(("[a-z0-9][a-z.-]{0,4}", TEXT, TEXT), |(name, key, value)| {
            let declaration =
                json!({ "env": { &key: value }, "mounts": [{ &key: [value, 1, 0.5, true] }], &key: value });
            let text = render(&name, &declaration).unwrap();
            prop_assert!(is_marked(&text));
            let whole = to_json(&text.parse::<toml::Table>().unwrap().into());
            prop_assert_eq!(whole, json!({ "tenants": { &name: declaration } }));
            Ok(())
        });
    }

    #[test]
    fn a_file_that_an_editor_has_saved_again_is_still_the_apis() {
        let declaration = json!({ "hosts": ["shop.example"] });
        let saved = format!("\u{feff}\r\n{}", render("shop", &declaration).unwrap().replace('\n', " \r\n"));
        assert!(is_marked(&saved) && !is_marked(&format!("# The operator's note.\n{saved}")));
        assert_eq!(parse("shop", &saved), Some(declaration));
    }
}
