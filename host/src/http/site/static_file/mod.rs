//! Serves a file, through the same mounts that the tenant's PHP has.

mod cache;
mod loading;
pub mod version;

pub use cache::CachedFile;
pub use loading::{Content, StaticFiles};

use super::compression::{self, Accepted};
use crate::config::Coding;
use crate::context::TenantContext;
use crate::exchange::Body;
use crate::exchange::body::{ChargedBytes, PART_BYTES, first_part};
use crate::http::{Response, status_response};
use crate::limits::quota::Permit;
use crate::telemetry::Counter;
use crate::tenant::OVERLOADED;
use futures_util::stream::{self, StreamExt};
use headers::{ContentRange, HeaderMapExt};
use hyper::http::request::Parts;
use hyper::{StatusCode, header};
use loading::{Open, status_of};
use std::ops::Range;
use std::sync::Arc;
use version::{Selection, Version};

/// The memory that streaming a file holds: one chunk in hyper, and one being read.
const STREAMING_BYTES: u64 = 2 * PART_BYTES as u64;

/// One request for a file.
pub struct FileRequest<'a> {
    pub head: &'a Parts,
    pub accepted: Accepted,
    pub may_sendfile: bool,
    pub files: &'a StaticFiles,
    pub context: &'a TenantContext,
}

impl FileRequest<'_> {
    pub async fn answer(&self, content: Content) -> Result<Response, StatusCode> {
        match content {
            Content::Cached { file, is_hit } => Ok(self.cached(&file, is_hit)),
            // Boxed, so that this rare path does not enlarge the future of every request.
            Content::Open(open) => Box::pin(self.uncached(open)).await,
        }
    }

    async fn uncached(&self, open: Arc<Open>) -> Result<Response, StatusCode> {
        let log = &self.context.log;
        let buffers = &self.context.quotas.buffers;
        let length = open.version.length;
        let (mut response, range) = self.head_for(&open.version);
        let Some(range) = range else { return Ok(response) };
        *response.body_mut() = match self.coding(&open.version).and_then(|_| buffers.take(length).ok()) {
            Some(charge) => {
                Body::Whole(ChargedBytes { bytes: open.read(0..length).await.map_err(status_of)?, charge }.into())
            }
            None => streamed(open, range, buffers.take_for(STREAMING_BYTES, log, "to send a file").ok_or(OVERLOADED)?),
        };
        Ok(response)
    }

    fn coding(&self, version: &Version) -> Option<Coding> {
        self.accepted.for_cached_copy().filter(|_| version.is_compressible)
    }

    fn cached(&self, file: &Arc<CachedFile>, is_hit: bool) -> Response {
        let account = &*self.context.account;
        account.add(Counter::CacheHits, "", is_hit.into());
        let (mut response, range) = self.head_for(&file.version);
        let Some(range) = range else { return response };
        let coding = self.coding(&file.version).filter(|_| is_hit);
        match coding.and_then(|coding| Some((self.files.cache.copy(file, coding)?, coding))) {
            Some((copy, coding)) => {
                compression::replace_body(&mut response, copy, coding, file.contents.len(), account)
            }
            None => {
                if self.may_sendfile {
                    self.files.cache.count_send(file);
                }
                let [start, end] = [range.start, range.end].map(|offset| usize::try_from(offset).unwrap_or_default());
                *response.body_mut() = Body::Whole(file.contents.slice(start..end));
            }
        }
        response
    }

    /// The response without its body, and the byte range of the file to send, if any.
    fn head_for(&self, version: &Version) -> (Response, Option<Range<u64>>) {
        let mut response = Response::default();
        *response.headers_mut() = version.headers.clone();
        let range = match version.select(&self.head.headers, self.coding(version).is_none()) {
            Selection::Whole => 0..version.length,
            Selection::Part(range) => {
                *response.status_mut() = StatusCode::PARTIAL_CONTENT;
                if let Ok(part) = ContentRange::bytes(range.clone(), version.length) {
                    response.headers_mut().typed_insert(part);
                }
                range
            }
            Selection::NotModified => {
                *response.status_mut() = StatusCode::NOT_MODIFIED;
                response.headers_mut().remove(header::CONTENT_TYPE);
                return (response, None);
            }
            Selection::Unsatisfiable => {
                let mut response = status_response(StatusCode::RANGE_NOT_SATISFIABLE);
                response.headers_mut().typed_insert(ContentRange::unsatisfied_bytes(version.length));
                return (response, None);
            }
            Selection::PreconditionFailed => return (status_response(StatusCode::PRECONDITION_FAILED), None),
        };
        response.headers_mut().insert(header::CONTENT_LENGTH, (range.end - range.start).into());
        if version.is_compressible {
            compression::vary(response.headers_mut());
        }
        (response, Some(range))
    }
}

fn streamed(open: Arc<Open>, range: Range<u64>, charge: Permit) -> Body {
    let parts =
        stream::try_unfold((open, range, charge), async |(open, mut rest, charge): (Arc<Open>, Range<u64>, _)| {
            if rest.is_empty() {
                return Ok(None);
            }
            let part = open.read(first_part(&mut rest)).await?;
            Ok(Some((part.into(), (open, rest, charge))))
        });
    Body::Stream(parts.boxed())
}
