//! `kraal init`: adds the site in a folder to a manifest, which it starts if there is none.

mod application;
mod tenant;

use crate::config::{Manifest, OutboundRule};
use anyhow::{Context, Result, bail, ensure};
use application::Application;
use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tenant::Site;
use toml::Table;

const PREAMBLE: &str = r#"# `kraal config --check FILE` checks this file, and `kraal config --schema` describes every key.

[server]
# listen_addr = "0.0.0.0:80"
# internal_addr = "127.0.0.1:9090"   # For /status and /metrics.

# [defaults]
# limits = { memory = "512MiB", cpu = 1, request_time = "30s", disk = "1GiB" }
"#;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that has the site
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The manifest to write, or to add to
    #[arg(short, long, default_value = "kraal.toml")]
    manifest: PathBuf,
    /// The tenant's name [default: that of DIR]
    #[arg(short = 't', long, value_name = "NAME")]
    tenant: Option<String>,
    /// A name that the site answers to
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host: Vec<String>,
    /// Its database server, as HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDRESS", value_parser = outbound_rule)]
    database: Vec<String>,
    /// Anything else that it may connect to, as HOST:PORT or unix:PATH
    #[arg(long, value_name = "RULE", value_parser = outbound_rule)]
    allow_outbound: Vec<String>,
    /// The relay for mail(), such as smtp://127.0.0.1:25
    #[arg(long, value_name = "URL")]
    smtp: Option<String>,
}

/// Checks a rule, and keeps it as it was written. A bare absolute path is a socket.
fn outbound_rule(text: &str) -> Result<String> {
    let rule = if text.starts_with('/') { format!("unix:{text}") } else { text.to_owned() };
    rule.parse::<OutboundRule>()?;
    Ok(rule)
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { folder, manifest: path, .. } = arguments;
    ensure!(folder.is_dir(), "{} is not a folder: name the one that has the site", folder.display());
    let site_folder = folder.canonicalize()?;
    let manifest_folder = std::path::absolute(path)?.with_file_name("").canonicalize();
    let manifest_folder = manifest_folder.with_context(|| format!("cannot find the folder of {}", path.display()))?;
    let name = arguments.tenant.clone().unwrap_or_else(|| tenant_name(&site_folder));

    // The lock keeps another `kraal init` from changing the manifest between the check and the write.
    let lock = File::open(&manifest_folder).and_then(|folder| folder.lock().map(|()| folder));
    let _lock = lock.with_context(|| format!("cannot lock {}", manifest_folder.display()))?;
    let is_new = !path.try_exists()?;
    let before = if is_new { Manifest::with_text(path, String::new())? } else { Manifest::read(path)? };
    let config = before.config_with_problems(None).context("cannot add to the manifest")?;
    for tenant in &config.tenants {
        let is_same_site = tenant.files.mounts.first().is_some_and(|mount| mount.host == site_folder);
        let other = &tenant.name;
        ensure!(!is_same_site || arguments.tenant.is_some(), "{} is already the tenant `{other}`", folder.display());
        ensure!(*other != name, "there is already a tenant `{name}`: choose another name with --tenant");
    }

    let application = Application::in_folder(folder)?;
    let defaults = before.text().parse::<Table>()?.remove("defaults").and_then(|table| table.try_into().ok());
    let site = Site {
        arguments,
        application: &application,
        name: &name,
        dir: &dir_from(&manifest_folder, folder)?,
        holds_manifest: manifest_folder.starts_with(&site_folder),
        is_first: config.tenants.is_empty(),
        defaults: &defaults.unwrap_or_default(),
    };
    let draft = site.draft();
    let addition =
        if is_new { format!("{PREAMBLE}\n{}", draft.text) } else { continuation(before.text(), &draft.text) };

    // Errors that the manifest had before are not this command's business: it may lack the server's variables.
    let old_errors: HashSet<_> = config.problems.errors().collect();
    let after = Manifest::with_text(path, [before.text(), &addition].concat())?;
    let problems = after.config_with_problems(None).map_or_else(|problems| problems, |config| config.problems);
    let errors: Vec<_> = problems.errors().filter(|error| !old_errors.contains(error)).collect();
    if !errors.is_empty() {
        bail!("nothing is written, since the manifest would have errors:\n  {}", errors.join("\n  "));
    }
    append(path, &addition).with_context(|| format!("cannot write {}", path.display()))?;

    let (path, kind) = (path.display(), &application.name);
    if is_new {
        println!("Wrote {path} for {kind}. Read it, and then: kraal serve {path}");
    } else {
        println!("Added `{name}` to {path}, for {kind}. Read it, and then: kraal reload -m {path}");
    }
    for note in &draft.notes {
        println!("- {note}");
    }
    Ok(ExitCode::SUCCESS)
}

/// Adds to the file in place, which keeps its owner, its mode and any link to it. A failure leaves it as it was.
fn append(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = File::options().append(true).create(true).open(path)?;
    let length = file.metadata()?.len();
    file.write_all(text.as_bytes()).or_else(|error| file.set_len(length).and(Err(error)))
}

/// What puts `table` after `text`: a blank line and the table, with the line ends that `text` has.
fn continuation(text: &str, table: &str) -> String {
    let gap = if text.ends_with('\n') { "\n" } else { "\n\n" };
    format!("{gap}{table}").replace('\n', if text.contains("\r\n") { "\r\n" } else { "\n" })
}

/// The path that leads to `folder` from the manifest's folder. Links are kept, since a deploy may switch them.
fn dir_from(manifest_folder: &Path, folder: &Path) -> Result<String> {
    let absolute = std::path::absolute(folder)?;
    let path = match absolute.strip_prefix(manifest_folder) {
        Ok(inside) if folder.is_relative() => inside,
        _ => &absolute,
    };
    let text = path.to_str().context("a manifest is in UTF-8, and that folder's name is not")?;
    Ok(if text.is_empty() { "." } else { text }.to_owned())
}

/// Makes a valid tenant name from the folder's name.
fn tenant_name(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = Vec::from_iter(words).join("-").chars().take(32).collect();
    if name.is_empty() { "site".to_owned() } else { name }
}
