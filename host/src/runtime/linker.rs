//! Connects each interface that the guest imports to its capability.
//!
//! The functions below say which parts of an instance and of its tenant each capability can reach. A view holds only
//! references, so building one for each call allocates nothing and takes no lock.

use super::state::State;
use crate::capability::cache::{CacheView, HasCache};
use crate::capability::clocks::{ClocksView, HasClocks};
use crate::capability::descriptors::{DescriptorsView, HasDescriptors};
use crate::capability::files::{FilesView, HasFiles};
use crate::capability::http::{HasHttp, HttpView};
use crate::capability::mail::{HasMail, MailView};
use crate::capability::page_cache::{HasPageCache, PageCacheView};
use crate::capability::pages;
use crate::capability::process::{HasProcess, ProcessView, Role};
use crate::capability::profiles::{HasProfiles, ProfilesView};
use crate::capability::programs::{HasPrograms, ProgramsView};
use crate::capability::promises::{HasPromises, PromisesView};
use crate::capability::random::{HasRandom, RandomView};
use crate::capability::scripts::{HasScripts, ScriptsView};
use crate::capability::shared::{HasShared, SharedView};
use crate::capability::signals::{HasSignals, SignalsView};
use crate::capability::sockets::{Firewall, HasSockets, SocketsView};
use crate::capability::spans::{HasSpans, SpansView};
use crate::capability::tasks::{HasTasks, TasksView};
use crate::sources::SourceTracker;
use crate::wit;
use wasmtime::component::Linker;

pub fn add_to_linker(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wit::wasi::clocks::wall_clock::add_to_linker::<_, HasClocks>(linker, clocks)?;
    wit::wasi::clocks::monotonic_clock::add_to_linker::<_, HasClocks>(linker, clocks)?;
    wit::wasi::random::random::add_to_linker::<_, HasRandom>(linker, |_| RandomView)?;
    wit::process::add_to_linker::<_, HasProcess>(linker, process)?;
    wit::tasks::add_to_linker::<_, HasTasks>(linker, tasks)?;
    wit::descriptors::add_to_linker::<_, HasDescriptors>(linker, descriptors)?;
    wit::files::add_to_linker::<_, HasFiles>(linker, files)?;
    wit::sockets::add_to_linker::<_, HasSockets>(linker, sockets)?;
    wit::http::add_to_linker::<_, HasHttp>(linker, http)?;
    wit::programs::add_to_linker::<_, HasPrograms>(linker, programs)?;
    wit::signals::add_to_linker::<_, HasSignals>(linker, signals)?;
    wit::mail::add_to_linker::<_, HasMail>(linker, mail)?;
    wit::cache::add_to_linker::<_, HasCache>(linker, cache)?;
    wit::pagecache::add_to_linker::<_, HasPageCache>(linker, page_cache)?;
    wit::scripts::add_to_linker::<_, HasScripts>(linker, scripts)?;
    wit::shared::add_to_linker::<_, HasShared>(linker, shared)?;
    wit::promises::add_to_linker::<_, HasPromises>(linker, promises)?;
    wit::spans::add_to_linker::<_, HasSpans>(linker, spans)?;
    wit::profiles::add_to_linker::<_, HasProfiles>(linker, profiles)?;
    pages::add_to_linker(linker)
}

fn clocks(state: &mut State) -> ClocksView<'_> {
    ClocksView { started: &state.started }
}

fn process(state: &mut State) -> ProcessView<'_> {
    ProcessView {
        process: &mut state.process,
        tasks: &mut state.tasks,
        memory: &state.memory,
        meter: &state.meter,
        config: &state.context.config,
        telemetry: &state.context.telemetry,
        log: &state.context.log,
    }
}

fn tasks(state: &mut State) -> TasksView<'_> {
    TasksView {
        tasks: &mut state.tasks,
        is_command_line: matches!(state.process.role, Role::CommandLine(_)),
        quotas: &state.context.quotas,
        log: &state.context.log,
    }
}

fn descriptors(state: &mut State) -> DescriptorsView<'_> {
    DescriptorsView {
        descriptors: &mut state.descriptors,
        tasks: &mut state.tasks,
        files: &state.files,
        firewall: Firewall {
            outbound: &state.context.config.outbound,
            network: &state.context.capabilities.network,
            resolved: &state.resolved,
            log: &state.context.log,
        },
        job_output: state.job_output.as_mut(),
        quotas: &state.context.quotas,
        log: &state.context.log,
    }
}

fn files(state: &mut State) -> FilesView<'_> {
    FilesView {
        descriptors: &mut state.descriptors,
        files: &state.files,
        temporary_files: &mut state.temporary_files,
        sources: SourceTracker {
            files: &state.files,
            recording: state.recording.as_mut(),
            rewrites: &state.context.capabilities.rewrites,
        },
        tasks: &mut state.tasks,
        syncs: &state.context.capabilities.syncs,
        config: &state.context.config,
        quotas: &state.context.quotas,
        log: &state.context.log,
    }
}

fn sockets(state: &mut State) -> SocketsView<'_> {
    SocketsView {
        descriptors: &mut state.descriptors,
        resolved: &mut state.resolved,
        tasks: &mut state.tasks,
        network: &state.context.capabilities.network,
        loopback: &state.context.capabilities.loopback,
        config: &state.context.config,
        quotas: &state.context.quotas,
        log: &state.context.log,
    }
}

fn http(state: &mut State) -> HttpView<'_> {
    HttpView { tasks: &mut state.tasks, storage: state.context.body_storage() }
}

fn programs(state: &mut State) -> ProgramsView<'_> {
    ProgramsView {
        children: &mut state.children,
        descriptors: &state.descriptors,
        process: &state.process,
        tasks: &mut state.tasks,
        processes: &state.context.capabilities.processes,
        launcher: &*state.launcher,
        config: &state.context.config,
        quotas: &state.context.quotas,
        log: &state.context.log,
    }
}

fn signals(state: &mut State) -> SignalsView<'_> {
    SignalsView { tasks: &mut state.tasks, children: &state.children, processes: &state.context.capabilities.processes }
}

fn mail(state: &mut State) -> MailView<'_> {
    MailView {
        programs: ProgramsView {
            children: &mut state.children,
            descriptors: &state.descriptors,
            process: &state.process,
            tasks: &mut state.tasks,
            processes: &state.context.capabilities.processes,
            launcher: &*state.launcher,
            config: &state.context.config,
            quotas: &state.context.quotas,
            log: &state.context.log,
        },
        mailer: &state.context.capabilities.mailer,
    }
}

fn cache(state: &mut State) -> CacheView<'_> {
    CacheView {
        cache: &state.context.capabilities.cache,
        handles: &mut state.handles,
        tasks: &state.tasks,
        log: &state.context.log,
    }
}

fn page_cache(state: &mut State) -> PageCacheView<'_> {
    PageCacheView {
        caches: &state.context.capabilities.page_caches,
        tasks: &mut state.tasks,
        config: &state.context.config,
    }
}

fn scripts(state: &mut State) -> ScriptsView<'_> {
    ScriptsView {
        announcements: &state.context.capabilities.scripts,
        changes_seen: &mut state.scripts_seen,
        compiled: &state.context.capabilities.compiled,
        recording: state.recording.as_mut(),
        files: &state.files,
    }
}

fn shared(state: &mut State) -> SharedView<'_> {
    SharedView {
        handles: &mut state.handles,
        store: &state.context.capabilities.shared_objects,
        tasks: &mut state.tasks,
        config: &state.context.config,
        log: &state.context.log,
    }
}

fn promises(state: &mut State) -> PromisesView<'_> {
    PromisesView {
        tasks: &mut state.tasks,
        calls: &state.context.capabilities.calls,
        handles: &mut state.handles,
        process: &mut state.process,
        launcher: &*state.launcher,
        config: &state.context.config,
        quotas: &state.context.quotas,
        log: &state.context.log,
    }
}

fn spans(state: &mut State) -> SpansView<'_> {
    SpansView { tasks: &mut state.tasks, exporter: state.context.telemetry.spans.as_ref() }
}

fn profiles(state: &mut State) -> ProfilesView<'_> {
    ProfilesView { spans: spans(state) }
}
