//! The part of pprof's `profile.proto` that a profile needs. Strings are given as indexes into `string_table`.

use super::stacks::Stacks;
use prost::Message;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, optional, tag = "4")]
    line: Option<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

pub fn encode(stacks: &Stacks) -> Vec<u8> {
    let mut profile = Profile::default();
    let mut texts = vec![String::new()];
    let mut add_string = |text: &str| {
        texts.push(text.to_owned());
        texts.len() as u64 - 1
    };
    for (kind, unit) in [("wall", "nanoseconds"), ("cpu", "nanoseconds"), ("calls", "count"), ("heap", "bytes")] {
        profile.sample_type.push(ValueType { kind: add_string(kind), unit: add_string(unit) });
    }
    for (id, function) in (1..).zip(stacks.functions) {
        profile.function.push(Function { id, name: add_string(&function.name), filename: add_string(&function.file) });
        profile.location.push(Location { id, line: Some(Line { function_id: id, line: function.line }) });
    }
    for (stack, functions) in stacks.listed() {
        let location_id = functions.into_iter().rev().map(|function| function as u64 + 1).collect();
        profile.sample.push(Sample {
            location_id,
            value: vec![stack.exclusive.wall, stack.exclusive.cpu, stack.calls, stack.exclusive.heap],
        });
    }
    let duration_nanos = stacks.all[0].inclusive.wall;
    let default_sample_type = profile.sample_type[0].kind;
    Profile { string_table: texts, duration_nanos, default_sample_type, ..profile }.encode_to_vec()
}
