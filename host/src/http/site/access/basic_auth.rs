//! HTTP basic authentication, on the paths that a tenant's `basic_auth` protects.

use super::passwords::{Attempt, Passwords, credentials};
use crate::config::{BasicAuth, Password};
use crate::http::{Response, status_response};
use crate::tenant::Tenant;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use std::path::{Path, PathBuf};
use subtle::ConstantTimeEq;

/// Returns the user's name, or `None` if the path needs no password. `path` is relative. Its case is ignored, because
/// applications and some file systems ignore it too.
pub async fn check(
    tenant: &Tenant,
    passwords: &Passwords,
    path: &Path,
    headers: &HeaderMap,
) -> Result<Option<String>, StatusCode> {
    let Some(auth) = &tenant.context.config.site.basic_auth else { return Ok(None) };
    let path = PathBuf::from(path.as_os_str().to_ascii_lowercase());
    if !auth.paths.iter().any(|guarded| path.starts_with(guarded)) {
        return Ok(None);
    }
    let given = headers.get(header::AUTHORIZATION).and_then(|value| credentials(value.as_bytes()));
    let (name, password) = given.ok_or(StatusCode::UNAUTHORIZED)?;
    let name = String::from_utf8(name).map_err(|_| StatusCode::UNAUTHORIZED)?;
    // An unknown name is checked against another user's password, so that timing does not reveal which names exist.
    let is_correct = match auth.users.get(&name).or(auth.users.values().next()) {
        Some(Password::Plain(expected)) => expected.as_bytes().ct_eq(&password).into(),
        Some(Password::Bcrypt(hash)) => {
            Box::pin(passwords.verify(tenant, Attempt::new(hash.as_bytes(), &password))).await?
        }
        None => false,
    };
    if is_correct && auth.users.contains_key(&name) { Ok(Some(name)) } else { Err(StatusCode::UNAUTHORIZED) }
}

pub fn challenge(auth: &BasicAuth) -> Response {
    let mut response = status_response(StatusCode::UNAUTHORIZED);
    let challenge = HeaderValue::try_from(format!("Basic realm=\"{}\", charset=\"UTF-8\"", auth.realm));
    response.headers_mut().extend(challenge.map(|value| (header::WWW_AUTHENTICATE, value)));
    response
}
