//! A client that keeps cookies and fills in forms, as a browser does.

use super::html;
use crate::support::client::Response;
use crate::support::{Request, Server};
use std::collections::BTreeMap;
use url::{Position, Url};

const MAX_REDIRECTS: usize = 10;

pub struct Browser<'a> {
    server: &'a Server,
    host: &'static str,
    cookies: BTreeMap<String, String>,
    /// The address and the text of the last response.
    pub url: Url,
    pub page: String,
}

impl<'a> Browser<'a> {
    pub fn new(server: &'a Server, host: &'static str) -> Self {
        let url = format!("http://{host}/").parse().unwrap();
        Self { server, host, cookies: BTreeMap::new(), url, page: String::new() }
    }

    /// Sends the request that `prepare` builds, and follows redirects.
    pub fn send(&mut self, url: &str, prepare: impl FnOnce(Request) -> Request) -> Response {
        let mut response = self.exchange(url, prepare);
        for _ in 0..MAX_REDIRECTS {
            let refresh = response.header("refresh").and_then(|value| value.strip_prefix("0; url="));
            match response.header("location").filter(|_| response.status / 100 == 3).or(refresh) {
                Some(next) => response = self.exchange(next, std::convert::identity),
                None => return response,
            }
        }
        panic!("too many redirects, the last to {}", self.url);
    }

    fn exchange(&mut self, url: &str, prepare: impl FnOnce(Request) -> Request) -> Response {
        self.url = self.url.join(url).unwrap();
        assert_eq!(self.url.authority(), self.host, "{}", self.url);
        let target = &self.url[Position::BeforePath..Position::AfterQuery];
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let response = prepare(self.server.request_to(self.host, target).header("Cookie", cookies.join("; "))).send();
        let pairs =
            response.header_values("set-cookie").into_iter().filter_map(|line| line.split(';').next()?.split_once('='));
        self.cookies.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        self.page = String::from_utf8_lossy(&response.body).into();
        response
    }

    pub fn get(&mut self, url: &str) -> Response {
        self.send(url, std::convert::identity)
    }

    pub fn post(&mut self, url: &str, fields: &[(&str, &str)]) -> Response {
        self.send(url, |request| {
            request.form(&url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish())
        })
    }

    /// Posts the form of the last page that has the first of these fields. Its other fields keep their values.
    #[track_caller]
    pub fn submit(&mut self, typed: &[(&str, &str)]) -> Response {
        let form = html::form_with(&self.page, typed[0].0);
        let form = form.unwrap_or_else(|| panic!("no form with {} at {}: {}", typed[0].0, self.url, self.page));
        let kept = form.fields.iter().filter(|(name, _)| typed.iter().all(|(other, _)| name != other));
        let fields = kept.map(|(name, value)| (name.as_str(), value.as_str())).chain(typed.iter().copied());
        self.post(&form.action, &Vec::from_iter(fields))
    }

    /// Follows the first link of the last page whose address contains `text`.
    #[track_caller]
    pub fn click(&mut self, text: &str) -> Response {
        let link = html::tags(&self.page).iter().find_map(|tag| tag.attribute("href").filter(|url| url.contains(text)));
        self.get(&link.unwrap_or_else(|| panic!("no link to {text} at {}: {}", self.url, self.page)))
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
    let page = String::from_utf8_lossy(&response.body);
    assert!(response.status == 200 && page.contains(text), "no `{text}` in {} {page}", response.status);
}
