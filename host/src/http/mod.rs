//! The HTTP front: from a socket to a file or a tenant's pool, and back.

#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod request;
pub mod site;
pub mod transport;

pub use site::layout::check_site;
pub use transport::listener::Listeners;

use crate::capability::http::{Body, RETRY_SECONDS};
use crate::tenant::OVERLOADED;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};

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

/// The server's own answer with this status.
pub fn refusal(status: StatusCode) -> Response {
    let reason = status.canonical_reason().unwrap_or("Site is overloaded");
    let mut response = plain_text(status, format!("{} {reason}", status.as_str()));
    match status {
        OVERLOADED => {
            response.extensions_mut().insert(hyper::ext::ReasonPhrase::from_static(b"Site is overloaded"));
            response.headers_mut().insert(header::RETRY_AFTER, 3.into())
        }
        StatusCode::SERVICE_UNAVAILABLE => response.headers_mut().insert(header::RETRY_AFTER, RETRY_SECONDS),
        StatusCode::METHOD_NOT_ALLOWED => {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"))
        }
        _ => None,
    };
    response
}

pub fn redirect(status: StatusCode, url: String) -> Result<Response, StatusCode> {
    let mut response = refusal(status);
    response.headers_mut().insert(header::LOCATION, url.try_into().map_err(|_| StatusCode::BAD_REQUEST)?);
    Ok(response)
}
