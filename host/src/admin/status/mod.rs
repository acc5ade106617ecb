//! The status of the active tenants: `/status` as a page, `/status.json`, and `kraal status` as a table.

mod page;
mod report;
mod table;

use super::request::AdminRequest;
use super::state::Admin;
use crate::http::{Response, json_response};
use report::Status;

pub fn handle_html(admin: &Admin, _: &AdminRequest) -> Option<Response> {
    Some(page::render(&Status::collect(admin)))
}

pub fn handle_json(admin: &Admin, _: &AdminRequest) -> Option<Response> {
    Some(json_response(&as_json(admin)))
}

pub fn as_json(admin: &Admin) -> serde_json::Value {
    serde_json::json!(Status::collect(admin))
}

pub fn as_table(admin: &Admin) -> std::io::Result<String> {
    table::render(&Status::collect(admin))
}
