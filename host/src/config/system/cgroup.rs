//! The memory limit that cgroups put on this process.

use std::fs;
use std::path::Path;

/// The tightest limit from the process's own cgroup up to the root, in version 1 or 2.
///
/// The `sysinfo` crate gives up if the process's own cgroup has no memory controller, though one above it may.
pub fn memory_limit() -> Option<u64> {
    let read = |path| fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let memberships = read("/proc/self/cgroup")?;
    let mounts = read("/proc/self/mountinfo")?;
    mounts.lines().filter_map(|mount| limit_under(mount, &memberships)).min()
}

/// `mount` is a line of `mountinfo`: `ID PARENT DEVICE ROOT MOUNT_POINT … - TYPE SOURCE OPTIONS`.
fn limit_under(mount: &str, memberships: &str) -> Option<u64> {
    let (place, file_system) = mount.split_once(" - ")?;
    let (controller, file) = match file_system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => ("", "memory.max"),
        ["cgroup", _, options] if lists(options, "memory") => ("memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    let mut fields = place.split(' ').skip(3).map(|field| field.replace("\\040", " ").replace("\\134", "\\"));
    let root = fields.next()?;
    let mount_point = fields.next()?;

    // Each line is `ID:CONTROLLERS:PATH`, and version 2 lists no controller.
    let mut groups = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, own) = groups.find(|(controllers, _)| lists(controllers, controller))?;
    let visible = Path::new(own).strip_prefix(root).ok()?;
    let limit_of = |group| fs::read_to_string(Path::new(&mount_point).join(group).join(file)).ok()?.trim().parse().ok();
    visible.ancestors().filter_map(limit_of).min()
}

fn lists(list: &str, wanted: &str) -> bool {
    list.split(',').any(|item| item == wanted)
}
