//! Converts between a [`Record`] and a Lease as the API has it.

use super::policy::Record;
use crate::cluster::api::{Api, Identity, Kind, Version};
use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Value as Json, json};
use std::time::Duration;

const LAST_RUN_ANNOTATION: &str = "kraal/last-run";

pub fn read(object: &Json) -> Record {
    let spec = &object["spec"];
    let last_run = object["metadata"]["annotations"][LAST_RUN_ANNOTATION].as_str();
    Record {
        holder: spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty()).map(str::to_owned),
        duration: Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default()),
        last_run: last_run.and_then(|time| Some(DateTime::parse_from_rfc3339(time).ok()?.to_utc())),
    }
}

/// Replaces `version`, or creates the Lease if there is none. Returns `None` if another writer was first.
pub async fn write(
    api: &Api,
    identity: &Identity,
    version: Option<&Version>,
    record: &Record,
) -> Result<Option<Version>> {
    let text = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Micros, true);
    let mut object = identity.object(api, version);
    // No replica reads `renewTime`, but a write that changed nothing would get no new version.
    object["spec"] = json!({
        "holderIdentity": record.holder,
        "leaseDurationSeconds": record.duration.as_secs(),
        "renewTime": text(Utc::now()),
    });
    if let Some(last_run) = record.last_run {
        object["metadata"]["annotations"][LAST_RUN_ANNOTATION] = text(last_run).into();
    }
    api.write(Kind::Lease, &object).await
}
