//! Sends queued spans to the OTLP collector in batches. Requests never wait for this; only shutdown does.

use super::queue::QueuedSpan;
use super::{SpanQueue, attribute};
use crate::config::OtlpProtocol;
use crate::network::Network;
use crate::network::dial::Dialer;
use crate::telemetry::Scrape;
use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::Full;
use hyper::{Request, Uri, header};
use hyper_util::rt::TokioExecutor;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Batch;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};
use tonic::metadata::MetadataMap;

/// Spans are gathered for this long, unless there are enough for a batch. A retry waits as long.
const BATCH_DELAY: Duration = Duration::from_millis(100);
const MAX_BATCH_SPANS: usize = 512;

/// A batch may exceed this by one span, and still be within the 4 MiB that gRPC servers accept by default.
const MAX_BATCH_BYTES: usize = 3 << 20;

/// A connection that fails this quickly is tried once more.
const QUICK_FAILURE: Duration = Duration::from_secs(1);

pub struct Exporter {
    pub span_queue: Arc<SpanQueue>,
    dialer: Dialer,
    url: Uri,
    /// Held while batches are being sent.
    sending: tokio::sync::Mutex<()>,
    is_failing: AtomicBool,
    failures: AtomicU64,
    failed_spans: AtomicU64,
    retries: AtomicU64,
}

/// An error response from the collector. Unlike a failed connection, it is not retried.
#[derive(Debug)]
struct Refusal(String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "it has answered {}", self.0)
    }
}

impl Exporter {
    pub fn start(span_queue: Arc<SpanQueue>, network: Arc<Network>) -> Result<Arc<Self>> {
        let (default_url, path, protocol) = match span_queue.settings.otel_exporter_otlp_protocol {
            OtlpProtocol::Grpc => ("http://localhost:4317", "", "h2"),
            OtlpProtocol::Http => ("http://localhost:4318", "/v1/traces", "http/1.1"),
        };
        let base =
            span_queue.settings.otel_exporter_otlp_endpoint.as_ref().map_or(default_url.to_owned(), Uri::to_string);
        let url: Uri = format!("{}{path}", base.trim_end_matches('/')).parse()?;
        let dialer = Dialer::for_url(&url, network, protocol)?;
        let exporter = Arc::new(Self {
            span_queue,
            dialer,
            url,
            sending: tokio::sync::Mutex::default(),
            is_failing: AtomicBool::default(),
            failures: AtomicU64::default(),
            failed_spans: AtomicU64::default(),
            retries: AtomicU64::default(),
        });
        tokio::spawn(exporter.clone().run());
        Ok(exporter)
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.span_queue.added.notified().await;
            if self.span_queue.waiting.lock().len() < MAX_BATCH_SPANS || self.is_failing.load(Relaxed) {
                sleep(BATCH_DELAY).await;
            }
            self.flush().await;
        }
    }

    /// Sends all the spans that are queued now.
    pub async fn flush(&self) {
        let _sending = self.sending.lock().await;
        let mut queue = std::mem::take(&mut *self.span_queue.waiting.lock());
        while !queue.is_empty() {
            let mut bytes = 0;
            let fits = |queued: &&QueuedSpan| {
                let before = bytes;
                bytes += queued.span.encoded_len();
                before < MAX_BATCH_BYTES
            };
            let count = queue.iter().take(MAX_BATCH_SPANS).take_while(fits).count();
            let (spans, _permits): (_, Vec<_>) =
                queue.drain(..count).map(|queued| (queued.span, queued.permits)).unzip();
            let error = self.deliver(&self.batch(spans)).await.err();
            let was_failing = self.is_failing.swap(error.is_some(), Relaxed);
            let Some(error) = error else { continue };
            self.failures.fetch_add(1, Relaxed);
            self.failed_spans.fetch_add(count as u64, Relaxed);
            if !was_failing {
                tracing::warn!(
                    event = "export_failed",
                    "spans are being lost on their way to the collector: {error:#}"
                );
            }
        }
    }

    fn batch(&self, spans: Vec<Span>) -> Batch {
        let settings = &self.span_queue.settings;
        let service =
            [("service.name", &settings.otel_service_name), ("service.version", &settings.otel_service_version)];
        let others = settings.otel_resource_attributes.iter().map(|(key, value)| (key.as_str(), value));
        let is_named = |key| settings.otel_resource_attributes.iter().any(|(other, _)| other == key);
        let service = service.into_iter().filter(|(key, value)| !value.is_empty() && !is_named(*key));
        let attributes = service.chain(others).map(|(key, value)| attribute(key, value.clone())).collect();
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let scope = Some(InstrumentationScope { name: "kraal".to_owned(), version, ..Default::default() });
        let resource = Some(Resource { attributes, ..Default::default() });
        let scope_spans = vec![ScopeSpans { scope, spans, ..Default::default() }];
        Batch { resource_spans: vec![ResourceSpans { resource, scope_spans, ..Default::default() }] }
    }

    async fn deliver(&self, batch: &Batch) -> Result<()> {
        let start = Instant::now();
        let time_limit = Duration::from_millis(self.span_queue.settings.otel_exporter_otlp_timeout.into());
        let attempt =
            async || timeout(time_limit, self.send(batch)).await.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        match attempt().await {
            Err(error) if !error.is::<Refusal>() && start.elapsed() < QUICK_FAILURE.min(time_limit / 2) => {
                self.retries.fetch_add(1, Relaxed);
                sleep(BATCH_DELAY).await;
                attempt().await
            }
            outcome => outcome,
        }
    }

    async fn send(&self, batch: &Batch) -> Result<()> {
        let headers = self.span_queue.settings.otel_exporter_otlp_headers.clone();
        if self.span_queue.settings.otel_exporter_otlp_protocol == OtlpProtocol::Http {
            let request = Request::post(&self.url).header(header::CONTENT_TYPE, "application/x-protobuf");
            let mut request = request.body(Full::new(Bytes::from(batch.encode_to_vec())))?;
            request.headers_mut().extend(headers);
            let status = self.dialer.send(request).await?.status();
            ensure!(status.is_success(), Refusal(status.to_string()));
            return Ok(());
        }
        let stream = self.dialer.connect(&self.url).await?;
        let (mut sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        let service =
            tower::service_fn(move |request: Request<tonic::body::Body>| sender.send_request(request).boxed());
        let request = tonic::Request::from_parts(MetadataMap::from_headers(headers), Default::default(), batch.clone());
        match TraceServiceClient::with_origin(service, self.url.clone()).export(request).boxed().await {
            Ok(_) => Ok(()),
            Err(status) if std::error::Error::source(&status).is_some() => Err(status.into()),
            Err(status) => Err(anyhow!(Refusal(status.code().to_string()))),
        }
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    pub fn report(&self, scrape: &mut Scrape) {
        for (name, help, count) in [
            ("oxphp_otel_export_failures_total", "Batches that the collector did not take.", &self.failures),
            ("oxphp_otel_export_failed_spans_total", "The spans in them.", &self.failed_spans),
            ("oxphp_otel_export_retries_total", "Batches that were tried a second time.", &self.retries),
        ] {
            scrape.counter(name, help, &[], count.load(Relaxed) as f64);
        }
    }
}
