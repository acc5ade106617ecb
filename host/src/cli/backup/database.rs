//! Dumps and loads the database that a tenant has on a server. It is done by PHP in the sandbox, so it takes the
//! tenant's own network rules and account, and can do nothing that the tenant could not.

use super::Subject;
use super::format::{CUSTOM_DUMP, MYSQL_DUMP, Report};
use super::sandbox::Sandbox;
use crate::config::{Outbound, OutboundRule};
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::time::Duration;

const FINDER: &str = include_str!("find_database.php");
const MYSQL: &str = include_str!("mysql.php");

/// The limits on the finder, which runs the site's own settings file.
const FINDER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_FINDER_OUTPUT_BYTES: u64 = 1 << 20;

/// The usual ports of MySQL and PostgreSQL, and what the paths of their sockets contain.
const DATABASE_PORTS: [u16; 2] = [3306, 5432];
const DATABASE_SOCKETS: [&str; 4] = ["mysql", "mariadb", "postgres", "PGSQL"];

#[derive(clap::Args)]
pub struct DatabaseOptions {
    /// Leave out the site's database server
    #[arg(long)]
    pub no_database: bool,
    /// How long a dump or a load of the database may take
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    pub database_timeout: Duration,
}

pub enum Database {
    /// The address and the account, as `mysql.php` reads them.
    Mysql(Value),
    /// The tenant's own scripts.
    Custom { dump: Vec<String>, load: Vec<String> },
}

impl Database {
    /// Returns `None` if the tenant has no database on a server, as far as can be told. It fails if there seems to be
    /// one that cannot be dumped.
    pub fn find(subject: &Subject, sandbox: &Sandbox) -> Result<Option<Self>> {
        let tenant = &subject.tenant;
        let settings = subject.manifest.backup_settings(&tenant.name)?;
        if let Some((dump, load)) = settings.scripts {
            return Ok(Some(Self::Custom { dump, load }));
        }
        let rules = if let Outbound::Only(rules) = &tenant.outbound { &rules[..] } else { &[] };
        if settings.has_no_database || rules.is_empty() && settings.url.is_none() {
            return Ok(None);
        }

        let host = tenant.hosts.first().map(ToString::to_string);
        let question = json!({ "url": settings.url, "root": tenant.site.document_root, "host": host }).to_string();
        let finder = Sandbox {
            timeout: sandbox.timeout.min(FINDER_TIMEOUT),
            max_output_bytes: MAX_FINDER_OUTPUT_BYTES,
            ..*sandbox
        };
        let answer = ask(&finder, &Sandbox::script(FINDER, "find"), question.as_bytes());
        let answer: Value = serde_json::from_str(&answer.context("cannot read the site's settings")?)
            .context("the site's settings gave no answer")?;
        const FIX: &str = "set `backup.database`, or `backup.dump` and `backup.load`";
        match answer["kind"].as_str() {
            Some("mysql") => Ok(Some(Self::Mysql(answer))),
            Some("sqlite") => Ok(None),
            Some(kind) => bail!("the site uses {kind:?}: set `backup.dump` and `backup.load`"),
            None if rules.iter().any(is_for_a_database) => {
                bail!("`allow_outbound` names a database server, and the site's account there was not found: {FIX}")
            }
            None => Ok(None),
        }
    }

    /// The member of the archive that holds a dump of this kind.
    pub fn member(&self) -> &'static str {
        if let Self::Mysql(_) = self { MYSQL_DUMP } else { CUSTOM_DUMP }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Mysql(login) => format!("the database {} on {}", login["name"], login["host"]),
            Self::Custom { .. } => "the site's database".to_owned(),
        }
    }

    pub fn dump(&self, sandbox: &Sandbox, to: &File, report: &mut Report) -> Result<()> {
        match self {
            Self::Mysql(login) => {
                let messages = sandbox.run(&Sandbox::script(MYSQL, "dump"), format!("{login}\n").as_bytes(), to)?;
                messages.lines().filter_map(|line| line.strip_prefix("note: ")).for_each(|note| report.note_loss(note));
            }
            Self::Custom { dump, .. } => drop(sandbox.run(&Sandbox::hook(dump), io::empty(), to)?),
        }
        Ok(())
    }

    /// Creates the database if it is missing, and returns whether it is known to be empty.
    pub fn prepare(&self, sandbox: &Sandbox) -> Result<bool> {
        let Self::Mysql(login) = self else { return Ok(false) };
        Ok(ask(sandbox, &Sandbox::script(MYSQL, "prepare"), format!("{login}\n").as_bytes())? == "empty")
    }

    /// Replaces all that is in the database with the dump.
    pub fn load(&self, sandbox: &Sandbox, mut dump: &File) -> Result<()> {
        dump.rewind()?;
        let output = tempfile::tempfile_in(sandbox.spool)?;
        match self {
            Self::Mysql(login) => {
                sandbox.run(&Sandbox::script(MYSQL, "load"), format!("{login}\n").as_bytes().chain(dump), &output)
            }
            Self::Custom { load, .. } => sandbox.run(&Sandbox::hook(load), dump, &output),
        }
        .map(drop)
    }
}

/// Runs a script, and returns the line that it has marked as its answer. The site may print other things.
fn ask(sandbox: &Sandbox, arguments: &[String], input: &[u8]) -> Result<String> {
    let mut output = tempfile::tempfile_in(sandbox.spool)?;
    sandbox.run(arguments, input, &output)?;
    output.rewind()?;
    let mut bytes = Vec::new();
    output.take(MAX_FINDER_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.lines().rev().find_map(|line| line.strip_prefix("answer: ")).unwrap_or_default().to_owned())
}

fn is_for_a_database(rule: &OutboundRule) -> bool {
    match rule {
        OutboundRule::Internet(_, ports) => ports.start() == ports.end() && DATABASE_PORTS.contains(ports.start()),
        OutboundRule::Unix(path) => DATABASE_SOCKETS.iter().any(|word| path.to_string_lossy().contains(word)),
    }
}
