//! Landlock: the files that the process may open. It may run none, listen on no new port, and signal no other process.

use crate::config::Reach;
use crate::filesystem::CA_BUNDLE;
use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    Scope, path_beneath_rules,
};
use std::path::Path;

/// The latest whose rights are all accounted for here. An older kernel enforces those that it has.
const KNOWN: ABI = ABI::V6;

/// Says how much of it the kernel enforces.
pub fn confine(reach: &Reach, state: &Path, is_state_temporary: bool) -> Result<&'static str> {
    use AccessFs::{MakeDir, MakeReg, MakeSym, ReadDir, ReadFile, Refer, RemoveDir, RemoveFile, Truncate, WriteFile};
    let read = ReadFile | ReadDir;
    let write = read | WriteFile | Truncate | MakeReg | MakeDir | MakeSym | RemoveFile | RemoveDir | Refer;
    let of_the_system = [Path::new("/dev/urandom")].into_iter().chain(CA_BUNDLE.as_deref().and_then(Path::parent));
    let status = Ruleset::default()
        // The first version of Landlock, up to Linux 5.18, refuses every rename and link from one folder to another.
        // No site works like that, so there the process does without.
        .set_compatibility(CompatLevel::SoftRequirement)
        .handle_access(Refer)?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(KNOWN))?
        .handle_access(AccessNet::BindTcp)?
        .scope(Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(reach.granted(false), read))?
        .add_rules(path_beneath_rules(of_the_system, ReadFile))?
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
