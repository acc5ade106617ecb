//! The status as HTML, which needs nothing else.

use super::{COLUMNS, Row, Status, describe};
use maud::{DOCTYPE, Markup, PreEscaped, html};

impl Status {
    pub fn page(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width";
                    meta http-equiv="refresh" content="10";
                    title { "Kraal" }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { "Kraal" }
                    p { (self.summary()) }
                    table {
                        thead { tr {
                            th { "Tenant" }
                            th { "State" }
                            @for (setting, heading) in COLUMNS { th title=(setting) { (heading) } }
                            th.number { "Requests" }
                            th.number { "5xx" }
                        } }
                        @for row in &self.tenants { (tenant(row)) }
                    }
                }
            }
        };
        page.into_string()
    }
}

fn tenant(row: &Row) -> Markup {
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
