//! A folder of pages named `400.html` to `599.html`.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

const MAX_PAGE_BYTES: u64 = 1 << 20;

#[derive(Clone, Default, PartialEq)]
pub struct ErrorPages(Arc<BTreeMap<u16, Bytes>>);

impl ErrorPages {
    pub fn read(folder: &Path) -> Result<Self> {
        let pages = pages_in(folder).with_context(|| format!("cannot read the error pages in {}", folder.display()))?;
        Ok(Self(Arc::new(pages)))
    }

    pub fn get(&self, status: u16) -> Option<&Bytes> {
        self.0.get(&status)
    }
}

/// The folder is opened with cap-std, so that no link can lead out of it: a tenant may own it.
fn pages_in(folder: &Path) -> Result<BTreeMap<u16, Bytes>> {
    let folder = Dir::open_ambient_dir(folder, ambient_authority())?;
    let mut pages = BTreeMap::new();
    for entry in folder.entries()? {
        let name = entry?.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(".html")).filter(|stem| stem.len() == 3);
        if let Some(status @ 400..=599) = stem.and_then(|stem| stem.parse().ok()) {
            let metadata = folder.metadata(&name)?;
            ensure!(
                metadata.is_file() && metadata.len() <= MAX_PAGE_BYTES,
                "{status}.html must be a file of {MAX_PAGE_BYTES} bytes or less"
            );
            pages.insert(status, folder.read(&name)?.into());
        }
    }
    Ok(pages)
}
