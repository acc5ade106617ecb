//! How commands talk to a running server: through its control socket, in text or by calling the API.

use super::format::Format;
use crate::admin::{api, control};
use crate::config::{self, Edit, Manifest};
use crate::server;
use anyhow::{Context, Result};
use hyper::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

/// How long a request is repeated while the server answers that it is being replaced.
const RETRY_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct RunningServer {
    /// The manifest that the server was started with
    #[arg(short, long, default_value_os_t = config::mounted_manifest().unwrap_or("kraal.toml".into()))]
    pub manifest: PathBuf,
}

impl RunningServer {
    pub fn state(&self) -> Result<PathBuf> {
        Manifest::state_of(&self.manifest).context("name the server's manifest with -m")
    }

    /// Sends a command to the server's control socket, and prints the reply.
    pub fn execute(&self, command: &str) -> Result<ExitCode> {
        match io::copy(&mut control::send(&self.state()?, command)?, &mut io::stdout()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }

    /// Like `execute`, but for `--json` it calls the route that does the same.
    pub fn execute_as(&self, format: &Format, command: &str, method: Method, path: &str) -> Result<ExitCode> {
        if format.json { format.print(self.call(method, path, None), Json::to_string) } else { self.execute(command) }
    }

    /// Calls the API. If it answers with an error, so does this, with an [`ApiFailure`].
    pub fn call(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Json> {
        let state = self.state()?;
        let start = Instant::now();
        loop {
            match api::send(&state, &method, path, body)? {
                (status, answer) if status.is_success() => return Ok(answer),
                (StatusCode::SERVICE_UNAVAILABLE, _) if start.elapsed() < RETRY_TIME => thread::sleep(RETRY_TIME / 20),
                (_, answer) => return Err(ApiFailure(answer).into()),
            }
        }
    }

    pub fn is_running(&self) -> Result<bool> {
        match api::send(&self.state()?, &Method::GET, "", None) {
            Err(error) if error.downcast_ref().is_some_and(is_absence) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// Declares a tenant, whether or not a server is running. Call it as the server's user.
    pub fn add_tenant(&self, name: &str, declaration: &Json) -> Result<()> {
        if self.is_running()? {
            return self
                .call(Method::POST, "/tenants", Some(&json!({ "name": name, "declaration": declaration })))
                .map(drop);
        }
        self.edit_files(name, Edit::Add(declaration.clone()))
    }

    /// Applies a merge patch to a tenant's declaration, likewise.
    pub fn set_tenant(&self, name: &str, patch: &Json) -> Result<()> {
        if self.is_running()? {
            return self.call(Method::PATCH, &tenant_path(name), Some(patch)).map(drop);
        }
        self.edit_files(name, Edit::Patch(patch.clone()))
    }

    /// Removes a tenant's declaration, likewise.
    pub fn remove_tenant(&self, name: &str) -> Result<()> {
        if self.is_running()? {
            return self.call(Method::DELETE, &tenant_path(name), None).map(drop);
        }
        self.edit_files(name, Edit::Remove)
    }

    fn edit_files(&self, name: &str, edit: Edit) -> Result<()> {
        let outcome = server::edit_without_server(&self.manifest, name, edit);
        outcome.map_err(|refusal| ApiFailure(api::ApiError::from(refusal).body()).into())
    }
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

pub fn tenant_path(name: &str) -> String {
    format!("/tenants/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

/// The body of an error from the API.
#[derive(Debug)]
pub struct ApiFailure(pub Json);

impl fmt::Display for ApiFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", self.0["error"].as_str().unwrap_or_default(), problem_lines(&self.0["problems"], ""))
    }
}

impl std::error::Error for ApiFailure {}

/// Formats a list of problems, each on a new line after `mark`.
pub fn problem_lines(problems: &Json, mark: &str) -> String {
    let line = |problem: &Json| {
        let key = problem["key"].as_str().map(|key| format!("{key}: ")).unwrap_or_default();
        let text = key + problem["message"].as_str().unwrap_or_default();
        format!("\n  {mark}{}", text.replace(char::is_control, "\u{fffd}"))
    };
    problems.as_array().into_iter().flatten().map(line).collect()
}
