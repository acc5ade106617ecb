//! A key and its value, on a span, an event or a resource.

use opentelemetry_proto::tonic::common::v1::KeyValue;

pub fn attribute(key: impl Into<String>, value: impl Into<opentelemetry::Value>) -> KeyValue {
    KeyValue { key: key.into(), value: Some(value.into().into()), ..KeyValue::default() }
}
