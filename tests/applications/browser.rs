//! A client that keeps cookies, as a browser does.

use crate::support::client::Response;
use crate::support::{Request, Server};
use std::collections::BTreeMap;

pub struct Browser<'a> {
    server: &'a Server,
    host: &'static str,
    cookies: BTreeMap<String, String>,
}

impl<'a> Browser<'a> {
    pub fn new(server: &'a Server, host: &'static str) -> Self {
        Self { server, host, cookies: BTreeMap::new() }
    }

    /// Sends the request that `prepare` builds, and follows redirects.
    pub fn send(&mut self, url: &str, prepare: impl FnOnce(Request) -> Request) -> Response {
        let target = url.strip_prefix("http://").map_or(url, |rest| rest.strip_prefix(self.host).unwrap());
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let response = prepare(self.server.request_to(self.host, target).header("Cookie", cookies.join("; "))).send();
        let pairs =
            response.header_values("set-cookie").into_iter().filter_map(|line| line.split(';').next()?.split_once('='));
        self.cookies.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        match response.header("location").filter(|_| response.status / 100 == 3) {
            Some(next) => self.get(next),
            None => response,
        }
    }

    pub fn get(&mut self, url: &str) -> Response {
        self.send(url, std::convert::identity)
    }

    pub fn post(&mut self, url: &str, fields: &[(&str, &str)]) -> Response {
        self.send(url, |request| {
            request.form(&url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish())
        })
    }
}

/// Finds the value of the form input with this name.
#[track_caller]
pub fn input_value<'a>(page: &'a str, name: &str) -> &'a str {
    let tag = page
        .split('<')
        .find(|tag| tag.contains(&format!("name=\"{name}\"")))
        .unwrap_or_else(|| panic!("no {name} in {page}"));
    tag.split_once("value=\"").unwrap().1.split('"').next().unwrap()
}

#[track_caller]
pub fn assert_shows(response: Response, text: &str) {
    assert!(response.text().contains(text), "no `{text}` in {}", response.text());
}
