//! The profiler, outside the request: which to profile, and where a profile goes. Nothing waits for any of that.

mod archive;
pub mod formats;
mod push;

use super::{ProfileStore, Reader, Run, Subject, Summary, TenantProfiles};
use crate::http::request::context::RequestContext;
use crate::http::request::profiling;
use crate::limits::meter::Reading;
use crate::network::Network;
use crate::network::dial::Dialler;
use crate::telemetry::{Counter, shortened};
use anyhow::Result;
use archive::Archive;
use hyper::{Uri, header};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// What tenants ask for themselves keeps a thread busy for at most a quarter of the time.
const REST_FOR_EACH_WORK: u32 = 3;

const MAX_TEXT_BYTES: usize = 512;

pub struct Profiler {
    pub profile_store: Arc<ProfileStore>,
    pub triggers: profiling::Triggers,
    pub archive: Archive,
    is_disk_failing: AtomicBool,
    is_push_failing: AtomicBool,
}

impl Profiler {
    pub fn start(profile_store: Arc<ProfileStore>, has_manifest: bool, network: Arc<Network>) -> Result<Arc<Self>> {
        let (archive, (is_disk_failing, is_push_failing)) =
            (Archive::open(&profile_store.settings)?, Default::default());
        let triggers = profiling::Triggers::new(&profile_store.settings, has_manifest)?;
        let profiler = Arc::new(Self {
            profile_store: profile_store.clone(),
            triggers,
            archive,
            is_disk_failing,
            is_push_failing,
        });
        tokio::spawn(profiler.clone().write_each(profile_store.follow(Counter::ProfilesNotWritten)));
        if let Some(url) = profile_store.settings.profiler_export_url.clone() {
            let dialler = Dialler::for_url(&url, network, "http/1.1")?;
            tokio::spawn(profiler.clone().post_each(profile_store.follow(Counter::ProfilesNotPosted), dialler, url));
        }
        Ok(profiler)
    }

    pub fn is_failing(&self) -> bool {
        self.is_disk_failing.load(Relaxed) || self.is_push_failing.load(Relaxed)
    }

    /// It runs on a thread of its own, and the time counts as the tenant's.
    async fn work_on<R: Send + 'static>(
        self: &Arc<Self>,
        run: Arc<Run>,
        work: fn(&Self, &Run) -> Result<R>,
    ) -> Result<R> {
        let (profiler, began, was_asked) = (self.clone(), Instant::now(), run.summary.source.is_operators());
        let timed = move || {
            let start = Reading::recent().cpu;
            let result = work(&profiler, &run);
            run.account.add_cpu(Reading::recent().cpu.saturating_sub(start), Instant::now());
            result
        };
        let result = tokio::task::spawn_blocking(timed).await?;
        if !was_asked {
            tokio::time::sleep(began.elapsed() * REST_FOR_EACH_WORK).await;
        }
        result
    }

    async fn write_each(self: Arc<Self>, mut runs: Reader) {
        while let Some(run) = runs.next().await {
            let account = run.account.clone();
            let written = self.work_on(run, |profiler, run| profiler.archive.add(run)).await;
            account.add(Counter::ProfilesNotWritten, "", (!matches!(written, Ok(true))).into());
            if !matches!(written, Ok(false)) {
                report_first(&self.is_disk_failing, written.err(), "profiles cannot be written");
            }
        }
    }

    async fn post_each(self: Arc<Self>, mut runs: Reader, dialler: Dialler, url: Uri) {
        while let Some(run) = runs.next().await {
            let (account, token) =
                (run.account.clone(), self.profile_store.settings.profiler_export_auth_token.as_deref());
            let posted =
                match self.work_on(run, |profiler, run| push::body(run, &profiler.profile_store.settings)).await {
                    Ok(body) => push::post(&dialler, &url, token, body).await,
                    Err(fault) => Err(fault),
                };
            account.add(Counter::ProfilesNotPosted, "", posted.is_err().into());
            report_first(&self.is_push_failing, posted.err(), "profiles cannot be posted");
        }
    }
}

fn report_first(is_failing: &AtomicBool, fault: Option<anyhow::Error>, what: &str) {
    if let (false, Some(fault)) = (is_failing.swap(fault.is_some(), Relaxed), fault) {
        tracing::warn!(event = "profile_lost", "{what}: {fault:#}");
    }
}

/// What a profile would say of this request.
pub fn subject(call: &RequestContext, allotment: &Arc<TenantProfiles>) -> Arc<Subject> {
    let short = |text: &str| shortened(text, MAX_TEXT_BYTES);
    let summary = Summary {
        request_id: call.id.clone(),
        trace_id: call.trace.as_ref().map(|trace| trace.context.trace_id().to_string()),
        method: short(call.head.method.as_str()),
        url: short(call.head.uri.path_and_query().map_or("/", |target| target.as_str())),
        user_agent: call.head.headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()).map(short),
        client_ip: call.client.address.ip().to_string(),
        ..Summary::default()
    };
    Subject::new(allotment.clone(), summary, call.wants_profile)
}
