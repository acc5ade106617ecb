//! The routes that do what `kraal status`, `kraal reload` and `kraal restart` do.

use super::{ApiError, ApiRequest, Outcome, ok};
use crate::admin::{Admin, status};
use crate::config::Problems;
use crate::server::{Command, Phase, Reloader, Replaced};
use hyper::StatusCode;
use serde_json::json;
use std::time::Duration;
use tokio::runtime::Handle;

/// How often a request that waits for the supervisor checks whether the server has begun to stop.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Waits for the supervisor's answer. A server that drains runs no more commands, and may take long to exit.
///
/// A replaced one refuses them itself, and only those that it has not run, so those are safe to relay.
fn unless_draining<T>(admin: &Admin, answer: impl Future<Output = T>) -> Result<T, ApiError> {
    let draining = async {
        while !admin.server.dispatcher.is_draining() || admin.server.lifecycle.phase() == Phase::Replaced {
            tokio::time::sleep(STOP_CHECK_INTERVAL).await;
        }
    };
    Handle::current().block_on(async {
        tokio::select! {
            biased;
            answer = answer => Ok(answer),
            () = draining => Err(ApiError::stopping()),
        }
    })
}

/// Runs `work` in its turn on the supervisor's thread, which makes all changes to the sites.
pub fn with_reloader<T: Send + 'static>(
    admin: &Admin,
    work: impl FnOnce(&mut Reloader) -> T + Send + 'static,
) -> Result<T, ApiError> {
    unless_draining(admin, admin.supervisor.call(work))?.map_err(|_| ApiError::stopping())
}

pub fn status(admin: &Admin, _: &ApiRequest) -> Outcome {
    let _one_at_a_time = admin.report_lock.blocking_lock();
    ok(status::as_json(admin))
}

pub fn reload(admin: &Admin, _: &ApiRequest) -> Outcome {
    let failed = |message: &dyn std::fmt::Display| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message);
    match with_reloader(admin, Reloader::reload)? {
        Ok(report) if report.problems.has_errors() => {
            let message = format!("{report}; not all could be applied");
            Err(failed(&message).with_problems(report.problems.listed(true, |_| None)))
        }
        Ok(report) => ok(json!(report)),
        Err(error) => Err(match error.downcast_ref::<Problems>() {
            Some(problems) => failed(&error.to_string()).with_problems(problems.listed(true, |_| None)),
            None => failed(&error),
        }),
    }
}

pub fn restart(admin: &Admin, request: &ApiRequest) -> Outcome {
    let name = request.site(admin)?.config().name.clone();
    unless_draining(admin, admin.supervisor.execute(Command::Restart(name)))?.map_err(|error| {
        if error.is::<Replaced>() {
            ApiError::stopping()
        } else {
            ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, error)
        }
    })?;
    ok(json!({ "name": request.name() }))
}
