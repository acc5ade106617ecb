//! A tenant as a web site: each request goes to a file or to PHP.

use super::gateway::{self, Origin};
use super::listener::Ends;
use super::route::{Route, Router};
use super::url_path::UrlPath;
use super::{body, static_file};
use crate::capability::http::{self, Body};
use crate::config;
use crate::tenant::{Shared, Tenant};
use anyhow::Result;
use hyper::body::Incoming;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode};

pub struct Site {
    pub tenant: Tenant,
    router: Router,
}

impl Site {
    pub fn open(config: config::Tenant, shared: &Shared) -> Result<Self> {
        let tenant = Tenant::open(config, shared)?;
        let router = Router::new(&tenant.grants.config.site, &tenant.grants.files)?;
        tenant.start();
        Ok(Self { tenant, router })
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
        authority: Option<Authority>,
        id: String,
        ends: Ends,
    ) -> Result<Response<Body>, StatusCode> {
        let grants = &self.tenant.grants;
        let path = UrlPath::parse(request.uri().path())?;
        let script = match self.router.route(&grants.files, &path).ok_or(StatusCode::NOT_FOUND)? {
            Route::File { name, resolved } => {
                return static_file::serve(&grants.files, &name, &resolved, request.method());
            }
            Route::Script(script) => script,
        };

        let (head, incoming) = request.into_parts();
        let admission = self.tenant.admit()?;
        let (body, length) = body::begin(incoming, grants).await?;
        let origin = Origin { authority, ends, document_root: self.router.root() };
        let variables = gateway::variables(&head, length, &script, &origin);
        self.tenant.serve(http::Request { id, variables, body, is_head: head.method == Method::HEAD }, admission).await
    }
}
