//! The one step that decides whether a client may have what it asks for.
//!
//! Nothing else makes a `Target` for a client's request, and a file is sent or a script is run only for a `Target`. The
//! checks, in order:
//!
//! 1. Basic authentication, for the path as it was requested. It comes before any look at the disk.
//! 2. In `resolver`: deny rules, `php_deny_paths` and private files, for the path and for whatever rewrites and routing
//!    make of it. On the way, `overrides` applies `.htaccess`, which can ask for passwords of its own.
//! 3. Basic authentication again, for every other name that step 2 has passed through.
//!
//! The page cache skips these for a request that they cannot tell from one that has just passed them.

mod overrides;
mod resolver;

pub use resolver::Target;

use super::access::basic_auth;
use super::disk::Stop;
use super::htaccess::{Budget, Effects, Grounds, Observed};
use super::layout::Folders;
use super::state::Site;
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use crate::telemetry::{in_request, tenant_log, text};
use hyper::StatusCode;
use resolver::{Resolution, Resolver};
use std::sync::Arc;

/// How many different passwords one request may need checked. Each folder that a rewrite passes can have its own file.
const MAX_PASSWORDS: usize = 4;

/// A request that has passed every check.
pub struct Authorized {
    pub target: Target,
    /// The query string, if a rewrite has replaced it.
    pub query: Option<Vec<u8>>,
    /// The user whom the manifest's `basic_auth` has let in.
    pub user: Option<String>,
    pub effects: Option<Arc<Effects>>,
    pub folders: Folders,
    pub grounds: Grounds,
}

impl Site {
    pub(super) async fn authorize(
        self: &Arc<Self>,
        request: &RequestContext,
        path: UrlPath,
    ) -> Result<Authorized, StatusCode> {
        let headers = &request.head.headers;
        let mut user = basic_auth::check(&self.tenant, &self.passwords, &path.segments, headers).await?;
        let (resolution, folders) = match self.resolve(request, &path, false, Budget::small()) {
            Ok(resolved) if resolved.0.unverified.is_none() => resolved,
            // Boxed, so that this rare path does not enlarge the future of every request.
            first => Box::pin(self.resolve_slowly(request, &path, first)).await?,
        };
        // A missing password wins over a refusal, which would otherwise reveal what lies behind the password.
        for alias in &resolution.aliases {
            if user.is_none() {
                user = basic_auth::check(&self.tenant, &self.passwords, alias, headers).await?;
            }
        }
        let Resolution { target, query, effects, grounds, .. } = resolution;
        Ok(Authorized { target: target?, query, user, effects, folders, grounds })
    }

    /// Continues after a first attempt that has stopped, or that has met a password which it could not check.
    async fn resolve_slowly(
        self: &Arc<Self>,
        request: &RequestContext,
        path: &UrlPath,
        mut attempt: Result<(Resolution, Folders), Stop>,
    ) -> Result<(Resolution, Folders), StatusCode> {
        for _ in 0..=MAX_PASSWORDS {
            let (mut resolution, folders) = match attempt {
                Ok(resolved) => resolved,
                Err(stop) => self.resolve_off_thread(request, path, stop).await?,
            };
            let Some(password) = resolution.unverified.take() else { return Ok((resolution, folders)) };
            if !self.passwords.verify(&self.tenant, *password).await? {
                return Ok((resolution, folders));
            }
            attempt = self.resolve(request, path, false, Budget::small());
        }
        Err(StatusCode::FORBIDDEN)
    }

    /// Makes one attempt, on the calling thread.
    fn resolve(
        &self,
        request: &RequestContext,
        path: &UrlPath,
        may_block: bool,
        budget: Budget,
    ) -> Result<(Resolution, Folders), Stop> {
        let Self { static_files, htaccess, passwords, .. } = self;
        let context = &*self.tenant.context;
        let changes = context.disk.changes();
        let folders = self.folders(changes, may_block)?;
        let layout = &*folders.layout;
        let view = layout.view(&folders.files, changes, may_block);
        let observed = Observed::default();
        let resolver = Resolver { request, context, layout, view, static_files, htaccess, passwords, budget, observed };
        Ok((resolver.resolve(path)?, folders))
    }

    /// Resolves again where an HTTP thread could not finish: on a disk thread if the attempt has to block, and on the
    /// tenant's run queue if its `.htaccess` files need a larger budget.
    async fn resolve_off_thread(
        self: &Arc<Self>,
        request: &RequestContext,
        path: &UrlPath,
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
            self.report_too_costly(&path.absolute());
            StatusCode::FORBIDDEN
        })
    }

    pub(super) fn report_too_costly(&self, path: &[u8]) {
        let message = "a request is refused, since its .htaccess files take too long: simplify their patterns";
        tenant_log!(self.tenant.context.log, WARN, event = "htaccess_too_costly", path = text(path), "{message}");
    }
}
