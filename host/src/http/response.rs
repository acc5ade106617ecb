//! Constructors for the responses that the server makes itself.

use crate::exchange::{Body, RETRY_SECONDS};
use crate::tenant::OVERLOADED;
use hyper::StatusCode;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};

/// The reason phrase of status 529, which HTTP does not define.
const OVERLOADED_REASON: &str = "Site is overloaded";

pub type Response = hyper::Response<Body>;

pub fn with_body(status: StatusCode, media_type: &'static str, body: impl Into<bytes::Bytes>) -> Response {
    let mut response = Response::new(Body::Whole(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub fn plain_text(status: StatusCode, text: String) -> Response {
    with_body(status, "text/plain; charset=utf-8", text)
}

pub fn json_response(value: &serde_json::Value) -> Response {
    with_body(StatusCode::OK, "application/json", value.to_string())
}

/// The default response for a status: its code and reason as text, with `Retry-After` or `Allow` where one belongs.
pub fn status_response(status: StatusCode) -> Response {
    let reason = status.canonical_reason().unwrap_or(OVERLOADED_REASON);
    let mut response = plain_text(status, format!("{} {reason}", status.as_str()));
    match status {
        OVERLOADED => {
            response.extensions_mut().insert(ReasonPhrase::from_static(OVERLOADED_REASON.as_bytes()));
            response.headers_mut().insert(header::RETRY_AFTER, 3.into());
        }
        StatusCode::SERVICE_UNAVAILABLE => {
            response.headers_mut().insert(header::RETRY_AFTER, RETRY_SECONDS);
        }
        StatusCode::METHOD_NOT_ALLOWED => {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        }
        _ => {}
    }
    response
}

/// Fails with 400 if `url`, which may hold parts of the request, is not a valid header value.
pub fn redirect(status: StatusCode, url: String) -> Result<Response, StatusCode> {
    let mut response = status_response(status);
    response.headers_mut().insert(header::LOCATION, url.try_into().map_err(|_| StatusCode::BAD_REQUEST)?);
    Ok(response)
}
