//! The one step that decides whether a client may have what it asks for.
//!
//! Nothing else makes a `Target` for a client's request, and a file is sent or a script is run only for a `Target`. The
//! checks, in order:
//!
//! 1. Basic authentication, for the path as it was requested. It comes before any look at the disk.
//! 2. In `resolver`: deny rules, `php_deny_paths`, private files and `.htaccess`, for the path and for whatever
//!    rewrites and routing make of it.
//! 3. Basic authentication again, for every other name that step 2 has passed through.

mod resolver;

pub use resolver::Target;

use super::access::htaccess::Budget;
use super::disk::Stop;
use super::layout::Folders;
use super::state::Site;
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use crate::telemetry::{in_request, tenant_log, text};
use hyper::StatusCode;
use resolver::{Resolution, Resolver};
use std::sync::Arc;

/// A request that has passed every check.
pub struct Authorized {
    pub target: Target,
    /// The query string, if a rewrite has replaced it.
    pub query: Option<String>,
    pub folders: Folders,
}

impl Site {
    pub(super) async fn authorize(
        self: &Arc<Self>,
        request: &RequestContext,
        path: UrlPath,
    ) -> Result<Authorized, StatusCode> {
        let headers = &request.head.headers;
        self.authenticator.check(&self.tenant, &path.segments, headers).await?;
        let (resolution, folders) = match self.resolve(request, &path, false, Budget::small()) {
            Ok(resolved) => resolved,
            // Boxed, so that this rare path does not enlarge the future of every request.
            Err(stop) => Box::pin(self.resolve_off_thread(request, path, stop)).await?,
        };
        // A missing password wins over a refusal, which would otherwise reveal what lies behind the password.
        for alias in &resolution.aliases {
            self.authenticator.check(&self.tenant, alias, headers).await?;
        }
        Ok(Authorized { target: resolution.target?, query: resolution.query, folders })
    }

    /// Makes one attempt, on the calling thread.
    fn resolve(
        &self,
        request: &RequestContext,
        path: &UrlPath,
        may_block: bool,
        budget: Budget,
    ) -> Result<(Resolution, Folders), Stop> {
        let Self { static_files, htaccess, .. } = self;
        let context = &*self.tenant.context;
        let changes = context.disk.changes();
        let folders = self.folders(changes, may_block)?;
        let layout = &*folders.layout;
        let view = layout.view(&folders.files, changes, may_block);
        let resolution = Resolver { request, context, layout, view, static_files, htaccess, budget }.resolve(path)?;
        Ok((resolution, folders))
    }

    /// Resolves again where an HTTP thread could not finish: on a disk thread if the attempt has to block, and on the
    /// tenant's run queue if its `.htaccess` files need a larger budget.
    async fn resolve_off_thread(
        self: &Arc<Self>,
        request: &RequestContext,
        path: UrlPath,
        stop: Stop,
    ) -> Result<(Resolution, Folders), StatusCode> {
        let attempt = |budget: Budget| {
            let site = self.clone();
            let request = request.clone();
            let path = path.clone();
            move || in_request(&request.id, || site.resolve(&request, &path, true, budget))
        };
        let mut outcome = Err(stop);
        if matches!(outcome, Err(Stop::WouldBlock)) {
            let work = self.disk_threads.run(attempt(Budget::small()));
            outcome = work.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        }
        if matches!(outcome, Err(Stop::OverBudget)) {
            let _admission = self.tenant.admit()?;
            let work = attempt(Budget::large());
            let task = self.tenant.run_queue().spawn(async move { work() });
            outcome = task.fallible().await.ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
        }
        outcome.map_err(|stop| {
            if let Stop::Refused(status) = stop {
                return status;
            }
            let event = "htaccess_too_costly";
            let url = path.absolute();
            let message = "a request is denied, since its .htaccess files take too long: simplify their patterns";
            tenant_log!(self.tenant.context.log, WARN, event, path = text(&url), "{message}");
            StatusCode::FORBIDDEN
        })
    }
}
