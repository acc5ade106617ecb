//! The manifest as it is written: its keys, and the form of each value.

use crate::config::values::{Count, ListenAddress, Resolvers, Size, Switch, Time};
use crate::config::{Hooks, HostPattern, Mode, OutboundRule, Workers};
use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use toml::{Spanned, Value};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    #[serde(default)]
    pub server: Server,
    #[serde(default)]
    pub tenants: BTreeMap<Spanned<String>, Tenant>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub listen_addr: Option<Parsed<ListenAddress>>,
    pub https_addr: Option<Spanned<Parsed<ListenAddress>>>,
    pub internal_addr: Option<Parsed<ListenAddress>>,
    pub resolvers: Option<Parsed<Resolvers>>,
    pub state_dir: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    pub hosts: Spanned<Vec<Spanned<Parsed<HostPattern>>>>,
    pub dir: PathBuf,
    pub document_root: Option<Spanned<PathBuf>>,
    pub entry: Option<PathBuf>,
    pub mode: Option<Spanned<Parsed<Mode>>>,
    pub workers: Option<Parsed<Workers>>,
    pub php_workers_idle_seconds: Option<Parsed<Count>>,
    pub worker_max_fibers: Option<Parsed<Count>>,
    pub worker_max_memory_mib: Option<Parsed<Count<0>>>,
    pub runtime_hooks: Option<Parsed<Hooks>>,
    pub superglobals_enabled: Option<Parsed<Switch>>,
    pub allow_php_in_writable: Option<Parsed<Switch>>,
    #[serde(default)]
    pub writable: Vec<Spanned<PathBuf>>,
    #[serde(default)]
    pub mounts: Vec<Mount>,
    #[serde(default)]
    pub env: BTreeMap<Spanned<String>, Scalar>,
    #[serde(default)]
    pub ini: Ini,
    #[serde(default)]
    pub allow_outbound: Vec<Parsed<OutboundRule>>,
    #[serde(default)]
    pub limits: Limits,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub host: PathBuf,
    pub guest: Spanned<PathBuf>,
    pub writable: Option<Parsed<Switch>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub memory: Option<Spanned<Parsed<Size>>>,
    pub request_time: Option<Parsed<Time>>,
    pub stream_time: Option<Parsed<Time>>,
    pub concurrent_requests: Option<Parsed<Count>>,
    pub fibers: Option<Parsed<Count<0>>>,
    pub connections: Option<Parsed<Count<0>>>,
    pub open_files: Option<Parsed<Count>>,
    pub body: Option<Parsed<Size>>,
    pub log_rate: Option<Parsed<Count>>,
}

/// A string, number or boolean, as text.
pub struct Scalar(pub String);

fn scalar<E: Error>(value: Value) -> Result<String, E> {
    match value {
        Value::String(text) if text.contains('\0') => Err(E::custom("a value cannot hold a zero byte")),
        Value::String(text) => Ok(text),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err(E::invalid_type(Unexpected::Other(value.type_str()), &"a string, a number or a boolean")),
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(Value::deserialize(deserializer)?).map(Self)
    }
}

/// A value that is read as the variable of the same name would be. An array stands for a comma list.
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::Array(items) => items.into_iter().map(scalar).collect::<Result<Vec<_>, D::Error>>()?.join(","),
            value => scalar(value)?,
        };
        text.parse().map(Self).map_err(|reason| Error::custom(format!("cannot use `{text}`: {reason}")))
    }
}

/// Directives of php.ini. TOML makes a table of an unquoted `date.timezone`, which is flattened again here.
#[derive(Default)]
pub struct Ini(pub Vec<(String, String)>);

impl<'de> Deserialize<'de> for Ini {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut pending: Vec<_> = toml::Table::deserialize(deserializer)?.into_iter().collect();
        let mut directives = Vec::new();
        while let Some((name, value)) = pending.pop() {
            match value {
                Value::Table(table) => {
                    pending.extend(table.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)))
                }
                value => directives.push((name, as_in_php_ini(scalar(value)?))),
            }
        }
        Ok(Self(directives))
    }
}

fn as_in_php_ini(value: String) -> String {
    match value.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" => "1".to_owned(),
        "off" | "false" | "no" => String::new(),
        _ => value,
    }
}
