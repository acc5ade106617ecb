//! A request to the API, as a handler sees it.

use super::ApiError;
use crate::admin::Admin;
use crate::http::site::Site;
use bytes::Bytes;
use hyper::StatusCode;
use serde_json::Value as Json;
use std::collections::HashMap;
use std::sync::Arc;

pub struct ApiRequest {
    name: String,
    query: HashMap<String, String>,
    body: Bytes,
}

impl ApiRequest {
    pub fn new(name: String, query: &str, body: Bytes) -> Self {
        Self { name, query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(), body }
    }

    /// The path's `{name}`, decoded. It may be any text, so it must not become part of a path on disk unchecked.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The running site that the path names.
    pub fn site(&self, admin: &Admin) -> Result<Arc<Site>, ApiError> {
        admin.server.sites.find(self.name()).ok_or_else(|| ApiError::no_tenant(self.name()))
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// The body, or null if there is none.
    pub fn json(&self) -> Result<Json, ApiError> {
        match self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body).trim_ascii() {
            [] => Ok(Json::Null),
            text => serde_json::from_slice(text).map_err(|error| {
                ApiError::new(StatusCode::BAD_REQUEST, format_args!("the body is not JSON in UTF-8: {error}"))
            }),
        }
    }
}
