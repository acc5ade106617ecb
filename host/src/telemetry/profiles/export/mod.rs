//! Exports finished profiles to the disk and to `profiler_export_url`, in the background.

mod archive;
pub mod formats;
mod push;

use super::{ProfileStore, Run, Subscription};
use crate::limits::meter::ThreadUsage;
use crate::network::Network;
use crate::network::dial::Dialer;
use crate::telemetry::Counter;
use anyhow::Result;
use archive::Archive;
use hyper::Uri;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// After exporting a profile that the operator did not request, the exporter sleeps this many times as long as that
/// took. Tenants can then keep a thread busy for at most a quarter of the time.
const SLEEP_RATIO: u32 = 3;

pub struct Profiler {
    pub profile_store: Arc<ProfileStore>,
    pub archive: Archive,
    is_disk_failing: AtomicBool,
    is_push_failing: AtomicBool,
}

impl Profiler {
    pub fn start(profile_store: Arc<ProfileStore>, network: Arc<Network>) -> Result<Arc<Self>> {
        let archive = Archive::open(&profile_store.settings)?;
        let profiler = Arc::new(Self {
            profile_store: profile_store.clone(),
            archive,
            is_disk_failing: AtomicBool::default(),
            is_push_failing: AtomicBool::default(),
        });
        tokio::spawn(profiler.clone().write_each(profile_store.follow(Counter::ProfilesNotWritten)));
        if let Some(url) = profile_store.settings.profiler_export_url.clone() {
            let dialer = Dialer::for_url(&url, network, "http/1.1")?;
            tokio::spawn(profiler.clone().post_each(profile_store.follow(Counter::ProfilesNotPosted), dialer, url));
        }
        Ok(profiler)
    }

    pub fn is_failing(&self) -> bool {
        self.is_disk_failing.load(Relaxed) || self.is_push_failing.load(Relaxed)
    }

    /// Runs `work` on a blocking thread, and charges its CPU time to the run's tenant.
    async fn work_on<R: Send + 'static>(
        self: &Arc<Self>,
        run: Arc<Run>,
        work: fn(&Self, &Run) -> Result<R>,
    ) -> Result<R> {
        let profiler = self.clone();
        let began = Instant::now();
        let was_asked = run.summary.source.is_operator_request();
        let timed = move || {
            let start = ThreadUsage::recent().cpu;
            let result = work(&profiler, &run);
            run.account.add_cpu(ThreadUsage::recent().cpu.saturating_sub(start), Instant::now());
            result
        };
        let result = tokio::task::spawn_blocking(timed).await?;
        if !was_asked {
            tokio::time::sleep(began.elapsed() * SLEEP_RATIO).await;
        }
        result
    }

    async fn write_each(self: Arc<Self>, mut runs: Subscription) {
        while let Some(run) = runs.next().await {
            let account = run.account.clone();
            let written = self.work_on(run, |profiler, run| profiler.archive.add(run)).await;
            account.add(Counter::ProfilesNotWritten, "", (!matches!(written, Ok(true))).into());
            if !matches!(written, Ok(false)) {
                report_first(&self.is_disk_failing, written.err(), "profiles cannot be written");
            }
        }
    }

    async fn post_each(self: Arc<Self>, mut runs: Subscription, dialer: Dialer, url: Uri) {
        while let Some(run) = runs.next().await {
            let account = run.account.clone();
            let token = self.profile_store.settings.profiler_export_auth_token.as_deref();
            let posted =
                match self.work_on(run, |profiler, run| push::body(run, &profiler.profile_store.settings)).await {
                    Ok(body) => push::post(&dialer, &url, token, body).await,
                    Err(error) => Err(error),
                };
            account.add(Counter::ProfilesNotPosted, "", posted.is_err().into());
            report_first(&self.is_push_failing, posted.err(), "profiles cannot be posted");
        }
    }
}

/// Records the outcome of an export, and logs only the first error of a series.
fn report_first(is_failing: &AtomicBool, error: Option<anyhow::Error>, what: &str) {
    let was_failing = is_failing.swap(error.is_some(), Relaxed);
    if !was_failing && let Some(error) = error {
        tracing::warn!(event = "profile_lost", "{what}: {error:#}");
    }
}
