//! The API for programs, such as a control panel. The internal listener serves it to those who have the token, and the
//! control socket to the commands. `openapi.json` describes it.

mod error;
mod openapi;
mod purge;
mod request;
mod routes;
mod server;
mod tenants;
mod transport;
mod usage;

pub use error::ApiError;
pub use openapi::description;
pub use purge::relay_purges_to;
pub use transport::{answer_command, answer_http, answer_relayed, send};

use hyper::StatusCode;
use request::ApiRequest;
use serde_json::Value as Json;

pub const PREFIX: &str = "/api/v1";

/// What a handler returns.
type Outcome = Result<(StatusCode, Json), ApiError>;

fn ok(body: Json) -> Outcome {
    Ok((StatusCode::OK, body))
}
