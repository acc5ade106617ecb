//! The headers of one version of a file, and conditional and range requests for it.

use crate::http::site::compression::is_worth_compressing;
use cap_std::fs::{Metadata, MetadataExt};
use headers::{ETag, HeaderMapExt, IfMatch, IfModifiedSince, IfNoneMatch, IfUnmodifiedSince, LastModified};
use http_range_header::parse_range_header;
use hyper::HeaderMap;
use hyper::header::{self, HeaderValue};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The last second that an HTTP date can hold. A tenant can give its files any time.
const LAST_SECOND: u64 = 253_402_300_799;

/// Whether this is a style, script, image, font or the like. Clients may cache those, since a site changes their URLs
/// when they change. Anything else is a document, which keeps its URL and so must be revalidated.
pub fn is_asset_type(media_type: &str) -> bool {
    ["image/", "font/", "application/font-", "audio/", "video/"].iter().any(|start| media_type.starts_with(start))
        || matches!(media_type, "text/css" | "text/javascript" | "application/javascript" | "application/wasm")
}

pub struct Version {
    pub length: u64,
    pub is_compressible: bool,
    /// The headers that every response for this version has.
    pub headers: HeaderMap,
    /// The ETag and the modification time. `None` if `static_max_age` is off.
    validators: Option<(ETag, SystemTime)>,
}

pub enum Selection {
    Whole,
    Part(Range<u64>),
    NotModified,
    Unsatisfiable,
    PreconditionFailed,
}

impl Version {
    /// `name` decides the media type.
    pub fn new(name: &Path, metadata: &Metadata, max_age: Option<u64>) -> Self {
        let media_type = match mime_guess::from_path(name).first_raw() {
            // `mime_guess` has the name from before `font/otf` was registered.
            Some("application/font-sfnt") if name.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("otf")) => {
                "font/otf"
            }
            known => known.unwrap_or("application/octet-stream"),
        };
        let length = metadata.len();
        let second = u64::try_from(metadata.mtime()).unwrap_or(0).min(LAST_SECOND);
        let mut headers = HeaderMap::with_capacity(12);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
        headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        let validators = max_age.and_then(|seconds| {
            // A file can be written twice in one second.
            let tag = match metadata.mtime_nsec() {
                0 => format!("\"{length}-{second:x}\""),
                fraction => format!("\"{length}-{second:x}.{fraction:x}\""),
            };
            let tag: ETag = tag.parse().ok()?;
            let modified = UNIX_EPOCH + Duration::from_secs(second);
            let control = match is_asset_type(media_type) {
                true => format!("public, max-age={seconds}").parse().ok()?,
                false => HeaderValue::from_static("no-cache"),
            };
            headers.insert(header::CACHE_CONTROL, control);
            headers.typed_insert(tag.clone());
            headers.typed_insert(LastModified::from(modified));
            Some((tag, modified))
        });
        Self { length, is_compressible: is_worth_compressing(media_type, length), headers, validators }
    }

    pub fn select(&self, request: &HeaderMap, allows_range: bool) -> Selection {
        if let Some((tag, modified)) = &self.validators {
            let is_expected = match request.contains_key(header::IF_MATCH) {
                true => request.typed_get::<IfMatch>().is_none_or(|tags| tags.precondition_passes(tag)),
                false => {
                    request.typed_get::<IfUnmodifiedSince>().is_none_or(|date| date.precondition_passes(*modified))
                }
            };
            let is_known = match request.contains_key(header::IF_NONE_MATCH) {
                true => request.typed_get::<IfNoneMatch>().is_some_and(|tags| !tags.precondition_passes(tag)),
                false => request.typed_get::<IfModifiedSince>().is_some_and(|date| !date.is_modified(*modified)),
            };
            if !is_expected {
                return Selection::PreconditionFailed;
            } else if is_known {
                return Selection::NotModified;
            }
        }
        let range = request.get(header::RANGE).filter(|_| allows_range && self.can_resume(request));
        let range =
            range.and_then(|range| parse_range_header(range.to_str().ok()?).ok()).filter(|ranges| ranges.len() == 1);
        match range.map(|range| range.validate(self.length)).as_ref().map(|ranges| ranges.as_deref()) {
            Some(Ok([range])) => Selection::Part(*range.start()..range.end() + 1),
            Some(Err(_)) => Selection::Unsatisfiable,
            _ => Selection::Whole,
        }
    }

    /// Evaluates `If-Range`. A date is trusted only once its second has passed, since until then the file can change
    /// and keep it.
    fn can_resume(&self, request: &HeaderMap) -> bool {
        let Some(known) = request.get(header::IF_RANGE) else { return true };
        let is_settled = |(_, modified): &(_, SystemTime)| modified.elapsed().is_ok_and(|age| age.as_secs() >= 1);
        self.headers.get(header::ETAG) == Some(known)
            || self.headers.get(header::LAST_MODIFIED) == Some(known)
                && self.validators.as_ref().is_some_and(is_settled)
    }
}
