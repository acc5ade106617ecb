//! Asks for a name and a password on the paths that a tenant's `basic_auth` guards.

use crate::config::{BasicAuth, Password};
use crate::http::{Response, refusal};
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
pub struct Gate {
    /// For each user the password that last fitted its hash, since a browser sends it with every request.
    proven: Mutex<BTreeMap<String, String>>,
}

fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

impl Gate {
    /// `path` is relative. Applications and some file systems ignore its case, and so this does.
    pub async fn check(&self, tenant: &Tenant, path: &Path, headers: &HeaderMap) -> Result<(), StatusCode> {
        let Some(auth) = &tenant.context.config.site.basic_auth else { return Ok(()) };
        let path = PathBuf::from(path.as_os_str().to_ascii_lowercase());
        if !auth.paths.iter().any(|guarded| path.starts_with(guarded)) {
            return Ok(());
        }
        let given = headers.typed_get::<Authorization<Basic>>().ok_or(StatusCode::UNAUTHORIZED)?;
        let (name, password) = (given.username(), given.password());
        if self.proven.lock().get(name).is_some_and(|proven| is_same(proven, password)) {
            return Ok(());
        }
        // A name that is unknown takes as long as another.
        let fits = match auth.users.get(name).or(auth.users.values().next()) {
            Some(Password::Plain(expected)) => is_same(expected, password),
            Some(Password::Bcrypt(hash)) => {
                let (_admission, password, hash) = (tenant.admit()?, password.to_owned(), hash.clone());
                tenant
                    .run_queue()
                    .spawn(async move { bcrypt::verify(password, &hash) })
                    .fallible()
                    .await
                    .is_some_and(|fits| fits.unwrap_or(false))
            }
            None => false,
        };
        if !fits || !auth.users.contains_key(name) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        self.proven.lock().insert(name.to_owned(), password.to_owned());
        Ok(())
    }
}

pub fn challenge(auth: &BasicAuth) -> Response {
    let mut response = refusal(StatusCode::UNAUTHORIZED);
    let challenge = HeaderValue::try_from(format!("Basic realm=\"{}\", charset=\"UTF-8\"", auth.realm));
    response.headers_mut().extend(challenge.map(|value| (header::WWW_AUTHENTICATE, value)));
    response
}

/// `public` would let a shared cache give the answer to those who have no password.
pub fn keep_private(headers: &mut HeaderMap) {
    if let Some(value) = headers.get_mut(header::CACHE_CONTROL)
        && let Some(Ok(private)) = value.to_str().ok().map(|text| text.replace("public", "private").parse())
    {
        *value = private;
    }
}
