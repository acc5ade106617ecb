//! An answer that says why a request has not been carried out.

use crate::config::{Problem, Refusal};
use hyper::StatusCode;
use serde_json::{Value as Json, json};
use std::fmt::Display;

pub struct ApiError {
    pub status: StatusCode,
    message: String,
    problems: Vec<Problem>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: format!("{message:#}"), problems: Vec::new() }
    }

    pub fn with_problems(self, problems: Vec<Problem>) -> Self {
        Self { problems, ..self }
    }

    pub fn no_tenant(name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format_args!("the server has no tenant `{name}`"))
    }

    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping: try again on a new connection")
    }

    pub fn body(&self) -> Json {
        json!({ "error": self.message, "problems": self.problems })
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoTenant(name) => Self::no_tenant(&name),
            Refusal::Conflict(message) => Self::new(StatusCode::CONFLICT, message),
            Refusal::Invalid(problems) => {
                let message = "nothing is changed, since the declaration has problems";
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, message).with_problems(problems)
            }
            Refusal::Failed(error) => error.context("nothing is changed").into(),
        }
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}
