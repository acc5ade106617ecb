//! Follows a set of objects by listing and then watching them, so that no replica has to poll.

use super::api::{Api, Kind, MAX_RESPONSE_BYTES, REQUEST_TIMEOUT, metadata};
use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const PAGE_SIZE: usize = 250;

/// How long the API server is asked to keep one watch open.
const WATCH_TIME: Duration = Duration::from_mins(5);

/// The pause after a failure doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(8);

pub enum Event<'a> {
    /// The object is new or has changed, or a list has shown it again.
    Seen(&'a Json),
    Deleted(&'a str),
    /// A list has ended, and these are the names of all objects that exist.
    Listed(&'a HashSet<String>),
}

/// Reports the objects that match the label `selector`, and then their changes. It never returns.
pub async fn follow(api: &Api, kind: Kind, selector: &str, report: impl FnMut(Event)) {
    let selector = format!("labelSelector={}", utf8_percent_encode(selector, NON_ALPHANUMERIC));
    let mut follower = Follower { api, kind, selector, report, is_failing: false };
    let mut pause = FIRST_PAUSE;
    loop {
        let start = Instant::now();
        let Err(error) = follower.list_and_watch().await;
        if !error.is::<Expired>() && !std::mem::replace(&mut follower.is_failing, true) {
            let consequence = match kind {
                Kind::Lease => "cron jobs and certificate orders wait",
                Kind::Secret => "certificates are not shared",
            };
            tracing::error!(
                event = "kubernetes_unavailable",
                ?kind,
                "cannot follow {kind:?}s, so {consequence}: {error:#}"
            );
        }
        pause = if start.elapsed() > MAX_PAUSE * 2 { FIRST_PAUSE } else { (pause * 2).min(MAX_PAUSE) };
        // Replicas that have lost the API server together do not all return at once.
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
    }
}

/// The API server no longer has the changes since the version that was asked for, which is routine.
#[derive(Debug)]
struct Expired;

impl std::fmt::Display for Expired {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the watch has expired")
    }
}

struct Follower<'a, F> {
    api: &'a Api,
    kind: Kind,
    selector: String,
    report: F,
    is_failing: bool,
}

impl<F: FnMut(Event)> Follower<'_, F> {
    async fn list_and_watch(&mut self) -> Result<Infallible> {
        let mut version = self.list().await?;
        loop {
            let start = Instant::now();
            let options = format!("allowWatchBookmarks=true&timeoutSeconds={}", WATCH_TIME.as_secs());
            let query = format!("{}&{options}&resourceVersion={version}", self.selector);
            let events = self.api.watch(self.kind, &query).await?;
            if std::mem::take(&mut self.is_failing) {
                let kind = self.kind;
                tracing::info!(event = "kubernetes_available", ?kind, "following {kind:?}s again");
            }
            timeout(WATCH_TIME + REQUEST_TIMEOUT, self.read(events, &mut version))
                .await
                .context("the watch hangs")??;
            sleep_until(start + FIRST_PAUSE).await;
        }
    }

    /// Returns the version from which to watch.
    async fn list(&mut self) -> Result<String> {
        let mut names = HashSet::new();
        let mut next = String::new();
        loop {
            let page =
                self.api.list(self.kind, &format!("{}&limit={PAGE_SIZE}&continue={next}", self.selector)).await?;
            for object in page["items"].as_array().into_iter().flatten() {
                names.insert(metadata(object, "name").to_owned());
                (self.report)(Event::Seen(object));
            }
            next = utf8_percent_encode(metadata(&page, "continue"), NON_ALPHANUMERIC).to_string();
            if next.is_empty() {
                (self.report)(Event::Listed(&names));
                return Ok(metadata(&page, "resourceVersion").to_owned());
            }
        }
    }

    /// Reports events until the stream ends, and keeps `version` at that of the last one.
    async fn read(&mut self, mut events: Incoming, version: &mut String) -> Result<()> {
        let mut line = Vec::new();
        while let Some(frame) = events.frame().await {
            let Ok(data) = frame?.into_data() else { continue };
            for part in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                ensure!(line.len() <= MAX_RESPONSE_BYTES, "an event is too large");
                if line.ends_with(b"\n") {
                    let event: Json = serde_json::from_slice(&std::mem::take(&mut line))?;
                    self.apply(&event)?;
                    metadata(&event["object"], "resourceVersion").clone_into(version);
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, event: &Json) -> Result<()> {
        let object = &event["object"];
        match event["type"].as_str() {
            Some("ADDED" | "MODIFIED") => (self.report)(Event::Seen(object)),
            Some("DELETED") => (self.report)(Event::Deleted(metadata(object, "name"))),
            Some("BOOKMARK") => {}
            _ if object["code"] == 410 => bail!(Expired),
            _ => bail!("the watch has failed: {}", object["message"]),
        }
        Ok(())
    }
}
