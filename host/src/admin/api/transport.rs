//! The two ways to the API: HTTP with a token, and the control socket's command `api`.
//!
//! A server that has been replaced still gets requests on the connections that were open. It relays them to its
//! successor's control socket.

use super::{ApiError, Outcome, PREFIX, routes};
use crate::admin::{Admin, control};
use crate::http::{Response, with_body};
use crate::server::Phase;
use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, Version};
use serde_json::{Value as Json, json};
use std::path::Path;
use std::sync::Arc;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::time::timeout;

/// Room for a declaration with ten thousand redirects.
const MAX_BODY_BYTES: usize = 4 << 20;

/// More than the head of any request.
const MAX_CREDENTIALS_BYTES: u64 = 2 << 20;

fn too_large() -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format_args!("the body is over {MAX_BODY_BYTES} bytes"))
}

fn status_and_body(outcome: Outcome) -> (StatusCode, Json) {
    outcome.unwrap_or_else(|error| (error.status, error.body()))
}

/// `is_peer_allowed` is whether `internal_allow_ips` admits the client.
pub async fn answer_http(admin: Arc<Admin>, head: Parts, body: Incoming, is_peer_allowed: bool) -> Response {
    let outcome = async {
        authenticate(&admin, &head.headers, is_peer_allowed)?;
        let body = timeout(admin.server.config.body_timeout_seconds, Limited::new(body, MAX_BODY_BYTES).collect());
        let body = match body.await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Err(error)) => return Err(ApiError::new(StatusCode::BAD_REQUEST, error)),
            Err(_) => return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body has not arrived in time")),
        };
        match routes::dispatch(admin.clone(), &head.method, &head.uri, body.clone()).await {
            Err(error)
                if error.status == StatusCode::SERVICE_UNAVAILABLE
                    && admin.server.lifecycle.phase() == Phase::Replaced =>
            {
                relay(&admin, &head, body).await.map_err(|_| error)
            }
            outcome => outcome,
        }
    };
    let (status, body) = status_and_body(outcome.await);
    let mut response = with_body(status, "application/json", format!("{body}\n"));
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    match status {
        StatusCode::UNAUTHORIZED => drop(headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
        StatusCode::METHOD_NOT_ALLOWED => {
            let methods = HeaderValue::try_from(routes::methods_of(head.uri.path()).join(", "));
            headers.extend(methods.map(|methods| (header::ALLOW, methods)));
        }
        StatusCode::SERVICE_UNAVAILABLE => {
            headers.insert(header::RETRY_AFTER, 1.into());
            if head.version != Version::HTTP_2 {
                headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
        }
        _ => {}
    }
    response
}

fn authenticate(admin: &Admin, headers: &HeaderMap, is_peer_allowed: bool) -> Result<(), ApiError> {
    if !is_peer_allowed {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "`internal_allow_ips` does not list this address"));
    }
    check_token(admin, credentials(headers))
}

fn credentials(headers: &HeaderMap) -> &str {
    headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn check_token(admin: &Admin, credentials: &str) -> Result<(), ApiError> {
    let Some(token) = admin.server.api_token.read().clone() else {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "the API is closed: set `api_token` in [server]"));
    };
    if credentials
        .split_once(' ')
        .is_some_and(|(scheme, given)| scheme.eq_ignore_ascii_case("bearer") && token.matches(given.trim().as_ref()))
    {
        return Ok(());
    }
    Err(ApiError::new(StatusCode::UNAUTHORIZED, "send the server's `api_token` as `Authorization: Bearer TOKEN`"))
}

/// Has the successor answer a request that this server has not carried out. It checks the token again, since that may
/// have been changed.
async fn relay(admin: &Admin, head: &Parts, body: Bytes) -> Result<(StatusCode, Json)> {
    let target = head.uri.path_and_query().context("the request has no path")?;
    // To JSON, both kinds of line break are white space.
    let body = str::from_utf8(&body)?.replace('\n', "\r");
    let command = format!("relay {} {target}\n{}\n{body}", head.method, credentials(&head.headers));
    let state = admin.server.state.clone();
    tokio::task::spawn_blocking(move || exchange(&state, &command)).await?
}

/// Answers the command `relay`, which is like `api`, but has a line with the client's credentials before the body.
pub async fn answer_relayed(admin: Arc<Admin>, request: &str, mut client: impl AsyncBufRead + Unpin) -> Result<String> {
    let mut credentials = String::new();
    let mut line = (&mut client).take(MAX_CREDENTIALS_BYTES);
    timeout(admin.server.config.body_timeout_seconds, line.read_line(&mut credentials)).await??;
    match check_token(&admin, &credentials) {
        Ok(()) => answer_command(admin, request, client).await,
        Err(error) => Ok(json!([error.status.as_u16(), error.body()]).to_string()),
    }
}

/// Answers the command `api METHOD TARGET`, whose body is the next line. The reply is the JSON `[status, body]`.
pub async fn answer_command(admin: Arc<Admin>, request: &str, client: impl AsyncBufRead + Unpin) -> Result<String> {
    let (method, target) = request.split_once(' ').context("the command has no target")?;
    let mut body = Vec::new();
    let mut client = client.take(MAX_BODY_BYTES as u64 + 1);
    timeout(admin.server.config.body_timeout_seconds, client.read_until(b'\n', &mut body)).await??;
    let (status, body) = status_and_body(match body.pop() {
        Some(b'\n') => routes::dispatch(admin, &method.parse()?, &target.parse()?, body.into()).await,
        _ => Err(too_large()),
    });
    Ok(json!([status.as_u16(), body]).to_string())
}

/// The client's side: calls the server that uses the folder `state`. `path` is below [`PREFIX`].
pub fn send(state: &Path, method: &Method, path: &str, body: Option<&Json>) -> Result<(StatusCode, Json)> {
    let body = body.map(Json::to_string).unwrap_or_default();
    exchange(state, &format!("api {method} {PREFIX}{path}\n{body}"))
}

fn exchange(state: &Path, command: &str) -> Result<(StatusCode, Json)> {
    let reply = control::send(state, command)?;
    let (status, body) = serde_json::from_reader(reply).context("the server's answer is incomplete")?;
    Ok((StatusCode::from_u16(status)?, body))
}
