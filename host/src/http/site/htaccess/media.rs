//! mod_mime and its relatives: a file's media type, and whether it is sent or run.

use super::budget::{Budget, Exhausted};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// The longest name of a type or a handler. It bounds the work of telling what one means.
pub const MAX_NAME_BYTES: usize = 255;

/// What becomes of a file that is not called `.php`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handler {
    Send,
    Php,
    /// It is a program of another kind, whose source must not be sent.
    Refuse,
}

/// What an extension can stand for.
#[derive(Clone, Copy)]
pub enum Property {
    Type,
    Handler,
    Encoding,
    Charset,
}

/// What one section says about types and handlers. All is in lower case.
#[derive(Default)]
pub struct Media {
    /// For each `Property`, by extension. `None` removes what the folders above have said.
    extensions: [HashMap<String, Option<Arc<str>>>; 4],
    /// `ForceType` and `SetHandler`, which `none` turns off.
    pub forced_type: Option<String>,
    pub forced_handler: Option<String>,
    /// `AddDefaultCharset`, which is empty for `Off`.
    pub default_charset: Option<String>,
    /// The types and handlers that `Action` gives to a script.
    actions: HashSet<String>,
    /// Whether it makes programs of any files.
    pub has_programs: bool,
    /// Whether the last handler or type that is given to `.php` runs it.
    pub runs_scripts: Option<bool>,
}

impl Media {
    /// Returns false if the directive is not one of these.
    pub fn add(&mut self, name: &str, words: &[&str], budget: &Budget) -> Result<bool, Exhausted> {
        let (property, value, extensions) = match (name, words) {
            (_, [first, ..]) if first.len() > MAX_NAME_BYTES => return Ok(false),
            ("addtype", [value, extensions @ ..]) => (Property::Type, Some(*value), extensions),
            ("addhandler", [value, extensions @ ..]) => (Property::Handler, Some(*value), extensions),
            ("addencoding", [value, extensions @ ..]) => (Property::Encoding, Some(*value), extensions),
            ("addcharset", [value, extensions @ ..]) => (Property::Charset, Some(*value), extensions),
            ("removetype", _) => (Property::Type, None, words),
            ("removehandler", _) => (Property::Handler, None, words),
            ("removeencoding", _) => (Property::Encoding, None, words),
            ("removecharset", _) => (Property::Charset, None, words),
            (_, [first, ..]) => return Ok(self.add_setting(name, first)),
            _ => return Ok(false),
        };
        budget.spend(extensions.len() * 128)?;
        let shared = value.map(Arc::from);
        for extension in extensions.iter().map(|extension| extension.trim_start_matches('.')) {
            self.extensions[property as usize].insert(extension.to_owned(), shared.clone());
            self.runs_scripts = match (property, value) {
                _ if extension != "php" => continue,
                (Property::Type | Property::Handler, None) => Some(false),
                (Property::Handler, Some(handler)) => Some(runs_scripts(handler)),
                (Property::Type, Some(kind)) if chooses_handler(kind) => Some(runs_scripts(kind)),
                _ => continue,
            };
        }
        self.has_programs |= value.is_some_and(|value| classify(value) != Handler::Send);
        Ok(true)
    }

    fn add_setting(&mut self, name: &str, value: &str) -> bool {
        match name {
            "forcetype" => {
                self.runs_scripts = chooses_handler(value).then(|| runs_scripts(value)).or(self.runs_scripts);
                self.forced_type = Some(value.to_owned());
            }
            "sethandler" => {
                self.runs_scripts = Some(runs_scripts(value));
                self.forced_handler = Some(value.to_owned());
            }
            "adddefaultcharset" => {
                let charset = [("on", "iso-8859-1"), ("off", "")].iter().find(|(switch, _)| *switch == value);
                self.default_charset = Some(charset.map_or(value, |(_, charset)| charset).to_owned());
            }
            "action" => drop(self.actions.insert(value.to_owned())),
            _ => return false,
        }
        self.has_programs |= name == "action" || classify(value) != Handler::Send;
        true
    }

    /// The outer `None` means that this section says nothing.
    pub fn get(&self, property: Property, extension: &str) -> Option<Option<&str>> {
        self.extensions[property as usize].get(extension).map(Option::as_deref)
    }

    pub fn has_action(&self, handler: &str) -> bool {
        self.actions.contains(handler)
    }
}

/// Whether a media type also decides if a `.php` file runs. Any other only labels what the script prints.
pub fn chooses_handler(media_type: &str) -> bool {
    ["php", "text/plain", "application/octet-stream"].iter().any(|part| media_type.contains(part))
}

/// Whether a `.php` file runs under this handler. Hosts have many names for PHP's, such as
/// `application/x-httpd-ea-php83` and `proxy:unix:…`.
pub fn runs_scripts(handler: &str) -> bool {
    ["php", "fcgi", "fastcgi", "lsapi", "proxy:"].iter().any(|part| handler.contains(part))
        && !handler.ends_with("-source")
}

/// What a handler, or a media type in its place, does with any other file. There the name must be PHP's beyond doubt,
/// since PHP would print the source of a program in another language.
pub fn classify(handler: &str) -> Handler {
    let has = |part| handler.contains(part);
    let is_php = match handler.strip_prefix("proxy:") {
        Some(_) => has("fcgi://") || has("php"),
        None => has("php") && (has("httpd") || !has("/")) || has("lsapi"),
    };
    if is_php && !handler.ends_with("-source") {
        Handler::Php
    } else if has("php") || has("cgi") || handler.starts_with("proxy") || handler.ends_with("-script") {
        Handler::Refuse
    } else {
        Handler::Send
    }
}
