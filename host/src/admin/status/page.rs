//! Renders the status as HTML.

use super::report::{COLUMNS, Row, Status, describe};
use crate::admin::page::page;
use crate::http::Response;
use maud::{Markup, html};

pub fn render(status: &Status) -> Response {
    let content = html! {
        p { (status.summary()) }
        table {
            thead { tr {
                th { "Tenant" }
                th { "State" }
                @for (setting, heading) in COLUMNS { th title=(setting) { (heading) } }
                th.number { "Requests" }
                th.number { "5xx" }
            } }
            @for row in &status.tenants { (tenant_rows(row)) }
        }
    };
    page("Kraal", content)
}

fn tenant_rows(row: &Row) -> Markup {
    html! {
        tbody {
            tr {
                th scope="row" { (row.name) }
                td class=(row.state) { (row.state) }
                @for usage in row.columns() {
                    td { @if let Some(usage) = usage {
                        (describe(usage))
                        @if let Some(limit) = usage.limit {
                            meter value=(usage.used / limit) low="0.75" high="0.9" optimum="0" {}
                        }
                    } }
                }
                td.number { (row.requests) }
                td.number { (row.server_errors) }
            }
            @if !row.refusals.is_empty() || !row.errors.is_empty() {
                tr { td {} td colspan=(COLUMNS.len() + 3) {
                    @for (limit, count) in &row.refusals { span.refusal { (limit) " refused " (count) } " " }
                    @for error in &row.errors { samp { (error) } }
                } }
            }
        }
    }
}
