//! HTTP basic authentication, on the paths that a tenant's `basic_auth` protects.

use crate::config::{BasicAuth, Password};
use crate::http::{Response, status_response};
use crate::tenant::Tenant;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use subtle::ConstantTimeEq;

#[derive(Default)]
pub struct Authenticator {
    /// Each user's last correct password. A browser sends it with every request, and bcrypt is too slow to run each
    /// time.
    verified: Mutex<BTreeMap<String, String>>,
}

fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

impl Authenticator {
    /// `path` is relative. Its case is ignored, because applications and some file systems ignore it too.
    pub async fn check(&self, tenant: &Tenant, path: &Path, headers: &HeaderMap) -> Result<(), StatusCode> {
        let Some(auth) = &tenant.context.config.site.basic_auth else { return Ok(()) };
        let path = PathBuf::from(path.as_os_str().to_ascii_lowercase());
        if !auth.paths.iter().any(|guarded| path.starts_with(guarded)) {
            return Ok(());
        }
        let given = headers.typed_get::<Authorization<Basic>>().ok_or(StatusCode::UNAUTHORIZED)?;
        let name = given.username();
        let password = given.password();
        if self.verified.lock().get(name).is_some_and(|verified| is_same(verified, password)) {
            return Ok(());
        }
        // An unknown name is checked against another user's password, so that timing does not reveal which names exist.
        let is_correct = match auth.users.get(name).or(auth.users.values().next()) {
            Some(Password::Plain(expected)) => is_same(expected, password),
            Some(Password::Bcrypt(hash)) => {
                let _admission = tenant.admit()?;
                let password = password.to_owned();
                let hash = hash.clone();
                let task = tenant.run_queue().spawn(async move { bcrypt::verify(password, &hash) });
                matches!(task.fallible().await, Some(Ok(true)))
            }
            None => false,
        };
        if !is_correct || !auth.users.contains_key(name) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        self.verified.lock().insert(name.to_owned(), password.to_owned());
        Ok(())
    }
}

pub fn challenge(auth: &BasicAuth) -> Response {
    let mut response = status_response(StatusCode::UNAUTHORIZED);
    let challenge = HeaderValue::try_from(format!("Basic realm=\"{}\", charset=\"UTF-8\"", auth.realm));
    response.headers_mut().extend(challenge.map(|value| (header::WWW_AUTHENTICATE, value)));
    response
}

/// Turns `Cache-Control: public` into `private`, so that a shared cache does not serve the response without a password.
pub fn keep_private(headers: &mut HeaderMap) {
    if let Some(value) = headers.get_mut(header::CACHE_CONTROL)
        && let Some(Ok(private)) = value.to_str().ok().map(|text| text.replace("public", "private").parse())
    {
        *value = private;
    }
}
