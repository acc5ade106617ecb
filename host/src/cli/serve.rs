//! `kraal serve`.

use crate::{config, http, telemetry};
use anyhow::Result;
use futures_util::FutureExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use tokio::runtime::Builder;

/// How long a thread that is stuck on the disk can delay the end of the process.
const LAST_WAIT: Duration = Duration::from_secs(1);

pub fn serve(target: Option<PathBuf>) -> Result<ExitCode> {
    telemetry::log_to_stdout(config::log_filter()?);
    let config = match target {
        Some(folder) if folder.is_dir() => config::for_folder(&folder)?,
        Some(manifest) => config::load(&manifest)?,
        None => config::from_variables()?,
    };
    let threads = |name: &str, count: usize| {
        Builder::new_multi_thread().thread_name(name).worker_threads(count).enable_all().build()
    };
    let php = threads("kraal-php", config::cpus())?;
    let front = threads("kraal-http", config::cpus().div_ceil(2))?;
    let served =
        front.block_on(async { http::serve(config, php.handle().clone(), super::stop_signal()?.map(drop)).await });
    front.shutdown_timeout(LAST_WAIT);
    php.shutdown_timeout(LAST_WAIT);
    served.map(|()| ExitCode::SUCCESS)
}
