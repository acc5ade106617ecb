//! What the machine and the container that Kraal runs in contribute to the defaults.

mod cgroup;
pub mod container;

use std::sync::LazyLock;
use std::{env, io};

/// The number of CPUs. It is read once, before Landlock hides the files that report it.
pub fn cpus() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(4, usize::from));
    *COUNT
}

/// The memory of the machine, or the cgroup's limit if that is lower. It is read once, for the same reason.
pub fn total_memory() -> Option<u64> {
    static BYTES: LazyLock<Option<u64>> = LazyLock::new(|| {
        let mut system = sysinfo::System::new().ok()?;
        system.refresh_memory();
        Some(system.total_memory().min(cgroup::memory_limit().unwrap_or(u64::MAX)))
    });
    *BYTES
}

/// Whether an environment variable is set. A blank one counts as unset.
pub fn is_set(name: &str) -> bool {
    env::var_os(name).is_some_and(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
}

/// Turns the error for a file that does not exist into `None`.
pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}
