//! Helpers for the tests and the benchmarks: the servers that they start, and the clients that talk to them.

pub mod api;
pub mod client;
pub mod h2;
pub mod metrics;
pub mod mocks;
pub mod process;
pub mod server;
pub mod services;
pub mod tls;

pub use client::Request;
pub use server::{Server, Tenant};

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

pub const KRAAL: &str = env!("CARGO_BIN_EXE_kraal");

/// The timeout of every wait. It is far longer than anything should take, even on a busy machine.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// The root of the repository.
pub fn checkout() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
}

/// Resolves `path` in the Debian 13 packages that `unpack-applications` has unpacked.
pub fn debian_path(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("APPLICATIONS").expect("`run` unpacks the applications")).join(path)
}

/// The manifest key that mounts those packages' PHP libraries at their usual path.
pub fn debian_libraries() -> String {
    format!("mounts = [{{ host = {:?}, guest = '/usr/share/php' }}]", debian_path("usr/share/php"))
}

/// The value for `--user`. Without it, a server that root starts would switch to a user who cannot read the tests'
/// folders.
pub fn current_uid() -> String {
    rustix::process::geteuid().as_raw().to_string()
}

/// Creates a temporary folder with these files. A name that ends in a slash is a folder.
pub fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        write(folder.path(), name, contents);
    }
    folder
}

/// Writes a file, and creates the folders above it. A name that ends in a slash is a folder.
pub fn write(folder: &Path, name: &str, contents: &str) {
    std::fs::create_dir_all(folder.join(name.rsplit_once('/').map_or("", |(above, _)| above))).unwrap();
    if !name.ends_with('/') {
        std::fs::write(folder.join(name), contents).unwrap();
    }
}

/// Runs `kraal` in `folder`. Returns whether it succeeded, and its standard output followed by its standard error.
pub fn kraal_in(folder: &Path, arguments: &[&str]) -> (bool, String) {
    let output = std::process::Command::new(KRAAL).current_dir(folder).args(arguments).env_clear().output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Calls `poll` until it returns a value. After `TEST_TIMEOUT` it panics with `what`.
#[track_caller]
pub fn eventually<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(start.elapsed() < TEST_TIMEOUT, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Polls `condition` until it is true. After `TEST_TIMEOUT` it panics with `what`.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

/// Runs `task(0)` to `task(count - 1)`, each on its own thread, and returns the results in order.
pub fn in_parallel<T: Send>(count: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let task = &task;
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || task(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Raises this process's limit on open files to its maximum, for tests that hold thousands of connections.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}
