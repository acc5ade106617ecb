//! `kraal backup`.

use super::database::{Database, DatabaseOptions};
use super::format::{self, Description, Report, SizeOptions};
use super::pack::{BUFFER_BYTES, Packer, Pass, Tree};
use super::sandbox::Sandbox;
use super::sqlite::Copier;
use super::{Subject, consent, interrupt, printable_error};
use crate::cli::remote::RunningServer;
use crate::config::{Manifest, Outbound, Tls, unfinished_restore};
use crate::hardening::{self, BorrowedUser, UserOption};
use crate::http::transport::tls::certificate_path;
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// The exit status when the archive has been written, but lacks some of the site's data.
const INCOMPLETE: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    tenant: String,
    /// The archive to write, or - for standard output [default: standard output, or TENANT-TIME.tar at a terminal]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Store where the site's secrets are kept, and not their values
    #[arg(long)]
    no_secrets: bool,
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
    interrupt::catch()?;
    let manifest = &arguments.server.manifest;
    let user = arguments.user.borrow(&Manifest::state_of(manifest)?)?;
    let subject = Subject::load(manifest, &arguments.tenant)?;
    // An archive of a site that is half restored must not take the place of a good one.
    if let Some(reason) = unfinished_restore(&subject.tenant) {
        bail!("nothing is backed up: {reason}");
    }
    let dated = || format!("{}-{}.tar", arguments.tenant, chrono::Utc::now().format("%Y%m%dT%H%M%SZ")).into();
    let path = arguments.output.clone().or_else(|| io::stdout().is_terminal().then(dated));
    let path = path.filter(|path| path != Path::new("-"));
    let write = |output: &File| write(arguments, &subject, &user, output);
    let report = match &path {
        Some(path) => write_atomically(path, &user, write),
        None => write(&io::stdout().as_fd().try_clone_to_owned()?.into()),
    };
    let report = report.map_err(printable_error)?;
    let place = path.map_or("standard output".to_owned(), |path| path.display().to_string());
    let outcome = if report.incomplete { ", but not all of it" } else { "" };
    eprintln!("backed up {} to {place}{outcome}", arguments.tenant);
    report.print();
    Ok(if report.incomplete { INCOMPLETE.into() } else { ExitCode::SUCCESS })
}

/// The file gets its name only when it is whole and on the disk. It is private to whoever has run the command.
fn write_atomically(path: &Path, user: &BorrowedUser, write: impl FnOnce(&File) -> Result<Report>) -> Result<Report> {
    let failure = || format!("cannot write {}", path.display());
    let folder = std::path::absolute(path)?.with_file_name("");
    let file = user.as_invoker(|| {
        let is_regular = path.symlink_metadata().ok().is_none_or(|found| found.is_file());
        ensure!(is_regular, "it is not a regular file: name one, or redirect standard output");
        Ok(tempfile::Builder::new().prefix(".kraal-backup-").tempfile_in(&folder)?)
    });
    let file = file.with_context(failure)?;
    let report = write(file.as_file());
    user.as_invoker(move || {
        let report = report?;
        file.as_file().sync_all().with_context(failure)?;
        file.persist(path).map_err(|refusal| refusal.error).with_context(failure)?;
        File::open(folder).and_then(|folder| folder.sync_all()).with_context(failure)?;
        Ok(report)
    })
}

/// Fails the next write after a signal, also in the middle of a large file.
struct Output<'a>(&'a File);

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        interrupt::check()?;
        self.0.write(bytes).map_err(|error| io::Error::new(error.kind(), format!("cannot write the archive: {error}")))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write(arguments: &Arguments, subject: &Subject, user: &BorrowedUser, output: &File) -> Result<Report> {
    let Subject { config, tenant, .. } = subject;
    let trees = open_trees(subject).with_context(hardening::as_user)?;
    let target = output.metadata()?;
    let mut packer = Packer::new(
        BufWriter::with_capacity(BUFFER_BYTES, Output(output)),
        (target.dev(), target.ino()),
        arguments.size.budget(&tenant.limits),
        format::max_padding(&tenant.limits),
        Copier::new(&config.state).with_context(|| format!("cannot write to {}", config.state.display()))?,
    );
    let description = describe(subject, !arguments.no_secrets, &mut packer.report)?;
    packer.add_bytes(format::DESCRIPTION, &serde_json::to_vec_pretty(&description)?)?;
    if tenant.tls == Tls::Acme {
        match std::fs::read(certificate_path(config, tenant.state_name())) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            pem => packer.add_bytes(format::CERTIFICATE, &pem.context("cannot read the certificate")?)?,
        }
    }

    let sandbox = Sandbox {
        manifest: &arguments.server.manifest,
        tenant: &tenant.name,
        user,
        spool: &config.state,
        timeout: arguments.database.database_timeout,
        max_output_bytes: packer.bytes_left() / 2,
        is_interruptible: true,
    };
    // A tenant that breaks its database still gets a backup of its files. These notes come first, so that those about
    // its files cannot crowd them out.
    let mut report = Report::default();
    let found = if arguments.database.no_database { Ok(None) } else { Database::find(subject, &sandbox) };
    if matches!(found, Ok(None)) && tenant.outbound != Outbound::Only(Vec::new()) {
        report.note("No database server is backed up. Whatever the site keeps on other servers is left out.");
    }
    packer.add_trees(&trees, Pass::Files)?;
    packer.add_trees(&trees, Pass::Databases)?;
    let dump = tempfile::tempfile_in(&config.state)?;
    let dumped = found.and_then(|database| {
        let Some(database) = database else { return Ok(None) };
        database.dump(&sandbox, &dump, &mut report).with_context(|| format!("cannot dump {}", database.describe()))?;
        Ok(Some(database.member()))
    });
    packer.add_trees(&trees, Pass::Changes)?;
    trees.iter().for_each(|tree| tree.report_if_replaced(&mut report));
    match dumped {
        Ok(Some(member)) => packer.add_file(member, &dump)?,
        Ok(None) => {}
        Err(error) => report.note_loss(format_args!("The database is left out: {error:#}")),
    }

    report.append(std::mem::take(&mut packer.report));
    packer.add_bytes(format::REPORT, &serde_json::to_vec_pretty(&report)?)?;
    packer.finish().map(|()| report)
}

/// Opens `dir`, the writable mounts and `/tmp`.
fn open_trees(Subject { tenant, .. }: &Subject) -> Result<Vec<Tree>> {
    let files = &tenant.files;
    let (dir, mounts) = files.mounts.split_first().context("the tenant has no `dir`")?;
    let mut trees = vec![Tree::open(format::FILES.into(), &dir.host, &files.hidden)?];
    for (index, mount) in mounts.iter().enumerate().filter(|(_, mount)| !mount.writable.is_empty()) {
        trees.push(Tree::open(format::mount(index), &mount.host, &files.hidden)?);
    }
    if files.tmp.try_exists()? {
        trees.push(Tree::open(format::TMP.into(), &files.tmp, &[])?);
    }
    Ok(trees)
}

fn describe(subject: &Subject, with_secrets: bool, report: &mut Report) -> Result<Description> {
    let Subject { manifest, config, tenant } = subject;
    let mut mounts = Vec::new();
    for mount in tenant.files.mounts.iter().skip(1) {
        let (host, guest) = (mount.host.display().to_string(), mount.guest.display().to_string());
        let writable = !mount.writable.is_empty();
        if !writable {
            report.note(format_args!("The read-only mount {host} is left out."));
        }
        mounts.push(format::Mount { host, guest, writable });
    }
    Ok(Description {
        format: format::VERSION,
        tenant: tenant.name.clone(),
        created: chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        declaration: consent::portable(manifest, &tenant.name, with_secrets, report)?,
        mounts,
        acme_directory: config.server.acme_directory.to_string(),
    })
}
