//! Serves a file, through the same mounts that the tenant's PHP has.

use crate::capability::files::{How, Namespace};
use crate::capability::http::{Body, full};
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Response, StatusCode};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

/// A file up to this size is read on the spot. A larger one is read in parts of it, off the I/O threads.
const PART_BYTES: usize = 64 << 10;

/// `name` is what was asked for, and gives the type.
pub fn serve(files: &Namespace, name: &Path, resolved: &Path, method: &Method) -> Result<Response<Body>, StatusCode> {
    if method != Method::GET && method != Method::HEAD {
        return Err(StatusCode::METHOD_NOT_ALLOWED);
    }
    let (body, length) = read(files, resolved).map_err(|error| match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    })?;
    let media_type = mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream");
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    Ok(response)
}

fn read(files: &Namespace, resolved: &Path) -> io::Result<(Body, u64)> {
    let file = files.open_file(resolved, &How { read: true, ..How::default() })?;
    let length = file.metadata()?.len();
    if length <= PART_BYTES as u64 {
        let mut contents = Vec::with_capacity(length.try_into().unwrap_or_default());
        let length = file.take(length).read_to_end(&mut contents)?;
        return Ok((full(contents), length as u64));
    }
    let parts = ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(length), PART_BYTES);
    Ok((StreamBody::new(parts.map_ok(Frame::data)).boxed_unsync(), length))
}
