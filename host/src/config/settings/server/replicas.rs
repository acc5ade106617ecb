//! The settings with which a server is one of several replicas on Kubernetes.

use super::Server;
use crate::config::parse::Scalar;
use anyhow::{Result, ensure};
use std::path::PathBuf;

/// Kubernetes' limit on the value of a label.
const MAX_NAME_BYTES: usize = 63;

pub struct GroupName;

impl Scalar for GroupName {
    type Value = String;

    fn parse(text: &str) -> Result<String> {
        let name = text.trim().to_ascii_lowercase();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ensure!(
            is_plain && name.trim_matches('-') == name && (1..=MAX_NAME_BYTES).contains(&name.len()),
            "write up to {MAX_NAME_BYTES} letters and digits, with hyphens between them"
        );
        Ok(name)
    }
}

impl Server {
    /// The paths that a replica must be able to read, and that no tenant may. The folder is among them because the
    /// kubelet puts each new token in a new subfolder.
    pub fn kubernetes_credentials(&self) -> Vec<PathBuf> {
        let folder = &self.kubernetes_account_dir;
        let paths = ["token", "ca.crt", "namespace"].map(|name| folder.join(name)).into_iter().chain([folder.clone()]);
        paths.filter(|_| self.replica_group.is_some()).collect()
    }
}
