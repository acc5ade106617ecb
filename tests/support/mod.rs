//! What the tests and the benchmarks start, and how they talk to it.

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

/// Far longer than anything should take, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn checkout() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
}

/// A path in Debian 13's packages.
pub fn packaged(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("APPLICATIONS").expect("`run` unpacks the applications")).join(path)
}

/// For `--user`: a server that root starts would otherwise become one that cannot read the tests' folders.
pub fn own_user() -> String {
    rustix::process::geteuid().as_raw().to_string()
}

/// A folder with these files in it. A name that ends in a slash is a folder.
pub fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, contents)| write(folder.path(), name, contents));
    folder
}

pub fn write(folder: &Path, name: &str, contents: &str) {
    std::fs::create_dir_all(folder.join(name.rsplit_once('/').map_or("", |(above, _)| above))).unwrap();
    if !name.ends_with('/') {
        std::fs::write(folder.join(name), contents).unwrap();
    }
}

/// Runs `kraal` in `folder`, and gives whether it succeeded and all that it printed.
pub fn kraal_in(folder: &Path, arguments: &[&str]) -> (bool, String) {
    let output = std::process::Command::new(KRAAL).current_dir(folder).args(arguments).env_clear().output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Asks again and again until `look` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Runs `work` for each number at once, and gives the results in order.
pub fn at_once<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || work(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// For those who hold thousands of connections.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}
