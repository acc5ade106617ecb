//! `kraal tenant`: the API's routes for tenants, as commands.

use super::format::Format;
use super::remote::{RunningServer, problem_lines, tenant_path};
use anyhow::{Context, Result, ensure};
use hyper::Method;
use serde_json::{Value as Json, json};
use std::io::Write;
use std::process::ExitCode;
use tabwriter::TabWriter;

#[derive(clap::Args)]
#[command(mut_arg("manifest", |option| option.global(true)), mut_arg("json", |option| option.global(true)))]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    server: RunningServer,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a tenant, as in `kraal tenant add shop hosts=shop.example dir=sites/shop`
    Add {
        name: String,
        /// A key of the manifest, such as limits.memory=256MiB. A value may be a TOML list, table or string
        #[arg(value_name = "KEY=VALUE", value_parser = parse_setting)]
        settings: Vec<Setting>,
    },
    /// Change some of a tenant's keys
    Set {
        name: String,
        /// A key of the manifest, such as limits.memory=256MiB. A value may be a TOML list, table or string
        #[arg(value_name = "KEY=VALUE", value_parser = parse_setting, required_unless_present = "unset")]
        settings: Vec<Setting>,
        /// Remove a key, so that its default applies
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// End a tenant's requests and jobs, and have it answer 503
    Suspend { name: String },
    /// Serve a suspended tenant again
    Resume { name: String },
    /// Stop serving a tenant, and delete its declaration. Its files stay
    Remove { name: String },
    /// List all tenants
    List,
}

/// A dotted key, and its value.
type Setting = (String, Json);

/// A value is text unless it is a TOML list, table or string. The manifest reads numbers and booleans from text too,
/// and so `007` keeps its zeros.
pub(super) fn parse_setting(argument: &str) -> Result<Setting> {
    let (key, text) = argument.split_once('=').context("write a key, `=` and a value, like `dir=sites/shop`")?;
    let value =
        Some(text).filter(|text| text.starts_with(['[', '{', '"'])).and_then(|text| text.parse::<toml::Value>().ok());
    Ok((key.to_owned(), value.map_or_else(|| text.into(), |value| json!(value))))
}

/// Nests settings by their keys. The name of a directive in `ini`, or of a user, may have dots of its own.
pub(super) fn nest(settings: impl IntoIterator<Item = Setting>) -> Result<Json> {
    let mut keys = json!({});
    for (key, value) in settings {
        let levels = if key.starts_with("ini.") {
            2
        } else if key.starts_with("basic_auth.users.") {
            3
        } else {
            usize::MAX
        };
        let mut place = &mut keys;
        for part in key.splitn(levels, '.') {
            place = place
                .as_object_mut()
                .with_context(|| format!("`{key}` is given twice"))?
                .entry(part)
                .or_insert(json!({}));
        }
        ensure!(*place == json!({}), "`{key}` is given twice");
        *place = value;
    }
    Ok(keys)
}

pub fn run(Arguments { command, server, format }: Arguments) -> Result<ExitCode> {
    let post = |name: &str, action: &str| server.call(Method::POST, &(tenant_path(name) + action), None);
    let (done, outcome) = match command {
        Command::List => return format.print(list(&server), table),
        Command::Add { name, settings } => {
            let body = nest(settings).map(|keys| json!({ "name": name, "declaration": keys }));
            ("added", body.and_then(|body| server.call(Method::POST, "/tenants", Some(&body))))
        }
        Command::Set { name, settings, unset } => {
            let patch = nest(settings.into_iter().chain(unset.into_iter().map(|key| (key, Json::Null))));
            ("changed", patch.and_then(|patch| server.call(Method::PATCH, &tenant_path(&name), Some(&patch))))
        }
        Command::Suspend { name } => ("suspended", post(&name, "/suspend")),
        Command::Resume { name } => ("resumed", post(&name, "/resume")),
        Command::Remove { name } => ("removed", server.call(Method::DELETE, &tenant_path(&name), None)),
    };
    format.print(outcome, |tenant| {
        format!("{done} {}{}", text(&tenant["name"]), problem_lines(&tenant["warnings"], "! "))
    })
}

fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

/// Joins all pages.
fn list(server: &RunningServer) -> Result<Json> {
    let mut tenants = Vec::new();
    let mut after = String::new();
    loop {
        let query = url::form_urlencoded::Serializer::new(String::new()).append_pair("after", &after).finish();
        let mut page = server.call(Method::GET, &format!("/tenants?{query}"), None)?;
        tenants.append(page["tenants"].as_array_mut().context("the server's answer has no tenants")?);
        let Some(next) = page["next"].as_str() else { return Ok(json!({ "tenants": tenants })) };
        after = next.to_owned();
    }
}

fn table(list: &Json) -> String {
    let mut out = TabWriter::new(Vec::new());
    let _ = write!(out, "Tenant\tState\tDeclared\tHosts");
    for tenant in list["tenants"].as_array().into_iter().flatten() {
        let declared = if tenant["managed"] == true { "by the API" } else { text(&tenant["declared_at"]) };
        let hosts = Vec::from_iter(tenant["hosts"].as_array().into_iter().flatten().map(text)).join(", ");
        let _ = write!(out, "\n{}\t{}\t{declared}\t{hosts}", text(&tenant["name"]), text(&tenant["state"]));
    }
    String::from_utf8_lossy(&out.into_inner().unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(arguments: &[&str]) -> Result<Json> {
        nest(arguments.iter().map(|argument| parse_setting(argument)).collect::<Result<Vec<_>>>()?)
    }

    #[test]
    fn settings_nest_by_their_dots_and_are_text_unless_they_are_toml() {
        let arguments = [
            "hosts=[::1]",
            "writable=['a,b']",
            "ini.date.timezone=UTC",
            "env.PIN=007",
            "env.A=b=c",
            "env.KEY.file=key",
        ];
        let expected = json!({
            "hosts": "[::1]",
            "writable": ["a,b"],
            "ini": { "date.timezone": "UTC" },
            "env": { "PIN": "007", "A": "b=c", "KEY": { "file": "key" } },
        });
        assert_eq!(keys(&arguments).unwrap(), expected);
        assert!(
            keys(&["dir"]).is_err() && keys(&["dir=a", "dir=b"]).is_err() && keys(&["tls=acme", "tls.key=k"]).is_err()
        );
    }
}
