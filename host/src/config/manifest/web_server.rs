//! A tenant's keys for what a web server would otherwise do: TLS, redirects, rewrites, passwords and deny rules.

use super::builder::Builder;
use super::secret::Variable;
use crate::config::parse::{List, Map, Node, Optional, Problems, Severity, Table, ValueParser, settings, text_of};
use crate::config::settings::certificate::{Certificate, Tls};
use crate::config::settings::host_pattern::HostPattern;
use crate::config::settings::site::cors::CorsRule;
use crate::config::settings::site::error_pages::ErrorPages;
use crate::config::settings::site::headers::{HeaderRule, MAX_HEADERS};
use crate::config::settings::site::proxy::ProxyRoute;
use crate::config::settings::site::rewriting::{Redirect, Rewrite};
use crate::config::settings::site::web::{Web, check_link_target};
use crate::config::settings::site::{BasicAuth, Password, Site, deny};
use serde_json::{Value as Json, json};
use std::path::{Component, Path, PathBuf};

/// Each step of cost doubles the time for which a wrong password holds one of PHP's threads.
const MAX_BCRYPT_COST: u32 = 12;

settings! {
    pub struct WebServerKeys {
        /// The tenant's certificate: `{ cert = "…", key = "…" }`, or `acme` to have one obtained and renewed.
        tls: Optional<TlsSource> = "",
        /// The first that matches answers.
        redirects: List<Redirect> = "",
        /// The first that matches gives the path that is routed.
        rewrites: List<Rewrite> = "",
        /// Asks for a name and a password.
        basic_auth: Optional<Table<BasicAuthKeys>> = "",
        /// Rules as in `.oxphpdeny`, which that file cannot undo.
        deny: List<deny::Rule> = "",
        /// Headers to set, add or remove in its responses. Every rule that matches is applied, in order.
        headers: List<HeaderRule> = "",
        /// The other origins whose pages may read its responses. The first rule that matches the path decides.
        cors: List<CorsRule> = "",
        /// The paths that are passed on to another server or to one of its daemons, WebSockets included.
        proxy: List<ProxyRoute> = "",
    }
}

settings! {
    pub struct PemFiles {
        /// A PEM chain, with the tenant's certificate first.
        cert: Optional<PathBuf> = "",
        /// Its key.
        key: Optional<PathBuf> = "",
    }
}

settings! {
    pub struct BasicAuthKeys {
        /// For each name a password or a bcrypt hash, or a secret that holds one.
        users: Map<Variable> = "",
        /// What to guard, with all below it.
        paths: List<PathBuf> = "/",
        /// What a browser may show when it asks.
        realm: String = "Restricted",
    }
}

#[derive(Clone, PartialEq)]
pub enum TlsSource {
    Files(PathBuf, PathBuf),
    Acme,
}

impl ValueParser for TlsSource {
    type Value = Self;

    fn read(node: &Node, problems: &mut Problems) -> Option<Self> {
        let source = match node.entries() {
            None => text_of(node, problems)?.trim().eq_ignore_ascii_case("acme").then_some(Self::Acme),
            Some(_) => {
                let PemFiles { cert, key } = Table::<PemFiles>::read(node, problems)?;
                cert.zip(key).map(|(cert, key)| Self::Files(cert, key))
            }
        };
        if source.is_none() {
            problems.add(&node.origin, r#"write `{ cert = "shop.crt", key = "shop.key" }`, or `"acme"`"#);
        }
        source
    }

    fn schema() -> Json {
        json!({ "anyOf": [{ "type": "string" }, Table::<PemFiles>::schema()] })
    }
}

impl Builder<'_> {
    pub(super) fn tls(&mut self, web_server: &WebServerKeys, hosts: &[HostPattern]) -> Tls {
        let Some(source) = &web_server.tls else { return Tls::ServerDefault };
        let origin = self.table.origin_of("tls").or_in_file_of(&self.table.origin);
        if !self.server.has_tls() || *source == TlsSource::Acme && self.server.https_addr.is_none() {
            self.problems.add(origin, "there is no listener for this: set `https_addr` in [server]");
        }
        match source {
            TlsSource::Acme => {
                if let Some(host) = hosts.iter().find(|host| !matches!(host, HostPattern::Exact(_))) {
                    let fix = "list each name, or use a certificate of your own";
                    self.problems.add(origin, format_args!("`acme` cannot get a certificate for `{host}`: {fix}"));
                }
                Tls::Acme
            }
            TlsSource::Files(chain, key) => {
                self.claims.secrets.extend([self.claim(chain, origin), self.claim(key, origin)]);
                let loaded = self.loaded.certificates.entry((self.folder.join(chain), self.folder.join(key)));
                let loaded = loaded.or_insert_with_key(|(chain, key)| {
                    Certificate::read(chain, key).map_err(|error| format!("cannot use the certificate: {error:#}"))
                });
                Tls::Own(
                    loaded.clone().map_err(|error| self.problems.report(Severity::Recoverable, origin, error)).ok(),
                )
            }
        }
    }

    pub(super) fn with_web_server_keys(&mut self, site: Site, web_server: WebServerKeys, web: &Web) -> Site {
        let table = self.table;
        let WebServerKeys { redirects, rewrites, basic_auth, deny, headers, cors, proxy, .. } = web_server;
        let origin = |key| table.origin_of(key).or_in_file_of(&table.origin);
        if !site.has_entry_script() && deny.iter().any(|rule| rule.action == deny::Action::Route) {
            self.problems.add(origin("deny"), "a `>` rule needs an `entry` that ends in .php");
        }
        if site.has_entry_script() && !web.php_deny_paths.is_empty() {
            let message = "it is ignored where only an entry script runs";
            self.problems.report(Severity::Notice, table.origin_of("php_deny_paths"), message);
        }
        for path in &web.symlink_allow_paths {
            if let Err(error) = check_link_target(&without_dots(&site.document_root.join(path))) {
                self.problems.add(origin("symlink_allow_paths"), error);
            }
        }
        let error_pages = web.error_pages_dir.as_ref().and_then(|folder| self.error_pages(folder)).unwrap_or_default();
        let basic_auth = basic_auth.map(|login| self.basic_auth(login));
        if headers.iter().map(|rule| rule.set.len() + rule.add.len()).sum::<usize>() > MAX_HEADERS {
            self.problems.add(origin("headers"), format_args!("the rules may set and add {MAX_HEADERS} headers"));
        }
        self.check_proxy(&proxy);
        Site { deny, redirects, rewrites, basic_auth, error_pages, headers, cors, proxy, ..site }
    }

    fn error_pages(&mut self, folder: &Path) -> Option<ErrorPages> {
        let origin = self.table.origin_of("error_pages_dir");
        let claim = self.claim(folder, origin);
        let loaded = self.loaded.error_pages.entry(claim.resolved.end.clone());
        let loaded = loaded.or_insert_with_key(|folder| ErrorPages::read(folder).map_err(|error| format!("{error:#}")));
        self.claims.error_pages.push(claim);
        loaded.clone().map_err(|error| self.problems.report(Severity::Recoverable, origin, error)).ok()
    }

    fn basic_auth(&mut self, BasicAuthKeys { users, paths, realm }: BasicAuthKeys) -> BasicAuth {
        let table = self.table.get("basic_auth").unwrap_or(self.table);
        if users.is_empty() || paths.is_empty() {
            self.problems
                .add(&table.origin, r#"write `users`, like `{ ada = "password" }`, and leave out `paths` or fill it"#);
        }
        if let Some(path) = paths.iter().find(|path| path.to_string_lossy().contains(['*', '?', '[', '%'])) {
            let fix = "write a plain, decoded path like `/admin`, which guards all below it too";
            self.problems.add(table.origin_of("paths"), format_args!("cannot use `{}`: {fix}", path.display()));
        }
        if realm.contains(|character: char| character.is_control() || "\"\\".contains(character)) {
            self.problems.add(table.origin_of("realm"), "write a realm with no quotes or backslashes");
        }
        let user = |(name, variable): (String, Variable)| {
            let origin = table.get("users").unwrap_or(table).origin_of(&name);
            let text = self.value(&variable, origin)?.to_string_lossy().into_owned();
            let password = password(text).filter(|_| !name.contains(':'));
            if password.is_none() {
                let fix =
                    format!("a password or a bcrypt hash (`htpasswd -nB`) with a cost of at most {MAX_BCRYPT_COST}");
                self.problems.add(origin, format_args!("cannot use `{name}`: write a name with no `:`, and {fix}"));
            }
            Some((name, password?))
        };
        let relative = |path: PathBuf| {
            let path = without_dots(&Path::new("/").join(path.as_os_str().to_ascii_lowercase()));
            path.iter().skip(1).collect()
        };
        BasicAuth {
            realm,
            users: users.into_iter().filter_map(user).collect(),
            paths: paths.into_iter().map(relative).collect(),
        }
    }
}

/// Rejects every kind of hash but bcrypt, since it would otherwise be taken for a plain password.
fn password(text: String) -> Option<Password> {
    let is_hash =
        ["$2", "$apr1$", "$1$", "$5$", "$6$", "$y$", "$argon2", "{SHA}"].iter().any(|mark| text.starts_with(mark));
    match text.parse::<bcrypt::HashParts>() {
        Ok(hash) => (hash.get_cost() <= MAX_BCRYPT_COST).then_some(Password::Bcrypt(text)),
        Err(_) => (!is_hash && !text.is_empty()).then_some(Password::Plain(text)),
    }
}

fn without_dots(absolute: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in absolute.components() {
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}
