//! Basic authentication against the files that `AuthUserFile` and `AuthGroupFile` name.

use super::cache::Contents;
use super::headers::header_value;
use super::outcome::Answer;
use super::request::Request;
use super::settings::Settings;
use super::syntax::{Directive, NOT_UTF_8, keyword};
use super::unknown::{Known, Source, Unknown};
use super::url::split_once;
use super::variable::{Fact, Variable};
use super::visit::Visit;
use crate::http::site::access::passwords::{Attempt, check_hash, credentials};
use crate::http::site::disk::Stop;
use hyper::StatusCode;
use hyper::header;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

/// What one section says about authentication. Each setting is inherited on its own.
#[derive(Default)]
pub struct Authentication {
    /// `AuthType` and `AuthBasicProvider`, with the reason if they cannot be obeyed.
    kind: Option<Known<()>>,
    provider: Option<Known<()>>,
    realm: Option<Vec<u8>>,
    users: Option<List>,
    groups: Option<List>,
}

/// A file of lines that start with a name and a colon.
struct List {
    /// As the directive has it. The whole path can be far longer than the text that the tenant is charged for.
    name: PathBuf,
    /// What to log if it cannot be read.
    unreadable: Arc<Unknown>,
}

impl Authentication {
    /// Returns false if the directive is not one of these.
    pub fn add(&mut self, directive: &Directive, source: &Source) -> bool {
        let words = directive.words();
        let Some(first) = words.first() else { return false };
        let only =
            |wanted, why| Some(if keyword(first) == wanted { Ok(()) } else { Err(source.unknown(directive, why)) });
        let list = || {
            let why = "there is no such file of at most 1 MiB: write the path at which the tenant's PHP can read it";
            Some(List { name: OsStr::from_bytes(first).into(), unreadable: source.unknown(directive, why) })
        };
        match directive.name.as_str() {
            "authtype" => self.kind = only("basic", "a user is required, and only `Basic` can identify one"),
            "authbasicprovider" => self.provider = only("file", "only `file` is supported"),
            "authname" => self.realm = Some(words.join(&b' ')),
            "authuserfile" => self.users = list(),
            "authgroupfile" => self.groups = list(),
            _ => return false,
        }
        true
    }
}

impl List {
    fn path(&self) -> PathBuf {
        self.unreadable.file.with_file_name("").join(&self.name)
    }

    fn read(&self, request: &Request) -> Result<Known<Arc<Contents>>, Stop> {
        let contents = request.files.read(&self.path(), request.budget)?;
        request.budget.spend(contents.text.as_ref().map_or(0, Vec::len) / 2)?;
        Ok(match &contents.text {
            Some(text) if text.contains(&0) => Err(contents.fault(&self.path(), 1, NOT_UTF_8)),
            Some(_) => Ok(contents),
            None => Err(self.unreadable.clone()),
        })
    }
}

/// Each line's number, its name, and what follows the colon.
fn entries(text: &[u8]) -> impl Iterator<Item = (usize, &[u8], &[u8])> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    text.split(move |byte| *byte == end).zip(1..).filter_map(|(line, number)| {
        let (name, rest) = split_once(line.trim_ascii(), b':');
        Some((number, name.trim_ascii(), rest?.trim_ascii())).filter(|_| !name.starts_with(b"#"))
    })
}

/// The hash of a user's entry. What follows another colon is a comment.
fn hash_in(entry: &[u8]) -> &[u8] {
    split_once(entry, b':').0.trim_ascii()
}

pub fn challenge(settings: &Settings) -> Answer {
    let realm = settings.last(|scope| scope.authentication.realm.as_deref()).unwrap_or(b"Restricted");
    let realm: Vec<u8> = realm.iter().take(1024).copied().filter(|byte| !b"\"\\".contains(byte)).collect();
    let challenge = header_value(&[b"Basic realm=\"", &realm[..], b"\""].concat());
    Answer { header: Some((header::WWW_AUTHENTICATE, challenge)), ..StatusCode::UNAUTHORIZED.into() }
}

/// The user whose password the request has. `asker` is the requirement that needs one.
pub fn authenticate(request: &Request, visit: &mut Visit, asker: Arc<Unknown>) -> Result<Known<Option<Vec<u8>>>, Stop> {
    request.observed.give_up();
    let settings = &visit.settings;
    let kind = settings.last(|scope| scope.authentication.kind.clone()).unwrap_or_else(|| Err(asker.clone()));
    let provider = settings.last(|scope| scope.authentication.provider.clone()).unwrap_or(Ok(()));
    let users = match kind.and(provider).and(settings.last(|scope| scope.authentication.users.as_ref()).ok_or(asker)) {
        Ok(users) => users,
        Err(unknown) => return Ok(Err(unknown)),
    };
    let given = request.value(&Variable::Fact(Fact::Header(header::AUTHORIZATION)), visit)?;
    let Some((name, password)) = given.ok().flatten().and_then(|value| credentials(&value)) else {
        return Ok(Ok(None));
    };
    let contents = match users.read(request)? {
        Ok(contents) => contents,
        Err(unknown) => return Ok(Err(unknown)),
    };
    let text = contents.text.as_deref().unwrap_or_default();
    let own = entries(text).find(|(_, known, _)| *known == name);
    // An unknown name is checked against another user's hash, so that timing does not reveal which names exist.
    let Some((.., entry)) = own.or_else(|| entries(text).next()) else { return Ok(Ok(None)) };
    if let Some((line, why)) = own.and_then(|(line, ..)| Some((line, check_hash(hash_in(entry)).err()?))) {
        return Ok(Err(contents.fault(&users.path(), line, why)));
    }
    let attempt = Attempt::new(hash_in(entry), &password);
    if request.files.is_verified(&attempt) {
        return Ok(Ok(own.map(|_| name)));
    }
    visit.unverified.get_or_insert(attempt);
    Ok(Ok(None))
}

/// The groups of a user, in lower case.
pub fn groups_of(user: &[u8], request: &Request, settings: &Settings) -> Result<Known<Vec<String>>, Stop> {
    let Some(groups) = settings.last(|scope| scope.authentication.groups.as_ref()) else { return Ok(Ok(Vec::new())) };
    Ok(groups.read(request)?.map(|contents| {
        let has_user = |members: &[u8]| members.split(u8::is_ascii_whitespace).any(|member| member == user);
        let own = entries(contents.text.as_deref().unwrap_or_default()).filter(|(.., members)| has_user(members));
        own.map(|(_, group, _)| keyword(group)).collect()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_password_file_has_the_same_entries_however_it_is_saved() {
        let users = prop::collection::vec(("[a-zé]{1,5}", "[$a-z0-9./]{1,9}"), 0..4);
        property::check((users, "\u{feff}?", "[ \t]?(:note)?(\n|\r\n|\n\n|\n#a:b\n)"), |(users, start, end)| {
            let text = users.iter().fold(start, |text, (name, hash)| format!("{text}{name}:{hash}{end}"));
            let found: Vec<_> = entries(text.as_bytes()).map(|(_, name, entry)| (name, hash_in(entry))).collect();
            let expected: Vec<_> = users.iter().map(|(name, hash)| (name.as_bytes(), hash.as_bytes())).collect();
            prop_assert_eq!(found, expected);
            Ok(())
        });
    }
}
