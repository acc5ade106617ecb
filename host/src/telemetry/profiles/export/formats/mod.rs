//! Renders a profile in the formats of other tools: XHProf, speedscope, pprof and collapsed stacks.

mod pprof;
mod stacks;

use crate::config::ProfileFormat as Format;
use crate::telemetry::profiles::{Cost, Recording};
use flate2::{Compression, read::GzEncoder};
use serde_json::{Value as Json, json};
use stacks::Stacks;
use std::collections::BTreeMap;
use std::io::Read;

/// The size limit of an XHProf profile. Beyond it, the calls that took the least time are left out.
const MAX_XHPROF_BYTES: usize = 4 << 20;
const BYTES_FOR_FIGURES: usize = 64;

pub fn media_type(format: Format) -> &'static str {
    match format {
        Format::XhProf | Format::Speedscope => "application/json",
        Format::Pprof => "application/octet-stream",
        Format::Collapsed => "text/plain; charset=utf-8",
    }
}

pub fn render(recording: &Recording, format: Format) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match format {
        Format::XhProf => serde_json::to_writer(&mut bytes, &xhprof(recording))?,
        Format::Speedscope => serde_json::to_writer(&mut bytes, &speedscope(&Stacks::of(recording)))?,
        Format::Pprof => {
            GzEncoder::new(&*pprof::encode(&Stacks::of(recording)), Compression::fast()).read_to_end(&mut bytes)?;
        }
        Format::Collapsed => bytes = collapsed(&Stacks::of(recording)).into(),
    }
    Ok(bytes)
}

/// As in XHProf, a function at recursion depth N is named `name@N`, so that the call graph has no cycle.
pub fn xhprof(recording: &Recording) -> Json {
    let stacks = Stacks::of(recording);
    // For each stack, its top function and that function's recursion depth.
    let mut nodes = Vec::<(usize, u32)>::new();
    let mut edges = BTreeMap::<_, (i64, Cost)>::new();
    for (number, stack) in stacks.all.iter().enumerate() {
        let outer = stacks.ancestors(number).skip(1).find(|parent| stacks.all[*parent].function == stack.function);
        nodes.push((stack.function, outer.map_or(0, |outer| nodes[outer].1 + 1)));
        let (calls, cost) = edges.entry(((number > 0).then(|| nodes[stack.parent]), nodes[number])).or_default();
        *calls += stack.calls;
        *cost = cost.plus(stack.inclusive);
    }
    let name = |(function, level): (usize, u32)| {
        let name = &stacks.functions[function].name;
        if level == 0 { name.clone() } else { format!("{name}@{level}") }
    };
    let mut edges = Vec::from_iter(edges);
    let mut bytes = 0;
    edges.sort_by_key(|(_, (_, cost))| std::cmp::Reverse(cost.wall));
    let described = edges.into_iter().map_while(|((caller, callee), (calls, Cost { wall, cpu, heap, peak }))| {
        let key = Vec::from_iter(caller.into_iter().chain([callee]).map(name)).join("==>");
        bytes += key.len() + BYTES_FOR_FIGURES;
        let figures = json!({ "ct": calls, "wt": wall / 1000, "cpu": cpu / 1000, "mu": heap, "pmu": peak });
        (bytes <= MAX_XHPROF_BYTES).then_some((key, figures))
    });
    described.collect()
}

fn speedscope(stacks: &Stacks) -> impl serde::Serialize {
    #[derive(serde::Serialize)]
    struct Profile {
        #[serde(flatten)]
        about: Json,
        samples: Vec<Vec<usize>>,
        weights: Vec<i64>,
    }
    #[derive(serde::Serialize)]
    struct File {
        #[serde(flatten)]
        about: Json,
        profiles: [Profile; 1],
    }
    let (weights, samples): (Vec<_>, _) =
        stacks.listed().map(|(stack, functions)| (stack.exclusive.wall, functions)).unzip();
    let end = weights.iter().fold(0i64, |sum, weight| sum.saturating_add(*weight));
    let about = json!({ "type": "sampled", "name": "wall", "unit": "nanoseconds", "startValue": 0, "endValue": end });
    let frames = stacks.functions.iter().map(|it| json!({ "name": it.name, "file": it.file, "line": it.line }));
    let schema = "https://www.speedscope.app/file-format-schema.json";
    File {
        about: json!({ "$schema": schema, "shared": { "frames": Json::from_iter(frames) } }),
        profiles: [Profile { about, samples, weights }],
    }
}

fn collapsed(stacks: &Stacks) -> String {
    let names = Vec::from_iter(stacks.functions.iter().map(|function| function.name.replace(';', ",")));
    let line = |(stack, functions): (&stacks::Stack, Vec<usize>)| {
        let names = Vec::from_iter(functions.into_iter().map(|function| &*names[function]));
        format!("{} {}\n", names.join(";"), stack.exclusive.wall / 1000)
    };
    stacks.listed().map(line).collect()
}
