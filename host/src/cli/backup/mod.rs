//! `kraal backup` and `kraal restore`: one tenant as a tar archive, whose layout is in `format`.
//!
//! A backup treats the tenant as hostile, and a restore the archive. Both work as the server's user, and are root only
//! to touch a path that the operator has named. What is in a database is read only inside the sandbox.

mod consent;
pub mod create;
mod database;
mod format;
mod interrupt;
mod pack;
mod places;
pub mod restore;
mod sandbox;
mod sqlite;
mod staging;
mod unpack;

use crate::config::{self, Config, Manifest};
use crate::hardening;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::path::Path;

/// This much of a disk is left to the tenants that are being served, or a hundredth of a small one.
const RESERVE_BYTES: u64 = 1 << 30;
const RESERVE_INODES: u64 = 100_000;

/// A manifest, and one of its tenants.
struct Subject {
    manifest: Manifest,
    config: Config,
    tenant: config::Tenant,
}

impl Subject {
    /// Call it as the server's user.
    fn load(path: &Path, name: &str) -> Result<Self> {
        let manifest = Manifest::read(path).with_context(hardening::as_user)?;
        let mut config = manifest.config(None).with_context(hardening::as_user)?;
        config::assign_state(&mut config).with_context(hardening::as_user)?;
        let tenant = config.tenants.iter().find(|tenant| tenant.name == name).cloned();
        let tenant = tenant.with_context(|| format!("{} has no tenant `{name}`", path.display()))?;
        // The folders of an invalid tenant may overlap another's.
        ensure!(tenant.is_valid, "the tenant `{name}` is disabled: {}", config.problems);
        Ok(Self { manifest, config, tenant })
    }
}

/// Fails if the disk that has this file is nearly full.
fn ensure_room(file: &File) -> Result<()> {
    let disk = rustix::fs::fstatvfs(file)?;
    let reserve = RESERVE_BYTES.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 100);
    let has_inodes = disk.f_favail >= RESERVE_INODES.min(disk.f_files / 100);
    ensure!(has_inodes && disk.f_bavail.saturating_mul(disk.f_frsize) >= reserve, "the disk is nearly full");
    Ok(())
}

/// Escapes control characters, so that a tenant's or an archive's text cannot command the operator's terminal.
fn printable(text: &str) -> String {
    let escape = |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    text.chars().map(escape).collect()
}

/// Like `printable`, for an error, which may have several lines.
fn printable_error(error: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!(Vec::from_iter(format!("{error:#}").lines().map(printable)).join("\n"))
}
