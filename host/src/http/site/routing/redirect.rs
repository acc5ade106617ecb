//! The redirects that a tenant's settings ask for: to HTTPS, and those of `redirects`.

use crate::config::{self, HostPattern, Redirect};
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use hyper::StatusCode;
use hyper::http::uri::Authority;

/// The status and the URL, if the request is to be redirected.
pub fn redirect_for(config: &config::Tenant, request: &RequestContext, path: &UrlPath) -> Option<(StatusCode, String)> {
    let by_rule = |Redirect { host, mapping, status }: &Redirect| {
        let asked = request.authority.as_ref().map_or("", Authority::host);
        let is_for_host = host.as_ref().is_none_or(|host| HostPattern::matching(asked).any(|found| found == *host));
        let url = mapping.apply(&String::from_utf8_lossy(&path.absolute()), request.head.uri.query());
        Some((*status, url.filter(|_| is_for_host)?))
    };
    // An ACME challenge must be answered over plain HTTP, since there is no certificate yet.
    let is_acme_challenge = || path.segments.starts_with(".well-known/acme-challenge");
    let to_https = (config.web.https_redirect && !is_acme_challenge()).then(|| request.to_https()).flatten();
    to_https.or_else(|| config.site.redirects.iter().find_map(by_rule))
}
