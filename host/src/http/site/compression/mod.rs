//! Compresses buffered response bodies. The CPU time and the memory are charged to the tenant.

mod negotiation;

pub use negotiation::Accepted;

use crate::config::{Coding, cpus};
use crate::exchange::body::ChargedBytes;
use crate::exchange::{Body, MAX_WHOLE_BYTES};
use crate::http::Response;
use crate::telemetry::{Account, Counter};
use crate::tenant::Tenant;
use async_compression::tokio::write::{BrotliEncoder, GzipEncoder, ZstdEncoder};
use async_compression::{Level, brotli, zstd};
use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use std::time::Instant;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;

const MIN_BYTES: u64 = 256;

/// Up to this size and level, the work takes less than handing it to another thread.
const MAX_INLINE_BYTES: usize = 8 << 10;
const MAX_INLINE_LEVEL: u32 = 6;

/// The encoder yields its thread after each chunk of this size.
const CHUNK_BYTES: usize = 32 << 10;

/// Roughly how much memory an encoder uses for each byte of input, at the usual levels.
const WORKING_BYTES_RATIO: u64 = 4;

const TYPES: [&str; 20] = [
    "text/html",
    "text/css",
    "text/plain",
    "text/xml",
    "text/javascript",
    "application/javascript",
    "application/json",
    "application/xml",
    "application/xhtml+xml",
    "application/rss+xml",
    "application/atom+xml",
    "application/manifest+json",
    "application/ld+json",
    "application/wasm",
    "application/x-font-ttf",
    "application/x-font-opentype",
    "application/vnd.ms-fontobject",
    "image/svg+xml",
    "font/ttf",
    "font/otf",
];

pub fn is_worth_compressing(media_type: &str, length: u64) -> bool {
    let essence = media_type.split(';').next().unwrap_or_default().trim();
    (MIN_BYTES..=MAX_WHOLE_BYTES as u64).contains(&length)
        && TYPES.iter().any(|known| known.eq_ignore_ascii_case(essence))
}

/// A site's compressor. It limits how many encoders the site runs at once.
pub struct Compressor(Semaphore);

impl Compressor {
    pub fn new() -> Self {
        Self(Semaphore::new(cpus()))
    }

    /// Compresses the response if that is worthwhile. If the tenant is out of memory, it is sent uncompressed.
    pub async fn apply(&self, response: &mut Response, accepted: Accepted, tenant: &Tenant) {
        let (Some(coding), Body::Whole(plain)) = (accepted.for_response(), response.body()) else { return };
        let media_type = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if response.status() == StatusCode::PARTIAL_CONTENT
            || response.headers().contains_key(header::CONTENT_ENCODING)
            || !is_worth_compressing(media_type.unwrap_or_default(), plain.len() as u64)
        {
            return;
        }
        let (plain, length) = (plain.clone(), plain.len());
        if let Some(encoded) = Box::pin(self.encode_for(tenant, plain, coding)).await {
            replace_body(response, encoded, coding, length, &tenant.context.account);
        }
    }

    /// `None` if the result is no smaller, or if the tenant is out of memory.
    pub(super) async fn encode_for(&self, tenant: &Tenant, plain: Bytes, coding: Coding) -> Option<Bytes> {
        let level = tenant.context.config.web.level(coding);
        let is_quick = plain.len() <= MAX_INLINE_BYTES && level <= MAX_INLINE_LEVEL;
        let _turn = if is_quick { None } else { self.0.acquire().await.ok() };
        let mut charge = tenant.context.quotas.buffers.take(plain.len() as u64 * WORKING_BYTES_RATIO).ok()?;
        let bytes = if is_quick {
            let start = Instant::now();
            let encoded = encode(plain, coding, level).await;
            tenant.run_queue().charge(start);
            encoded?
        } else {
            tenant.run_queue().spawn(encode(plain, coding, level)).fallible().await??
        };
        charge.set(bytes.len() as u64);
        Some(ChargedBytes { bytes, charge }.into())
    }
}

/// Returns `None` unless the result is smaller than the input.
pub async fn encode(plain: Bytes, coding: Coding, level: u32) -> Option<Vec<u8>> {
    let mut encoded = Vec::new();
    let level = Level::Precise(level.cast_signed());
    // Size the encoder's tables for this input. By default it would allocate and clear tables for the largest one.
    let bits = (plain.len().max(1).ilog2() + 1).max(10);
    let mut encoder: Box<dyn AsyncWrite + Send + Unpin + '_> = match coding {
        Coding::Brotli => {
            let parameters = brotli::EncoderParams::default().quality(level).window_size(bits.cast_signed());
            Box::new(BrotliEncoder::with_params(&mut encoded, parameters.size_hint(plain.len())))
        }
        Coding::Zstd => {
            use zstd::CParameter;
            let sizes =
                [CParameter::window_log(bits), CParameter::hash_log(bits.min(19)), CParameter::chain_log(bits.min(18))];
            Box::new(ZstdEncoder::with_quality_and_params(&mut encoded, level, &sizes))
        }
        Coding::Gzip => Box::new(GzipEncoder::with_quality(&mut encoded, level)),
    };
    for (number, chunk) in plain.chunks(CHUNK_BYTES).enumerate() {
        if number > 0 {
            tokio::task::yield_now().await;
        }
        encoder.write_all(chunk).await.ok()?;
    }
    encoder.shutdown().await.ok()?;
    drop(encoder);
    (encoded.len() < plain.len()).then_some(encoded)
}

pub fn replace_body(response: &mut Response, encoded: Bytes, coding: Coding, plain_length: usize, account: &Account) {
    account.count(Counter::Compressed);
    account.add(Counter::BytesSaved, "", plain_length.saturating_sub(encoded.len()) as u64);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static(coding.name()));
    headers.insert(header::CONTENT_LENGTH, encoded.len().into());
    headers.remove(header::ACCEPT_RANGES);
    if let Some(tag) = headers.get_mut(header::ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"))
        && let Ok(weak) = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat())
    {
        *tag = weak;
    }
    vary(headers);
    *response.body_mut() = Body::Whole(encoded);
}

/// Adds `Accept-Encoding` to `Vary`, unless it is there.
pub fn vary(headers: &mut HeaderMap) {
    let mut listed = headers.get_all(header::VARY).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    if !listed.any(|name| name.trim_ascii().eq_ignore_ascii_case(b"accept-encoding")) {
        headers.append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}
