//! The routes that list, add, change and remove tenants.

use super::server::with_reloader;
use super::{ApiError, ApiRequest, Outcome, ok};
use crate::admin::Admin;
use crate::config::Edit;
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

/// Changes wait while a page is collected.
const MAX_PAGE: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewTenant {
    name: String,
    declaration: Map<String, Json>,
}

fn malformed(message: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}

fn keys(request: &ApiRequest) -> Result<Json, ApiError> {
    Some(request.json()?).filter(Json::is_object).ok_or_else(|| malformed("send a JSON object with the tenant's keys"))
}

fn apply(admin: &Admin, name: &str, edit: Edit) -> Outcome {
    let name = name.to_owned();
    let can_create = matches!(edit, Edit::Add(_) | Edit::Put(_));
    let edited = with_reloader(admin, move |reloader| reloader.edit(&name, edit))??;
    Ok((if edited.is_new && can_create { StatusCode::CREATED } else { StatusCode::OK }, json!(edited)))
}

pub fn list(admin: &Admin, request: &ApiRequest) -> Outcome {
    let after = request.param("after").unwrap_or_default().to_owned();
    let limit = request.param("limit").map_or(Some(MAX_PAGE), |limit| limit.parse().ok());
    let limit = limit.filter(|limit| (1..=MAX_PAGE).contains(limit));
    let limit = limit.ok_or_else(|| malformed(format_args!("write a `limit` from 1 to {MAX_PAGE}")))?;
    let mut tenants = with_reloader(admin, move |reloader| reloader.tenants_after(&after, limit + 1))?;
    let has_more = tenants.len() > limit;
    tenants.truncate(limit);
    ok(json!({ "tenants": tenants, "next": tenants.last().filter(|_| has_more).map(|last| &last.name) }))
}

pub fn get(admin: &Admin, request: &ApiRequest) -> Outcome {
    let name = request.name().to_owned();
    let tenant = with_reloader(admin, move |reloader| reloader.tenant(&name))?;
    ok(json!(tenant.ok_or_else(|| ApiError::no_tenant(request.name()))?))
}

pub fn add(admin: &Admin, request: &ApiRequest) -> Outcome {
    let NewTenant { name, declaration } = serde_json::from_value(request.json()?)
        .map_err(|error| malformed(format_args!("send a JSON object with `name` and `declaration`: {error}")))?;
    apply(admin, &name, Edit::Add(declaration.into()))
}

pub fn put(admin: &Admin, request: &ApiRequest) -> Outcome {
    apply(admin, request.name(), Edit::Put(keys(request)?))
}

pub fn patch(admin: &Admin, request: &ApiRequest) -> Outcome {
    apply(admin, request.name(), Edit::Patch(keys(request)?))
}

pub fn suspend(admin: &Admin, request: &ApiRequest) -> Outcome {
    apply(admin, request.name(), Edit::enable(false))
}

pub fn resume(admin: &Admin, request: &ApiRequest) -> Outcome {
    apply(admin, request.name(), Edit::enable(true))
}

pub fn remove(admin: &Admin, request: &ApiRequest) -> Outcome {
    apply(admin, request.name(), Edit::Remove)?;
    ok(json!({ "name": request.name() }))
}
