//! Serves a file, through the same mounts that the tenant's PHP has.

mod cache;
pub(super) mod version;

pub use cache::Cache;

use super::compression::{self, Accepted};
use super::{Response, refusal};
use crate::capability::Grants;
use crate::capability::files::{How, Namespace, TrackedFile};
use crate::capability::http::Body;
use crate::capability::http::body::{Charged, PART_BYTES, first_part, read_elsewhere, read_range};
use crate::capability::quota::Share;
use crate::config::Coding;
use crate::telemetry::Counter;
use crate::tenant::OVERLOADED;
use cache::{CachedFile, MAX_FILE_BYTES};
use futures_util::stream::{self, StreamExt};
use headers::{ContentRange, HeaderMapExt};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, header};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use version::{Version, Wanted};

/// What hyper and the next read hold of a file that is on its way.
const STREAMING_BYTES: u64 = 2 * PART_BYTES as u64;

/// One request for a file.
pub struct Asking<'a> {
    pub head: &'a Parts,
    pub accepted: Accepted,
    pub cache: &'a Arc<Cache>,
    pub grants: &'a Grants,
}

/// It stays charged to the tenant's disk, even if it is removed, until the client has it.
struct Open {
    file: TrackedFile,
    _descriptor: Share,
}

impl AsRef<File> for Open {
    fn as_ref(&self) -> &File {
        &self.file.file
    }
}

fn status_of(error: io::Error) -> StatusCode {
    match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl Asking<'_> {
    fn only_reads(&self) -> bool {
        self.head.method == Method::GET || self.head.method == Method::HEAD
    }

    pub fn answer_from_cache(&self, name: &Path) -> Option<Response> {
        Some(self.cached(&self.cache.fresh(name).filter(|_| self.only_reads())?, true))
    }

    /// `name` is what was asked for, and gives the type.
    pub async fn answer(&self, files: &Namespace, name: &Path, resolved: &Path) -> Result<Response, StatusCode> {
        if !self.only_reads() {
            return Err(StatusCode::METHOD_NOT_ALLOWED);
        } else if let Some(response) = self.answer_from_cache(name) {
            return Ok(response);
        }
        let Grants { config, descriptors, buffers, log, .. } = self.grants;
        let descriptor = descriptors.take_for(1, log, "to open a file for a client").ok_or(OVERLOADED)?;
        let file = files.open_file(resolved, &How { read: true, ..How::default() }).map_err(status_of)?;
        let metadata = file.file.metadata().map_err(status_of)?;
        if let Some(cached) = self.cache.revalidated(name, &metadata) {
            return Ok(self.cached(&cached, true));
        }
        self.grants.account.count(Counter::CacheMisses);
        let (open, version) = (
            Arc::new(Open { file, _descriptor: descriptor }),
            Version::new(name, &metadata, config.web.static_max_age),
        );
        let length = version.length;
        if let Some(charge) = (length <= MAX_FILE_BYTES).then(|| self.cache.room_for_file(name, length)).flatten() {
            let contents = read_whole(open, length, charge).await?;
            return Ok(self.cached(&self.cache.insert(name, &metadata, version, contents), false));
        }

        let (mut response, range) = self.head_for(&version);
        let Some(range) = range else { return Ok(response) };
        *response.body_mut() = match self.coding(&version).and_then(|_| buffers.take(length).ok()) {
            Some(charge) => Body::Whole(read_whole(open, length, charge).await?.into()),
            None => streamed(open, range, buffers.take_for(STREAMING_BYTES, log, "to send a file").ok_or(OVERLOADED)?),
        };
        Ok(response)
    }

    fn coding(&self, version: &Version) -> Option<Coding> {
        self.accepted.for_a_copy().filter(|_| version.is_compressible)
    }

    fn cached(&self, file: &Arc<CachedFile>, is_hit: bool) -> Response {
        let account = &*self.grants.account;
        account.add(Counter::CacheHits, "", is_hit.into());
        let (mut response, range) = self.head_for(&file.version);
        let Some(range) = range else { return response };
        let coding = self.coding(&file.version).filter(|_| is_hit);
        match coding.and_then(|coding| Some((self.cache.copy(file, coding)?, coding))) {
            Some((copy, coding)) => {
                compression::replace_body(&mut response, copy, coding, (file.contents.len(), account))
            }
            None => {
                let [start, end] = [range.start, range.end].map(|offset| usize::try_from(offset).unwrap_or_default());
                *response.body_mut() = Body::Whole(file.contents.slice(start..end));
            }
        }
        response
    }

    /// Also gives the part of the file that is to be its body, if any is.
    fn head_for(&self, version: &Version) -> (Response, Option<Range<u64>>) {
        let mut response = Response::default();
        *response.headers_mut() = version.headers.clone();
        let range = match version.wanted(&self.head.headers, self.coding(version).is_none()) {
            Wanted::Whole => 0..version.length,
            Wanted::Part(range) => {
                *response.status_mut() = StatusCode::PARTIAL_CONTENT;
                let part = ContentRange::bytes(range.clone(), version.length);
                part.into_iter().for_each(|part| response.headers_mut().typed_insert(part));
                range
            }
            Wanted::Nothing => {
                *response.status_mut() = StatusCode::NOT_MODIFIED;
                response.headers_mut().remove(header::CONTENT_TYPE);
                return (response, None);
            }
            Wanted::Unsatisfiable => {
                let mut response = refusal(StatusCode::RANGE_NOT_SATISFIABLE);
                response.headers_mut().typed_insert(ContentRange::unsatisfied_bytes(version.length));
                return (response, None);
            }
            Wanted::Another => return (refusal(StatusCode::PRECONDITION_FAILED), None),
        };
        response.headers_mut().insert(header::CONTENT_LENGTH, (range.end - range.start).into());
        if version.is_compressible {
            compression::vary(response.headers_mut());
        }
        (response, Some(range))
    }
}

/// A small file is read on the spot.
async fn read_whole(open: Arc<Open>, length: u64, charge: Share) -> Result<Charged, StatusCode> {
    let is_small = length <= PART_BYTES as u64;
    let bytes = if is_small { read_range(&open.file.file, 0..length) } else { read_elsewhere(open, 0..length).await };
    Ok(Charged { bytes: bytes.map_err(status_of)?, charge })
}

fn streamed(open: Arc<Open>, range: Range<u64>, charge: Share) -> Body {
    let parts =
        stream::try_unfold((open, range, charge), async |(open, mut rest, charge): (Arc<Open>, Range<u64>, _)| {
            if rest.is_empty() {
                return Ok(None);
            }
            let part = read_elsewhere(open.clone(), first_part(&mut rest)).await?;
            Ok(Some((part.into(), (open, rest, charge))))
        });
    Body::Stream(parts.boxed())
}
