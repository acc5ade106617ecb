//! The HTTP front: from a socket to a file or a tenant's pool, and back.

mod body;
mod gateway;
mod internal;
mod listener;
mod request_id;
mod route;
mod server;
mod site;
mod static_file;
mod url_path;

pub use server::serve;

use crate::capability::http::{Body, full};
use crate::tenant::OVERLOADED;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

fn plain_text(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(full(text));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// The server's own answer with this status.
fn refusal(status: StatusCode) -> Response<Body> {
    let reason = status.canonical_reason().unwrap_or("Site is overloaded");
    let mut response = plain_text(status, format!("{} {reason}", status.as_str()));
    match status {
        OVERLOADED => {
            response.extensions_mut().insert(hyper::ext::ReasonPhrase::from_static(b"Site is overloaded"));
            response.headers_mut().insert(header::RETRY_AFTER, 3.into())
        }
        StatusCode::SERVICE_UNAVAILABLE => response.headers_mut().insert(header::RETRY_AFTER, 5.into()),
        StatusCode::METHOD_NOT_ALLOWED => {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"))
        }
        _ => None,
    };
    response
}
