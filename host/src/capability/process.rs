//! The guest as a process: its configuration, its log, and its exit.

use super::signals::Signals;
use super::tasks::Tasks;
use crate::config::{self, Mode};
use crate::descriptor::Descriptors;
use crate::filesystem::SESSIONS;
use crate::limits::deadline::TaskLimits;
use crate::limits::meter::Meter;
use crate::memory::Memory;
use crate::telemetry::{Counter, TenantLog, TenantTelemetry, tenant_log, text};
use crate::wit::process::{self, Configuration, ExitReason, Level, Limited};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use wasmtime::component::HasData;

pub enum Role {
    /// An instance that serves requests, with its index in the tenant's pool.
    Server {
        index: u32,
    },
    AsyncWorker {
        index: u32,
    },
    CommandLine(Box<Program>),
}

impl Role {
    pub fn signals(&self) -> Option<Arc<Signals>> {
        if let Self::CommandLine(program) = self { Some(program.signals.clone()) } else { None }
    }
}

/// One run of PHP's command line. Where a field is `None`, the tenant's setting applies.
pub struct Program {
    pub arguments: Vec<Vec<u8>>,
    pub environment: Option<Vec<Vec<u8>>>,
    pub directory: Option<PathBuf>,
    pub streams: Descriptors,
    pub limits: TaskLimits,
    pub signals: Arc<Signals>,
    /// Only a scheduled job may leave children running, since they inherit its time limit.
    pub background: Option<Background>,
}

/// Keeps track of the children that a tenant's jobs have left running.
#[derive(Clone)]
pub struct Background {
    /// The tenant waits for these children when it shuts down.
    pub tracker: TaskTracker,
    /// Ends the children at once when it is cancelled.
    pub halted: CancellationToken,
}

impl Program {
    /// A program whose output goes to the tenant's log.
    pub fn new(arguments: &[impl AsRef<OsStr>], limits: TaskLimits) -> Self {
        Self {
            arguments: arguments.iter().map(bytes).collect(),
            environment: None,
            directory: None,
            streams: Descriptors::to_log(),
            limits,
            signals: Signals::new(new_process_id(), None),
            background: None,
        }
    }

    pub fn as_this_process(arguments: &[OsString]) -> std::io::Result<Self> {
        Ok(Self {
            streams: Descriptors::of_this_process()?,
            signals: Signals::new(std::process::id(), None),
            ..Self::new(arguments, TaskLimits::default())
        })
    }
}

/// A process ID for a guest. It is above Linux's highest, so no real process has it. It is random, because a counter
/// would tell a tenant how many programs the others start.
pub fn new_process_id() -> u32 {
    rand::random_range(1 << 23..1 << 31)
}

pub struct Process {
    pub role: Role,
    pub exit_reason: Option<ExitReason>,
}

impl Process {
    /// The time limits of a program or an async call that the current task starts.
    pub fn limits_to_pass_on(&self, tasks: &Tasks, limits: &config::Limits) -> TaskLimits {
        match &self.role {
            Role::CommandLine(program) => program.limits,
            _ => tasks.limits_of_call().unwrap_or_else(|| TaskLimits::of_request(limits)),
        }
    }
}

/// The trap with which `exit` leaves the guest.
#[derive(Debug)]
pub struct Exit(pub u8);

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "PHP exited with status {}", self.0)
    }
}

impl std::error::Error for Exit {}

impl ExitReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::MaxMemory => "max_memory",
            Self::Error => "error",
        }
    }
}

/// Writes a message of the guest's to its tenant's log.
pub fn log(log: &TenantLog, level: Level, message: &[u8]) {
    match level {
        Level::Error => tenant_log!(log, ERROR, "{}", text(message)),
        Level::Warning => tenant_log!(log, WARN, "{}", text(message)),
        Level::Info => tenant_log!(log, INFO, "{}", text(message)),
    }
}

fn bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().to_vec()
}

/// The `php.ini` directives whose defaults depend on the sandbox, followed by the tenant's own. The guest has the other
/// defaults.
fn ini(config: &config::Tenant, role: &Role) -> Vec<(String, String)> {
    // opcache's arena should fill up before the tenant's memory does. Interned strings take half of the minimum.
    let arena_mib = config.limits.memory.map_or(128, |limit| (limit >> 22).clamp(16, 128));
    let mut ini = vec![("opcache.memory_consumption", arena_mib.to_string()), ("session.save_path", SESSIONS.into())];
    for name in ["mysqli.default_socket", "pdo_mysql.default_socket"] {
        ini.extend(config.outbound.mysql_socket().map(|path| (name, path.to_owned())));
    }
    if !matches!(role, Role::CommandLine(_)) {
        let seconds = config.limits.request_time.map(|time| time.as_millis().div_ceil(1000));
        ini.extend(seconds.map(|seconds| ("max_execution_time", seconds.to_string())));
    }
    ini.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(config.ini.iter().cloned()).collect()
}

fn worker(config: &config::Tenant) -> Option<process::Worker> {
    Some(process::Worker {
        script: bytes(config.site.entry.as_ref().filter(|_| config.site.mode != Mode::Classic)?),
        is_snapshot: config.site.mode == Mode::Snapshot,
        ..async_worker(config)
    })
}

fn async_worker(config: &config::Tenant) -> process::Worker {
    let config::Hooks { sleep, streams, net } = config.pool.runtime_hooks;
    let hooks = [(sleep, process::Hooks::SLEEP), (streams, process::Hooks::STREAMS), (net, process::Hooks::NET)];
    process::Worker {
        script: Vec::new(),
        is_snapshot: false,
        document_root: bytes(&config.site.document_root),
        hooks: hooks.into_iter().filter(|(on, _)| *on).fold(process::Hooks::empty(), |all, (_, hook)| all | hook),
        max_heap: u64::from(config.pool.worker_max_memory_mib) << 20,
    }
}

/// All of a tenant's settings that its image can depend on.
pub fn fingerprint(config: &config::Tenant) -> String {
    let config::Tenant { files, site, hosts, env, pool, .. } = config;
    let user = (rustix::process::geteuid(), rustix::process::getegid());
    let ini = ini(config, &Role::Server { index: 0 });
    let routing = (&site.document_root, &site.entry, &site.warmup, hosts);
    let switches = (pool.superglobals_enabled, config.shared.shared_enabled, pool.async_workers > 0);
    format!("{:?}", (ini, worker(config), env, switches, user, files, routing))
}

pub struct ProcessView<'a> {
    pub process: &'a mut Process,
    pub tasks: &'a mut Tasks,
    pub memory: &'a Memory,
    pub meter: &'a Meter,
    pub config: &'a config::Tenant,
    pub telemetry: &'a TenantTelemetry,
    pub log: &'a TenantLog,
}

pub struct HasProcess;

impl HasData for HasProcess {
    type Data<'a> = ProcessView<'a>;
}

impl process::Host for ProcessView<'_> {
    fn settings(&mut self) -> Configuration {
        let config = self.config;
        let (index, worker, program) = match &self.process.role {
            Role::Server { index } => (*index, worker(config), None),
            Role::AsyncWorker { index } => (*index, Some(async_worker(config)), None),
            Role::CommandLine(program) => (0, None, Some(&**program)),
        };
        let tenant_environment = || {
            // Composer and other commands fail without `HOME`.
            let lacks_home = program.is_some() && config.env.iter().all(|(name, _)| bytes(name) != b"HOME");
            let variables = config.env.iter().map(|(name, value)| [bytes(name), bytes(value)].join(&b'='));
            variables.chain(lacks_home.then(|| bytes("HOME=/tmp"))).collect()
        };
        // Applications written for PHP-FPM expect concurrent requests to have different process IDs.
        let server_process_id = || std::process::id() + if config.site.mode == Mode::Worker { 0 } else { index };
        Configuration {
            arguments: program.map(|program| program.arguments.clone()).unwrap_or_default(),
            environment: program.and_then(|program| program.environment.clone()).unwrap_or_else(tenant_environment),
            ini: ini(config, &self.process.role),
            fixed_ini: config.ini.len().try_into().unwrap_or(u32::MAX),
            working_directory: bytes(
                program.and_then(|program| program.directory.as_ref()).unwrap_or(&config.files.working_directory),
            ),
            process_id: program.map_or_else(server_process_id, |program| program.signals.id),
            user: rustix::process::geteuid().as_raw(),
            group: rustix::process::getegid().as_raw(),
            index,
            superglobals: config.pool.superglobals_enabled,
            lacks_shared_state: !config.shared.shared_enabled,
            has_async_workers: config.pool.async_workers > 0,
            instruments: self.telemetry.instruments(),
            worker,
        }
    }

    fn exit(&mut self, status: u8) -> wasmtime::Result<()> {
        Err(wasmtime::Error::new(Exit(status)))
    }

    fn log(&mut self, level: Level, message: Vec<u8>) {
        log(self.log, level, &message);
    }

    fn fatal_error(&mut self, kind: String, message: Vec<u8>, file: Vec<u8>, line: u32) {
        self.log.account.count(Counter::FatalErrors);
        let [kind, message, file] = [kind.as_bytes(), &message, &file].map(text);
        if let Ok(exchange) = self.tasks.exchange() {
            if let Some(tracing) = &exchange.tracing {
                tracing.trace.add_fatal_error(&kind, &message, &file, line);
            }
            exchange.response.mark_failed();
        }
        tenant_log!(
            self.log,
            ERROR,
            event = "php_fatal_error",
            php_error_type = kind,
            php_file = file,
            php_line = line,
            "{message}"
        );
    }

    fn schedule_exit(&mut self, reason: ExitReason) {
        self.process.exit_reason.get_or_insert(reason);
    }

    fn note_heap(&mut self, bytes: u64) {
        if let Some(stats) = &self.tasks.stats {
            stats.set_heap_bytes(bytes);
        }
    }

    fn cpu_time(&mut self) -> u64 {
        self.meter.cpu().as_nanos().try_into().unwrap_or(u64::MAX)
    }

    fn resident_bytes(&mut self) -> u64 {
        self.memory.resident_bytes()
    }

    fn load_averages(&mut self) -> (f64, f64, f64) {
        self.log.account.load_averages().into()
    }

    fn limit(&mut self, what: Limited) -> Option<u64> {
        let limits = &self.config.limits;
        match what {
            Limited::Memory => limits.memory,
            Limited::Disk => limits.disk,
            Limited::Descriptors => Some(u64::from(limits.open_files?) + u64::from(limits.connections?)),
            Limited::Processes => limits.processes.map(u64::from),
            Limited::Cpu => {
                let cpu = self.process.limits_to_pass_on(self.tasks, limits).cpu?;
                cpu.as_millis().div_ceil(1000).try_into().ok()
            }
        }
    }
}
