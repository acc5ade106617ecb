//! Fuzz targets for what a client sends, for `.htaccess` files, and for what is made of a guest's profile.

use super::request::profiling::Triggers;
use super::request::url_path::UrlPath;
use super::request::{client, id};
use super::site::compression::Accepted;
use super::site::htaccess::Outcome;
use super::site::htaccess::example::{self, Evaluation};
use super::site::static_file::version::Version;
use crate::config::{self, ForwardingHeaders, Limit, ProfileFormat, Proxies};
use crate::limits::quota::Quota;
use crate::telemetry::profiles::export::formats;
use crate::telemetry::profiles::{Cost, Function, Recorder};
use libfuzzer_sys::arbitrary::Unstructured;
use std::path::Component;
use std::sync::{Arc, LazyLock};

const HEADERS: [&str; 14] = [
    "forwarded",
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-forwarded-host",
    "x-forwarded-port",
    "cf-connecting-ip",
    "accept-encoding",
    "range",
    "if-range",
    "if-none-match",
    "if-modified-since",
    "cookie",
    "x-oxphp-profile",
    "x-request-id",
];

/// The first line is the request's target. Each further line is a header, whose name the line's first byte selects.
pub fn request(data: &[u8]) {
    static SETTINGS: LazyLock<(config::Tenant, Triggers, Proxies)> = LazyLock::new(|| {
        (
            config::Tenant::bare(""),
            Triggers::new(&config::Profiler::with_token("t"), false).expect("there is no glob"),
            Proxies::of("private,cloudflare"),
        )
    });
    static FILE: LazyLock<Version> = LazyLock::new(|| {
        let program = std::fs::metadata("/proc/self/exe").expect("this program has a file");
        Version::new("file.txt".as_ref(), &cap_std::fs::Metadata::from_just_metadata(program), Some(1))
    });
    let (tenant, profiler, proxies) = &*SETTINGS;
    let mut lines = data.split(|byte| *byte == b'\n');
    let mut request = hyper::Request::get(lines.next().unwrap_or_default());
    for (name, value) in lines.filter_map(<[u8]>::split_first) {
        request = request.header(HEADERS[usize::from(*name) % HEADERS.len()], value);
    }
    let Ok((mut head, ())) = request.body(()).map(hyper::Request::into_parts) else { return };
    if let Ok(path) = UrlPath::parse(head.uri.path()) {
        assert!(path.segments.components().all(|part| matches!(part, Component::Normal(_))));
        path.first_script().map(|script| path.after(script));
    }
    for family in [ForwardingHeaders::XForwarded, ForwardingHeaders::Forwarded] {
        client::identify(([10, 0, 0, 1], 1).into(), false, &head.headers, proxies, family);
    }
    Accepted::of(&head.headers, &tenant.web).for_response();
    FILE.select(&head.headers, true);
    assert!(id::choose(&head.headers, None).bytes().all(|byte| byte.is_ascii_graphic()));
    profiler.take(&mut head, "");
    assert!(profiler.take(&mut head, "").is_none());
}

/// The first line is the request's target. The rest is the `.htaccess` file of the document root and of the folder
/// `/sub`, and also any password file that they name.
pub fn htaccess(data: &[u8]) {
    let (target, file) = data.split_at(data.iter().position(|byte| *byte == b'\n').unwrap_or(0));
    // The user is `a`, and so is the password.
    let request = hyper::Request::get(target).header("user-agent", target).header("authorization", "Basic YTph");
    let Ok(request) = request.body(()) else { return };
    let Ok(Evaluation { outcome, response, .. }) = example::evaluate([file, file], &example::context(request)) else {
        return;
    };
    assert!(["content-length", "transfer-encoding"].iter().all(|name| !response.headers().contains_key(*name)));
    match outcome {
        Outcome::Passed { query, .. } => assert!(query.iter().flatten().all(|byte| *byte > b' ')),
        Outcome::Answered(answer) => assert!(!answer.status.is_informational()),
    }
}

/// Records calls that start and end in any order, with any costs, and renders the result in every format.
pub fn profile(data: &[u8]) {
    let memory = Arc::new(Quota::new(Limit::Memory, Some(1u64 << 20)));
    let mut recorder = Recorder::new(1000, 0, memory.empty_permit(), Cost::default());
    let mut input = Unstructured::new(data);
    while !input.is_empty()
        && let Ok((call, name, [wall, cpu, heap, peak])) = input.arbitrary::<(u8, Option<&str>, [i64; 4])>()
    {
        let now = Cost { wall, cpu, heap, peak };
        match name {
            Some(name) => {
                _ = recorder.enter(call.into(), Function { name: name.into(), file: String::new(), line: 0 }, now)
            }
            None => recorder.leave(call.into(), now, false),
        }
    }
    let recording = recorder.finish(0);
    assert!(ProfileFormat::ALL.into_iter().all(|format| formats::render(&recording, format).is_ok()));
}
