//! An OTLP collector for the tests, built on the official protobuf types and their generated gRPC server.

use crate::support::{eventually, mocks};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

/// The collector accepts only requests that carry this header.
pub const KEY: &str = "x-key=open%20sesame";

#[derive(Clone, Default)]
pub struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        let (metadata, _, batch) = request.into_parts();
        self.take(&metadata.into_headers(), batch);
        Ok(ExportTraceServiceResponse::default().into())
    }
}

impl Collector {
    pub fn listen(&self, protocol: &'static str) -> SocketAddr {
        let this = self.clone();
        mocks::tcp(move |stream| {
            stream.set_nonblocking(true).unwrap();
            let over_http = async |request: hyper::Request<Incoming>| {
                let (head, body) = request.into_parts();
                assert!(head.uri == "/v1/traces" && head.headers["content-type"] == "application/x-protobuf");
                this.take(&head.headers, Message::decode(body.collect().await?.to_bytes()).unwrap());
                hyper::Result::Ok(hyper::Response::new(String::new()))
            };
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let stream = TokioIo::new(tokio::net::TcpStream::from_std(stream).unwrap());
                if protocol == "grpc" {
                    let service = TowerToHyperService::new(TraceServiceServer::new(this.clone()));
                    drop(Builder::new(TokioExecutor::new()).serve_connection(stream, service).await);
                } else {
                    let service = service_fn(&over_http);
                    drop(hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await);
                }
            });
        })
    }

    /// Stores a batch of spans, each with its resource's attributes added to its own.
    fn take(&self, headers: &hyper::HeaderMap, batch: ExportTraceServiceRequest) {
        assert_eq!(headers["x-key"], "open sesame");
        for group in batch.resource_spans {
            for mut span in group.scope_spans.into_iter().flat_map(|scope| scope.spans) {
                span.attributes.extend(group.resource.iter().flat_map(|resource| resource.attributes.clone()));
                self.0.lock().unwrap().push(span);
            }
        }
    }

    pub fn all(&self) -> Vec<Span> {
        self.0.lock().unwrap().clone()
    }

    /// Waits for the span with this name in the trace that the `traceparent` header names.
    #[track_caller]
    pub fn await_span(&self, header: &str, name: &str) -> Span {
        eventually(name, || {
            self.all().into_iter().find(|span| span.name == name && header.contains(&hex(&span.trace_id)))
        })
    }
}

pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The value of an attribute as text, or an empty string if it is absent.
pub fn value(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|attribute| attribute.key == key).and_then(|found| found.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        Some(Value::BoolValue(flag)) => flag.to_string(),
        _ => String::new(),
    }
}
