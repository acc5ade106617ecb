//! The routes for usage. They read the store, so they also have what earlier servers have recorded.

use super::{ApiError, ApiRequest, Outcome, ok};
use crate::admin::Admin;
use crate::telemetry::usage::{Query, Report, Sites, report};
use hyper::StatusCode;

pub fn of_all(admin: &Admin, request: &ApiRequest) -> Outcome {
    answer(admin, request, Sites::of(request.param("tenant")))
}

/// Leaves out the earlier sites of the same name, which were other customers'.
pub fn of_tenant(admin: &Admin, request: &ApiRequest) -> Outcome {
    let site = request.site(admin)?.config().state_name().to_owned();
    answer(admin, request, Sites::Only(&site))
}

fn answer(admin: &Admin, request: &ApiRequest, sites: Sites) -> Outcome {
    let query = Query::parse(request.param("from"), request.param("to"), request.param("by"));
    let query = query.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?;
    let report = report(&admin.server.billing.records, sites, &query)?;
    let report = report.ok_or_else(|| ApiError::new(StatusCode::BAD_REQUEST, Report::too_long()))?;
    ok(serde_json::to_value(report).map_err(anyhow::Error::from)?)
}
