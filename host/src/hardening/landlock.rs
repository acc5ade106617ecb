//! Landlock limits the files that the process may open. It also forbids executing any file, listening on a new port,
//! and signalling another process.

use crate::config::AllowedPaths;
use crate::network::CA_BUNDLE;
use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    Scope, path_beneath_rules,
};
use std::path::Path;

/// The newest Landlock version whose access rights this file accounts for. An older kernel enforces those that it
/// knows.
const TARGET_ABI: ABI = ABI::V6;

/// Returns how much of the ruleset the kernel enforces: `full`, `partial` or `off`.
pub fn apply(reach: &AllowedPaths, state: &Path, is_state_temporary: bool) -> Result<&'static str> {
    use AccessFs::{MakeDir, MakeReg, MakeSym, ReadDir, ReadFile, Refer, RemoveDir, RemoveFile, Truncate, WriteFile};
    let read = ReadFile | ReadDir;
    let write = read | WriteFile | Truncate | MakeReg | MakeDir | MakeSym | RemoveFile | RemoveDir | Refer;
    let system_files = [Path::new("/dev/urandom")].into_iter().chain(CA_BUNDLE.as_deref().and_then(Path::parent));
    let status = Ruleset::default()
        // The first version of Landlock, up to Linux 5.18, refuses every rename and link from one folder to another.
        // No site works like that, so on those kernels Landlock is left off.
        .set_compatibility(CompatLevel::SoftRequirement)
        .handle_access(Refer)?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(TARGET_ABI))?
        .handle_access(AccessNet::BindTcp)?
        .scope(Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(reach.granted(false), read))?
        .add_rules(path_beneath_rules(system_files, ReadFile))?
        .add_rules(path_beneath_rules(reach.granted(true), write))?
        .add_rules(path_beneath_rules([state, Path::new("/dev/null")], write))?
        .add_rules(path_beneath_rules(state.parent().filter(|_| is_state_temporary), RemoveDir))?
        .restrict_self()?;
    Ok(match status.ruleset {
        RulesetStatus::FullyEnforced => "full",
        RulesetStatus::PartiallyEnforced => "partial",
        RulesetStatus::NotEnforced => "off",
    })
}
