//! Adds up the stored usage over a period, for `kraal usage` and the API.

use super::{Store, Usage};
use anyhow::{Context, Result, ensure};
use chrono::{Datelike, Months, NaiveDate, Utc};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;

/// A report is built in memory. This is enough for a month of 10,000 sites by day, or for all sites of any server.
const MAX_ROWS: usize = 500_000;

#[derive(Clone, Copy)]
pub enum Sites<'a> {
    All,
    /// Every site that has had this tenant's name.
    Named(&'a str),
    Only(&'a str),
}

impl<'a> Sites<'a> {
    /// The operator's choice: a tenant's name, or one site's, such as `shop~2`.
    pub fn of(name: Option<&'a str>) -> Self {
        name.map_or(Self::All, |name| if name.contains('~') { Self::Only(name) } else { Self::Named(name) })
    }

    fn prefix(self) -> &'a str {
        match self {
            Self::All => "",
            Self::Named(name) | Self::Only(name) => name,
        }
    }

    fn include(self, site: &str) -> bool {
        match self {
            Self::All => true,
            Self::Named(name) => tenant_of(site) == name,
            Self::Only(name) => site == name,
        }
    }
}

fn tenant_of(site: &str) -> &str {
    site.split_once('~').map_or(site, |(tenant, _)| tenant)
}

pub struct Query {
    from: NaiveDate,
    to: NaiveDate,
    is_daily: bool,
}

impl Query {
    /// `from` and `to` are days or months, and both are included. By default they are this month's first day and today.
    pub fn parse(from: Option<&str>, to: Option<&str>, by: Option<&str>) -> Result<Self> {
        let to = to.map_or(Ok(Utc::now().date_naive()), |text| days_of(text).map(|(_, last)| last))?;
        let from = from.map_or(Ok(to.with_day(1).unwrap_or(to)), |text| days_of(text).map(|(first, _)| first))?;
        ensure!(from <= to, "the period ends on {to}, before it begins on {from}");
        let by = by.unwrap_or("site").trim().to_ascii_lowercase();
        ensure!(by == "site" || by == "day", "cannot group by `{by}`: write `site` or `day`");
        Ok(Self { from, to, is_daily: by == "day" })
    }
}

/// The first and the last day of a day or of a month.
fn days_of(text: &str) -> Result<(NaiveDate, NaiveDate)> {
    // A shorter year would be taken for one in antiquity, and give an empty bill.
    let day = |text: &str| text.parse::<NaiveDate>().ok().filter(|day| (1000..=9999).contains(&day.year()));
    let month = || {
        let first = day(&format!("{}-01", text.trim()))?;
        Some((first, first.checked_add_months(Months::new(1))?.pred_opt()?))
    };
    let days = day(text.trim()).map(|day| (day, day)).or_else(month);
    days.with_context(|| format!("cannot use `{text}`: write a day like 2026-03-31, or a month like 2026-03"))
}

#[derive(Serialize)]
pub struct Report {
    from: String,
    to: String,
    usage: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    tenant: String,
    site: String,
    first_day: String,
    last_day: String,
    cpu_seconds: f64,
    requests: u64,
    request_bytes: u64,
    response_bytes: u64,
    socket_bytes_sent: u64,
    socket_bytes_received: u64,
    mails: u64,
    disk_bytes: Option<u64>,
    peak_disk_bytes: Option<u64>,
    disk_is_partial: bool,
}

struct Sum {
    first_day: NaiveDate,
    last_day: NaiveDate,
    usage: Usage,
    peak_disk_bytes: Option<u64>,
}

impl Sum {
    fn into_row(self, site: String) -> Row {
        let Self { first_day, last_day, usage, peak_disk_bytes } = self;
        Row {
            tenant: tenant_of(&site).to_owned(),
            site,
            first_day: first_day.to_string(),
            last_day: last_day.to_string(),
            cpu_seconds: (usage.cpu_ns / 1000) as f64 / 1e6,
            requests: usage.requests,
            request_bytes: usage.request_bytes,
            response_bytes: usage.response_bytes,
            socket_bytes_sent: usage.socket_bytes_sent,
            socket_bytes_received: usage.socket_bytes_received,
            mails: usage.mails,
            disk_bytes: usage.disk_bytes,
            peak_disk_bytes,
            disk_is_partial: usage.disk_is_partial,
        }
    }
}

/// Reads the disk, and needs no running server. Returns `None` if the report would have too many rows.
pub fn report(records: &Path, sites: Sites, query: &Query) -> Result<Option<Report>> {
    let store = Store::new(records);
    let unreadable = || format!("cannot read {}", store.folder().display());
    let mut sums = BTreeMap::new();
    for (&day, files) in store.days().with_context(unreadable)?.range(query.from..=query.to) {
        for (site, usage) in store.add_up(files, sites.prefix()).with_context(unreadable)? {
            if sites.include(&site) {
                let empty = Sum { first_day: day, last_day: day, usage: Usage::default(), peak_disk_bytes: None };
                let sum = sums.entry((site, query.is_daily.then_some(day))).or_insert(empty);
                sum.last_day = day;
                sum.usage.add(&usage);
                sum.peak_disk_bytes = sum.peak_disk_bytes.max(usage.disk_bytes);
            }
        }
        if sums.len() > MAX_ROWS {
            return Ok(None);
        }
    }
    let usage = sums.into_iter().map(|((site, _), sum)| sum.into_row(site)).collect();
    Ok(Some(Report { from: query.from.to_string(), to: query.to.to_string(), usage }))
}

impl Report {
    /// What to tell someone who has asked for too many rows.
    pub fn too_long() -> String {
        format!("the report would have more than {MAX_ROWS} rows: ask for a shorter period, or for one tenant")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_month_is_all_of_its_days() -> Result<()> {
        let Query { from, to, .. } = Query::parse(Some("2028-02"), Some(" 2028-02 "), None)?;
        assert_eq!(format!("{from} {to}"), "2028-02-01 2028-02-29");
        for text in ["", "2026", "26-03-01", "01-03-2026", "03/01/2026", "2026-13", "2026-02-30", "2026-03-01T00:00"] {
            assert!(days_of(text).is_err(), "{text}");
        }
        Ok(())
    }

    #[test]
    fn any_period_that_is_accepted_is_at_most_a_month() {
        property::check("[-+ ]?[0-9]{1,6}(-[0-3]?[0-9]){0,3}", |text| {
            if let Ok((first, last)) = days_of(&text) {
                prop_assert!((0..31).contains(&(last - first).num_days()));
            }
            Ok(())
        });
    }
}
