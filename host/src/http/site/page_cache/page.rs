//! A stored response, and the responses that are made from it.

use super::key::{self, Key};
use super::policy::Terms;
use crate::config::Coding;
use crate::exchange::Body;
use crate::exchange::body::ChargedBytes;
use crate::exchange::zero_copy::LazyFileCopy;
use crate::http::Response;
use crate::http::site::compression::{self, is_worth_compressing};
use crate::http::site::htaccess::{Effects, Premises};
use crate::limits::quota::Permit;
use bytes::Bytes;
use headers::{ETag, HeaderMapExt, IfModifiedSince, IfNoneMatch, LastModified};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use parking_lot::RwLock;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use tokio::sync::OnceCell;

/// The memory that a page uses beside its body, its key and its headers.
const PAGE_OVERHEAD_BYTES: usize = 1024;
const HEADER_OVERHEAD_BYTES: usize = 128;

/// How many headers the server adds to a page as it sends it.
const ADDED_HEADERS: usize = 8;

pub struct Page {
    pub details: Box<[u8]>,
    pub route: Box<[u8]>,
    /// The headers that it varies by, with their values in the request that it was made for.
    pub varied: Box<[(HeaderName, Option<Vec<u8>>)]>,
    status: StatusCode,
    headers: Box<[(HeaderName, HeaderValue)]>,
    tag: Option<ETag>,
    modified: Option<LastModified>,
    pub body: Bytes,
    pub file_copy: LazyFileCopy,
    pub is_compressible: bool,
    /// The compressed copy for each coding that a client has asked for.
    copies: [OnceCell<Bytes>; Coding::ALL.len()],
    stored: Instant,
    terms: Terms,
    /// Whether it has been served since eviction last passed it.
    pub is_referenced: AtomicBool,
    pub clearance: RwLock<Option<Clearance>>,
}

/// The result of authorizing a request for the page. It holds for any other request that meets its premises.
pub struct Clearance {
    pub premises: Premises,
    pub effects: Option<Arc<Effects>>,
    pub _charge: Permit,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    Fresh,
    /// It may be served while it is renewed.
    Stale,
    Expired,
}

/// A response that may be stored, with what selects it.
pub struct Draft<'a> {
    pub key: &'a Key,
    pub route: &'a [u8],
    pub varied: Box<[(HeaderName, Option<Vec<u8>>)]>,
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
    pub terms: Terms,
}

impl Draft<'_> {
    pub fn bytes(&self) -> u64 {
        let headers = self.headers.iter().map(|(name, value)| (name, value.len()));
        let varied = self.varied.iter().map(|(name, value)| (name, value.as_ref().map_or(0, Vec::len)));
        let headers = headers.chain(varied).map(|(name, length)| HEADER_OVERHEAD_BYTES + name.as_str().len() + length);
        let key = self.key.url().len() + self.key.details().len() + self.route.len();
        (PAGE_OVERHEAD_BYTES + key + headers.sum::<usize>() + self.body.len()) as u64
    }

    /// The charge goes with the body, which a slow client can hold after the page has been evicted.
    pub fn into_page(self, charge: Permit) -> Page {
        let mut headers = self.headers.clone();
        headers.remove(header::AGE);
        let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_compressible =
            is_worth_compressing(media_type, self.body.len() as u64) && !headers.contains_key(header::CONTENT_ENCODING);
        if is_compressible {
            compression::vary(&mut headers);
        }
        Page {
            details: self.key.details().into(),
            route: self.route.into(),
            varied: self.varied,
            status: self.status,
            headers: headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
            tag: headers.typed_get(),
            modified: headers.typed_get(),
            body: ChargedBytes { bytes: self.body.to_vec(), charge }.into(),
            file_copy: LazyFileCopy::default(),
            is_compressible,
            copies: Default::default(),
            stored: Instant::now(),
            terms: self.terms,
            is_referenced: AtomicBool::new(false),
            clearance: RwLock::new(None),
        }
    }
}

impl Page {
    /// Whether it is for a request with this key and these headers, as far as the client decides that.
    pub fn is_selected_by(&self, key: &Key, headers: &HeaderMap) -> bool {
        *self.details == *key.details()
            && self.varied.iter().all(|(name, value)| key::varied_value(headers, name).as_deref() == value.as_deref())
    }

    fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.stored) + Duration::from_secs(self.terms.age.into())
    }

    pub fn freshness(&self, now: Instant) -> Freshness {
        let lifetime = self.terms.lifetime;
        match self.age(now).as_secs().checked_sub(lifetime.fresh.into()) {
            None => Freshness::Fresh,
            Some(over) if over < lifetime.stale.into() => Freshness::Stale,
            Some(_) => Freshness::Expired,
        }
    }

    pub fn copy(&self, coding: Coding) -> &OnceCell<Bytes> {
        &self.copies[coding as usize]
    }

    fn is_known_to(&self, request: &HeaderMap) -> bool {
        if request.contains_key(header::IF_NONE_MATCH) {
            let tags = request.typed_get::<IfNoneMatch>();
            tags.zip(self.tag.as_ref()).is_some_and(|(tags, own)| !tags.precondition_passes(own))
        } else {
            let since = self.modified.and_then(|own| Some((request.typed_get::<IfModifiedSince>()?, own)));
            since.is_some_and(|(since, own)| !since.is_modified(own.into()))
        }
    }

    /// The page with its plain body, which is shared and not copied, or 304 if the client has it.
    pub fn response(&self, request: &HeaderMap, now: Instant) -> Response {
        let mut response = Response::default();
        let headers = response.headers_mut();
        headers.reserve(self.headers.len() + ADDED_HEADERS);
        for (name, value) in &self.headers {
            headers.append(name, value.clone());
        }
        headers.insert(header::AGE, self.age(now).as_secs().into());
        if self.status == StatusCode::OK && self.is_known_to(request) {
            headers.remove(header::CONTENT_TYPE);
            *response.status_mut() = StatusCode::NOT_MODIFIED;
        } else {
            *response.status_mut() = self.status;
            *response.body_mut() = Body::Whole(self.body.clone());
        }
        response
    }
}
