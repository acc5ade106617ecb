//! What the server offers to scripts: OxPHP's PHP API, APCu, sending files, and the requests that it accepts.

mod apcu;
mod async_tasks;
mod engine_limits;
mod reference;
mod request_object;
mod sendfile;
mod shared_state;
mod targets;

use crate::support::{KRAAL, checkout};
use std::path::Path;
use std::process::Command;

fn among_fixtures(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(checkout().join("tests/fixtures/site/api"));
    command
}

fn debian_php() -> Command {
    let native = std::env::var_os("NATIVE_PHP").expect("tests/run unpacks native PHP");
    among_fixtures(Path::new(&native).with_file_name("debian-php"))
}

fn kraal_run() -> Command {
    let mut kraal = among_fixtures(KRAAL);
    kraal.arg("run");
    kraal
}
