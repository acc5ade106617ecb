//! A request to the internal listener, with its query parsed.

use hyper::http::request::Parts;
use std::collections::HashMap;
use std::str::FromStr;

pub struct AdminRequest {
    pub head: Parts,
    query: HashMap<String, String>,
}

impl AdminRequest {
    pub fn new(head: Parts) -> Self {
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Self { head, query }
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// Returns `default` if the parameter is missing or malformed.
    pub fn param_or<T: FromStr>(&self, name: &str, default: T) -> T {
        self.param(name).and_then(|text| text.parse().ok()).unwrap_or(default)
    }
}
