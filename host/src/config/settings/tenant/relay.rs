//! The SMTP server that a tenant's mail is sent to.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, PartialEq)]
pub struct Relay {
    pub host: String,
    pub port: u16,
    /// Whether the connection starts with TLS, as opposed to upgrading with STARTTLS.
    pub is_tls: bool,
    /// A name and a password.
    pub login: Option<(String, String)>,
}

impl Relay {
    /// The error never shows the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        const FIX: &str = "write `smtp://HOST:PORT` or `smtps://NAME:PASSWORD@HOST:PORT`, with `@`, `/`, `?`, `#` and `%` in the last percent-encoded";
        let url = Url::parse(text.trim()).ok().context(FIX)?;
        let is_bare = url.path().len() <= 1 && url.query().is_none() && url.fragment().is_none();
        ensure!(is_bare && ["smtp", "smtps"].contains(&url.scheme()), FIX);
        let is_tls = url.scheme() == "smtps";
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            host: url.host_str().context(FIX)?.trim_matches(['[', ']']).to_ascii_lowercase(),
            port: url.port().unwrap_or(if is_tls { 465 } else { 25 }),
            is_tls,
            login: url.password().map(|password| (decoded(url.username()), decoded(password))),
        })
    }
}
