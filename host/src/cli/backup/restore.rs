//! `kraal restore`. The archive is unpacked beside the tenant's folders while the old site is still served. Then the
//! tenant is paused, the folders are swapped and the database is loaded. A failure undoes each step.

use super::consent::Choices;
use super::database::{Database, DatabaseOptions};
use super::format::{self, Description, Report, SizeOptions};
use super::sandbox::Sandbox;
use super::staging::{NEW, Staging};
use super::unpack::{Archive, Extras};
use super::{Subject, interrupt, places, printable_error};
use crate::admin::control;
use crate::cli::remote::RunningServer;
use crate::config::{Certificate, HostPattern, Manifest, RestoreLock, Tls, unfinished_restore};
use crate::hardening::{self, BorrowedUser, UserOption};
use crate::http::{self, transport::tls::certificate_path};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tempfile::NamedTempFile;

#[derive(clap::Args)]
pub struct Arguments {
    /// The archive, which may be compressed with gzip or zstd, or - for standard input
    archive: PathBuf,
    /// The tenant's name [default: the one in the archive]
    #[arg(short, long, value_name = "NAME")]
    tenant: Option<String>,
    /// Replace the files and state of a tenant that exists, and its database if the archive is its own
    #[arg(long, requires = "tenant")]
    replace: bool,
    /// Replace whatever is in the database that the restored site names
    #[arg(long, conflicts_with = "no_database")]
    replace_database: bool,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    database: DatabaseOptions,
    #[command(flatten)]
    size: SizeOptions,
    #[command(flatten)]
    server: RunningServer,
    #[command(flatten)]
    user: UserOption,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    restore(arguments).map(|()| ExitCode::SUCCESS).map_err(printable_error)
}

fn restore(arguments: &Arguments) -> Result<()> {
    let Arguments { archive: path, server, .. } = arguments;
    let source = if path == Path::new("-") {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    let mut archive = Archive::open(source.with_context(|| format!("cannot read {}", path.display()))?)?;
    let mut members = archive.members()?;
    let description = members.description()?;
    let name = arguments.tenant.as_ref().unwrap_or(&description.tenant);
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.chars().all(is_plain);
    ensure!(is_name, "{name:?} is no name for a tenant: give one with --tenant");

    interrupt::catch()?;
    let user = arguments.user.borrow(&Manifest::state_of(&server.manifest)?)?;
    let enabled = if arguments.replace { None } else { Some(declare(arguments, &description, name)?) };
    let mut restore =
        Restore { arguments, user: &user, name, description: &description, enabled, report: Report::default() };
    let unpacked = Subject::load(&server.manifest, name).and_then(|subject| {
        let plan = places::plan(&subject, &description, !arguments.replace, &mut restore.report)?;
        let stagings =
            plan.places.into_iter().map(|place| Staging::create(place, &user)).collect::<Result<Vec<_>>>()?;
        let budget = arguments.size.budget(&subject.tenant.limits);
        let extras = members.unpack(&stagings, &plan.skipped, &subject.config.state, budget)?;
        Ok((subject, stagings, extras))
    });
    let outcome = unpacked.and_then(|(subject, stagings, extras)| {
        archive.finish()?;
        restore.install(&subject, stagings, extras)
    });
    if outcome.is_err() && !arguments.replace {
        complain(server.remove_tenant(name).with_context(|| format!("cannot remove the tenant `{name}` again")));
    }
    outcome.with_context(|| format!("`{name}` is not restored"))?;
    println!("restored {name}");
    restore.report.print();
    Ok(())
}

/// Adds the tenant as a suspended one, which has its declaration checked whole before any file is written. Returns the
/// value that `enabled` is to have in the end.
fn declare(arguments: &Arguments, description: &Description, name: &str) -> Result<Value> {
    let manifest = Manifest::read(&arguments.server.manifest).with_context(hardening::as_user)?;
    let tenants = manifest.config(None).with_context(hardening::as_user)?.tenants;
    ensure!(
        tenants.iter().all(|tenant| tenant.name != name),
        "there is already a tenant `{name}`: overwrite it with --tenant {name} --replace, or choose another name"
    );
    let hosts: HashSet<_> = tenants.iter().flat_map(|tenant| &tenant.hosts).collect();
    let is_taken = |host: &str| HostPattern::matching(host).any(|pattern| hosts.contains(&pattern));
    let mut keys = arguments.choices.declare(description, &manifest.written_defaults(), is_taken)?;
    let enabled = keys.insert("enabled".into(), false.into()).unwrap_or_default();
    arguments.server.add_tenant(name, &keys.into())?;
    Ok(enabled)
}

/// Reports a failure to undo a step. The other steps are still undone.
fn complain(outcome: Result<()>) {
    if let Err(error) = outcome {
        eprintln!("kraal: {}", printable_error(error));
    }
}

struct Restore<'a> {
    arguments: &'a Arguments,
    user: &'a BorrowedUser,
    name: &'a str,
    description: &'a Description,
    /// For a new tenant, the value that `enabled` is to have.
    enabled: Option<Value>,
    report: Report,
}

/// What has to be undone, besides the swaps.
#[derive(Default)]
struct Undo {
    certificate: Option<PathBuf>,
    /// The database, and a dump of what it held.
    database: Option<(Database, NamedTempFile)>,
}

impl<'a> Restore<'a> {
    fn install(&mut self, subject: &Subject, mut stagings: Vec<Staging>, extras: Extras) -> Result<()> {
        let state = &subject.config.state;
        for staging in stagings.iter().filter(|staging| !staging.is_filled()) {
            let member = &staging.place.member;
            ensure!(member != Path::new(format::FILES), "the archive lacks the site's files");
            if staging.place.is_state {
                // The site had not run yet, and so had no sessions.
                rustix::fs::mkdirat(&staging.folder, NEW, rustix::fs::Mode::RWXU)?;
            } else {
                self.report.note(format_args!("The archive has no {}.", member.display()));
            }
        }
        stagings.retain(Staging::is_filled);
        stagings.iter().try_for_each(Staging::finish)?;

        let lock = RestoreLock::take(state, &subject.tenant).context("cannot lock the state folder")?;
        interrupt::check()?;
        let (name, server, is_new) = (self.name, &self.arguments.server, self.enabled.is_some());
        let set_paused = |is_paused: bool| -> Result<()> {
            lock.set_mark(is_paused)?;
            if !is_new && server.is_running()? {
                control::send(state, &format!("{} {name}", if is_paused { "pause" } else { "unpause" }))?;
            }
            Ok(())
        };
        // Undoing this restore does not mend what an earlier one has left half done.
        let mut is_whole = unfinished_restore(&subject.tenant).is_none();
        if let Err(error) = set_paused(true) {
            let _ = is_whole.then(|| set_paused(false));
            return Err(error.context("cannot pause the tenant; if it is new in the manifest, reload first"));
        }

        let mut undo = Undo::default();
        let outcome = self.replace(subject, &mut stagings, &extras, &mut undo).and_then(|()| {
            set_paused(false)?;
            self.enabled.as_ref().map_or(Ok(()), |enabled| server.set_tenant(name, &json!({ "enabled": enabled })))
        });
        if outcome.is_err() {
            complain(set_paused(true));
            let mut put_back = |outcome: Result<()>| {
                is_whole &= outcome.is_ok();
                complain(outcome);
            };
            // A script of the tenant's own must undo its load while it is still in place.
            if let Some((database, before)) = undo.database {
                put_back(self.load_again(subject, &database, before));
            }
            complain(undo.certificate.map_or(Ok(()), |path| Ok(fs::remove_file(path)?)));
            stagings.iter_mut().rev().for_each(|staging| put_back(staging.swap_out()));
            if is_whole || is_new {
                complain(set_paused(false));
            } else if let Some(advice) = unfinished_restore(&subject.tenant) {
                eprintln!("kraal: {advice}");
            }
            return outcome;
        }
        stagings.into_iter().for_each(Staging::commit);
        if extras.report.incomplete {
            self.report.note("The backup was incomplete.");
        }
        extras.report.notes.iter().for_each(|note| self.report.note(format_args!("From the backup: {note}")));
        Ok(())
    }

    fn replace(&mut self, subject: &Subject, stagings: &mut [Staging], extras: &Extras, undo: &mut Undo) -> Result<()> {
        for staging in stagings {
            let places::Place { host, is_state, .. } = &staging.place;
            let may_replace = self.enabled.is_none() || *is_state || places::is_vacant(host);
            ensure!(may_replace, "{} is no longer empty", host.display());
            staging.swap_in()?;
        }
        // The links among the new files take part in the checks of isolation.
        let restored = Subject::load(&self.arguments.server.manifest, self.name)?;
        http::check_site(&restored.tenant).context("the restored site cannot be served")?;
        if let Some(pem) = &extras.certificate {
            undo.certificate = self.keep_certificate(subject, pem).context("cannot restore the certificate")?;
        }
        match &extras.dump {
            Some(_) if self.arguments.database.no_database => self.report.note("The database is not restored."),
            Some((member, dump)) => self.load(subject, member, dump, undo)?,
            None => {}
        }
        Ok(interrupt::check()?)
    }

    /// Returns the file that it has made. A certificate that the site already has here is kept, as it may be newer.
    fn keep_certificate(&mut self, Subject { config, tenant, .. }: &Subject, pem: &[u8]) -> Result<Option<PathBuf>> {
        let path = certificate_path(config, tenant.state_name());
        if path.exists() {
            return Ok(None);
        }
        if tenant.tls != Tls::Acme || self.description.acme_directory != config.server.acme_directory.to_string() {
            self.report.note("The certificate is not restored, since the tenant does not use its authority here.");
            return Ok(None);
        }
        let text = String::from_utf8_lossy(pem);
        Certificate::from_pem(&text, &text)?;
        let folder = path.with_file_name("");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(pem)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(Some(path))
    }

    fn sandbox<'b>(&self, subject: &'b Subject) -> Sandbox<'b>
    where
        'a: 'b,
    {
        Sandbox {
            manifest: &self.arguments.server.manifest,
            tenant: self.name,
            user: self.user,
            spool: &subject.config.state,
            timeout: self.arguments.database.database_timeout,
            max_output_bytes: self.arguments.size.budget(&subject.tenant.limits).bytes,
            is_interruptible: true,
        }
    }

    fn load(&mut self, subject: &Subject, member: &str, dump: &File, undo: &mut Undo) -> Result<()> {
        let sandbox = self.sandbox(subject);
        let database = Database::find(subject, &sandbox)?.filter(|database| database.member() == member);
        let Some(database) = database else {
            bail!("there is no database to load {member} into: set `allow_outbound` or `backup`, or pass --no-database")
        };
        let described = database.describe();
        let before = tempfile::Builder::new().prefix("database-before-restore-").tempfile_in(sandbox.spool)?;
        if !database.prepare(&sandbox).with_context(|| format!("cannot reach {described}"))? {
            // A copy under another name still has the original's settings, and so names the original's database.
            let is_own = self.arguments.replace && self.name == self.description.tenant;
            ensure!(
                is_own || self.arguments.replace_database,
                "{described} may be in use: pass --replace-database to overwrite it, or --no-database"
            );
            database.dump(&sandbox, before.as_file(), &mut Report::default()).with_context(|| {
                format!("cannot save what {described} holds now; if that is of no value, empty it and try again")
            })?;
            // After a power cut in the middle of the load, this is the only copy.
            before.as_file().sync_all()?;
            File::open(sandbox.spool)?.sync_all()?;
        }
        let (database, _) = undo.database.insert((database, before));
        database.load(&sandbox, dump).with_context(|| format!("cannot load {described}"))?;
        self.report.note(format_args!("Loaded {described}."));
        Ok(())
    }

    fn load_again(&self, subject: &Subject, database: &Database, before: NamedTempFile) -> Result<()> {
        let sandbox = Sandbox { is_interruptible: false, ..self.sandbox(subject) };
        let Err(error) = database.load(&sandbox, before.as_file()) else { return Ok(()) };
        let (_, path) = before.keep()?;
        Err(error.context(format!("cannot put back {}, which is saved in {}", database.describe(), path.display())))
    }
}
