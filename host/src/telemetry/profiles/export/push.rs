//! Posts each profile to `profiler_export_url`.

use super::formats;
use crate::config::{self, Envelope};
use crate::network::dial::Dialer;
use crate::telemetry::profiles::Run;
use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Request, Uri, header};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// The delay before each attempt.
const RETRY_DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_millis(100), Duration::from_millis(200)];
const TOTAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the body to post, and its media type.
pub fn body(Run { summary, recording, .. }: &Run, settings: &config::Profiler) -> Result<(Bytes, &'static str)> {
    let seconds = summary.timestamp_ms / 1000;
    let format = settings.profiler_export_format;
    let mut envelope = match settings.envelope() {
        Envelope::None => return Ok((formats::render(recording, format)?.into(), formats::media_type(format))),
        Envelope::XhGui => json!({ "meta": {
            "url": summary.url,
            "simple_url": summary.url.split('?').next(),
            "get": {},
            "env": {},
            "SERVER": {
                "SERVER_NAME": summary.tenant,
                "REQUEST_METHOD": summary.method,
                "REQUEST_URI": summary.url,
                "REQUEST_TIME": seconds,
                "REMOTE_ADDR": summary.client_ip,
            },
            "request_ts_micro": { "sec": seconds, "usec": summary.timestamp_ms % 1000 * 1000 },
        } }),
        Envelope::Buggregator => json!({
            "app_name": settings.profiler_export_app_name.as_ref().unwrap_or(&summary.tenant),
            "hostname": summary.tenant,
            "tags": Json::from_iter(settings.profiler_export_tags.iter().cloned()),
            "date": seconds,
        }),
    };
    envelope["profile"] = formats::xhprof(recording);
    Ok((envelope.to_string().into(), "application/json"))
}

pub async fn post(dialer: &Dialer, url: &Uri, token: Option<&str>, (body, media_type): (Bytes, &str)) -> Result<()> {
    let attempt = async || {
        let mut request = Request::post(url).header(header::CONTENT_TYPE, media_type);
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let status = dialer.send(request.body(Full::new(body.clone()))?).await?.status();
        ensure!(status.is_success(), "it has answered {status}");
        Ok(())
    };
    let attempts = async {
        let mut outcome = Err(anyhow!("it was not tried"));
        for pause in RETRY_DELAYS {
            if outcome.is_err() {
                sleep(pause).await;
                outcome = attempt().await;
            }
        }
        outcome
    };
    timeout(TOTAL_TIMEOUT, attempts).await.unwrap_or_else(|_| Err(anyhow!("it does not answer")))
}
