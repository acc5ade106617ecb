//! Builds the requests for a tenant's `warmup` URLs. The operator has chosen them, so they are routed but not
//! authorized.

use super::cgi;
use crate::config::{self, HostPattern};
use crate::exchange::{Request, RequestBody};
use crate::filesystem::Namespace;
use crate::http::request::client::Client;
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use crate::http::site::disk::View;
use crate::http::site::routing::{Route, Router};
use crate::http::transport::connection::ConnectionInfo;
use anyhow::{Result, bail};
use hyper::Uri;
use hyper::http::uri::{Authority, Scheme};
use std::net::{Ipv4Addr, SocketAddr};

pub fn requests(tenant: &config::Tenant, files: &Namespace) -> Result<Vec<Request>> {
    let router = Router::new(tenant, files)?;
    let view = View::blocking(files, router.root());
    let first_host = tenant.hosts.iter().find(|host| matches!(host, HostPattern::Exact(_)));
    let first_host: Authority = first_host.map_or("localhost".to_owned(), HostPattern::to_string).parse()?;
    let request_for = |url: &Uri| {
        let Some(Route::Script(script)) =
            UrlPath::parse(url.path()).ok().and_then(|path| router.route(&view, &path).ok()?)
        else {
            bail!("{url} leads to no script")
        };
        let here = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let is_secure = url.scheme() == Some(&Scheme::HTTPS);
        let request = RequestContext {
            head: hyper::Request::get(url).header("user-agent", "kraal-warmup").body(())?.into_parts().0,
            id: "warmup".to_owned(),
            authority: Some(url.authority().unwrap_or(&first_host).clone()),
            client: Client { address: here, is_secure, host: None, port: None },
            connection: ConnectionInfo::new(here, here, None).into(),
            https_port: None,
            trace: None,
            wants_profile: None,
        };
        let target = url.path_and_query().map_or("/", |target| target.as_str());
        let query = url.query().unwrap_or_default().as_bytes();
        let call = cgi::Call { script: &script, query, user: None, effects: None, withheld: &[] };
        let variables = cgi::variables(tenant, &request, target, None, &call, router.root());
        Ok(Request { id: request.id, variables, body: RequestBody::Empty, is_head: false, trace: None, profile: None })
    };
    tenant.site.warmup.iter().map(request_for).collect()
}
