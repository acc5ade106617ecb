//! Values that replicas share, each set in a Secret.

use super::api::{Api, GROUP_LABEL, Identity, Kind, ROLE_LABEL, TENANT_ANNOTATION, Version, metadata};
use super::watch::{self, Event};
use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// Writers take turns through a Lease, so even one conflict is rare.
const MAX_CONFLICTS: usize = 5;

pub type SecretData = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Secret {
    api: Arc<Api>,
    identity: Identity,
}

impl Secret {
    pub(super) fn new(api: Arc<Api>, identity: Identity) -> Self {
        Self { api, identity }
    }

    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// Reads the present data, with every write that has completed. It is empty if the Secret does not exist.
    pub async fn read(&self) -> Result<SecretData> {
        Ok(self.api.get(Kind::Secret, self.name()).await?.as_ref().map(data_of).unwrap_or_default())
    }

    /// Changes the data, and creates the Secret if needed. `edit` is called again if another writer was first.
    pub async fn update(&self, edit: impl Fn(&mut SecretData)) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            let stored = self.api.get(Kind::Secret, self.name()).await?;
            let before = stored.as_ref().map(data_of).unwrap_or_default();
            let mut data = before.clone();
            edit(&mut data);
            let mut object = self.identity.object(&self.api, stored.as_ref().map(Version::of).as_ref());
            object["stringData"] = json!(data);
            if data == before || self.api.write(Kind::Secret, &object).await?.is_some() {
                return Ok(());
            }
        }
        bail!("the Secret {} keeps changing", self.name())
    }
}

pub async fn follow(api: &Api, role: &str, listed: CancellationToken, mut changed: impl FnMut(&str, &str, SecretData)) {
    let selector = format!("{GROUP_LABEL}={},{ROLE_LABEL}={role}", api.group);
    watch::follow(api, Kind::Secret, &selector, |event| match event {
        Event::Seen(object) => {
            let tenant = object["metadata"]["annotations"][TENANT_ANNOTATION].as_str().unwrap_or_default();
            changed(metadata(object, "name"), tenant, data_of(object));
        }
        Event::Deleted(_) => {}
        Event::Listed(_) => listed.cancel(),
    })
    .await;
}

fn data_of(object: &Json) -> SecretData {
    let decode = |value: &Json| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
    let entries = object["data"].as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), decode(value)?))).collect()
}
