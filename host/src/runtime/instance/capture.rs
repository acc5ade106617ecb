//! The steps by which an instance becomes an image.

use super::Instance;
use crate::descriptor::KeptDescriptor;
use crate::memory::{self, WASM_PAGE};
use crate::network::Resolved;
use crate::runtime::state::State;
use crate::runtime::{Failure, scheduler};
use crate::shared_state::Pinned;
use crate::sources::{Preloading, Recording, SourceTracker};
use crate::wit::Guest;
use anyhow::ensure;
use std::ops::Range;
use wasmtime::component::Accessor;

/// What an image needs beside the instance's memory.
pub struct Frozen {
    pub common_size: usize,
    pub resolved: Resolved,
    pub lasting: Range<usize>,
    pub descriptors: Vec<Option<KeptDescriptor>>,
    /// A description of each open descriptor that the image's copies cannot get back.
    pub lost: Vec<String>,
    /// `None` if the image depends on no state of this process, and so stays valid after a restart.
    pub pinned: Option<Pinned>,
}

impl Instance {
    /// Runs the part of `boot` that is the same for all tenants, and leaves the instance ready to become an image.
    pub async fn prepare(&mut self) -> anyhow::Result<()> {
        let limits = self.limits();
        self.drive(async |store, guest| scheduler::run_alone(store, limits, guest.call_prepare(store)).await).await?;
        self.measure_memory().await
    }

    /// Starts recording the files that an image of the instance would depend on.
    pub fn record(&mut self) {
        let state = self.store.data_mut();
        state.recording = Some(Recording::new(state.context.quotas.memory.empty_permit()));
    }

    /// Sets what the instance is to report or to preload, and returns what it has gathered so far.
    pub fn replace_preloading(&mut self, new: Preloading) -> Preloading {
        let recording = self.store.data_mut().recording.as_mut();
        recording.map(|recording| std::mem::replace(&mut recording.preloading, new)).unwrap_or_default()
    }

    /// Makes a snapshot's warm-up list the code that it has loaded. The list is added to its recording.
    pub async fn report_code(&mut self) -> Result<(), Failure> {
        self.call_freeze().await.map(drop)
    }

    async fn call_freeze(&mut self) -> Result<(u32, u32), Failure> {
        let limits = self.limits();
        self.drive(async |store, guest| scheduler::run_alone(store, limits, guest.call_freeze(store)).await).await
    }

    pub fn end_recording(&mut self) -> Option<Recording> {
        self.store.data_mut().recording.take()
    }

    /// Starts PHP but no application, and puts these scripts in its opcache.
    pub async fn precompile(&mut self, scripts: Vec<Vec<u8>>) -> Result<(), Failure> {
        let limits = self.limits();
        let call = async |store: &Accessor<State>, guest: &Guest| {
            scheduler::run_alone(store, limits, guest.call_precompile(store, scripts)).await
        };
        let readiness = self.drive(call).await?;
        self.capacity(readiness).map(drop)
    }

    /// Leaves the instance ready to become an image.
    pub async fn freeze(&mut self) -> anyhow::Result<Frozen> {
        // Native stacks are not in an image.
        ensure!(!self.store.data().tasks.has_fibers(), "a Fiber is suspended, and a snapshot cannot keep it");
        let (start, length) = self.call_freeze().await?;
        self.measure_memory().await?;
        let state = self.store.data_mut();
        let (descriptors, lost) = state.descriptors.keep();
        let rewrites = &state.context.capabilities.rewrites;
        SourceTracker { files: &state.files, recording: state.recording.as_mut(), rewrites }
            .note_kept_files(&descriptors);
        // An image with resolved names is made again after a restart, so it keeps no address longer than a worker would.
        if !state.resolved.is_empty() {
            state.handles.tie_to_process();
        }
        Ok(Frozen {
            common_size: state.image.common_size,
            resolved: state.resolved.clone(),
            lasting: start as usize..start as usize + length as usize,
            descriptors,
            lost,
            pinned: state.handles.pin(),
        })
    }

    async fn measure_memory(&mut self) -> anyhow::Result<()> {
        self.store.set_hostcall_fuel(usize::MAX);
        let ((whole, ..),) = self.layout.call_async(&mut self.store, (0,)).await?;
        self.final_size = memory::locate_again(&mut self.store, &whole)? / WASM_PAGE * WASM_PAGE;
        Ok(())
    }

    /// The memory to store in an image. It is empty until `prepare` or `freeze` has run.
    pub fn memory(&mut self) -> &[u8] {
        self.store.data_mut().memory.bytes(self.final_size)
    }
}
