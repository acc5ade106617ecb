//! A tenant's pool of PHP instances, which grows with its queue of requests and shrinks when they idle.
//!
//! Instances pull their work: a request stays in the queue until an instance is really free to start it.
//!
//! [`state`], [`minimum`] and [`stall`] decide, as plain functions of plain state. [`driver`] holds that state under
//! one lock and carries the decisions out. [`instance`] is the task of one instance, and [`reclaim`] takes idle
//! instances from any pool in the [`registry`] when the server needs their resources.

mod driver;
mod instance;
mod minimum;
mod reclaim;
mod registry;
mod stall;
mod state;

pub use driver::{Pool, PoolRegistry};

use super::generation::Generation;
use super::images::Images;
use crate::context::ServerResources;
use std::sync::Arc;
use std::time::Duration;

/// Creates a tenant's pool, and has it start its minimum of instances.
pub fn start(generation: Arc<Generation>, images: Arc<Images>, registry: Arc<PoolRegistry>) -> Arc<Pool> {
    Pool::start(generation, images, registry, instance::run)
}

/// Creates the process's registry of pools, and spawns the tasks that watch over them.
pub fn start_registry(resources: Arc<ServerResources>) -> Arc<PoolRegistry> {
    let registry = Arc::new(PoolRegistry::new(resources));
    tokio::spawn(reclaim::evict_under_pressure(registry.clone()));
    tokio::spawn(reclaim::trim_heap(registry.clone()));
    tokio::spawn(detect_stalls(registry.clone()));
    registry
}

async fn detect_stalls(registry: Arc<PoolRegistry>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        for pool in registry.active() {
            pool.check_for_stall();
        }
    }
}
