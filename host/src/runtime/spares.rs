//! Ready instances of the base image that belong to no tenant yet, so that a cold tenant's first request need not wait
//! for one.
//!
//! Each has run a dummy request and has been rewound. So it equals the image, but its pages are resident and Wasmtime
//! has initialised its functions.

use super::state::Environment;
use super::{Failure, Image, Instance, RunQueue, Runtime};
use crate::capability::process::Role;
use futures_util::future::{FutureExt, poll_fn};
use parking_lot::Mutex;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// In a larger burst of cold starts, the later ones make their own instances.
const SPARES: usize = 4;

const RETRY: Duration = Duration::from_secs(5);

pub struct Spares {
    pub image: Arc<Image>,
    ready: Mutex<Vec<Instance>>,
    runtime: Arc<Runtime>,
    /// The placeholder tenant that spares belong to until they are taken. Its run queue has one thread.
    placeholder: Environment,
}

impl Spares {
    pub(super) async fn new(
        runtime: Arc<Runtime>,
        image: Image,
        placeholder: Environment,
    ) -> Result<Arc<Self>, Failure> {
        let this = Arc::new(Self { image: image.into(), ready: Mutex::default(), runtime, placeholder });
        for _ in 0..SPARES {
            this.add().await?;
        }
        Ok(this)
    }

    async fn add(&self) -> Result<(), Failure> {
        let mut instance =
            Instance::create(self.runtime.clone(), &self.image, self.placeholder.clone(), Role::Server { index: 0 })
                .await?;
        instance.precompile(vec![b"/nothing.php".into()]).await?;
        instance.rewind()?;
        self.ready.lock().push(instance);
        Ok(())
    }

    /// Takes a spare instance, or makes a new one if none is ready. `payer` is charged for replacing the spare.
    pub(super) async fn instance_for(
        self: &Arc<Self>,
        environment: Environment,
        payer: Option<Arc<RunQueue>>,
        role: Role,
    ) -> Result<Instance, Failure> {
        let permits = Instance::take_permits(&environment.context)?;
        let spare = self.ready.lock().pop();
        let Some(spare) = spare else {
            drop(permits);
            return Instance::create(self.runtime.clone(), &self.image, environment, role).await;
        };
        self.placeholder.launcher.spawn(self.clone().replace(payer).boxed());
        Ok(spare.adopt(environment, role, permits).await)
    }

    async fn replace(self: Arc<Self>, payer: Option<Arc<RunQueue>>) {
        let mut add = pin!(self.add());
        let added = poll_fn(|cx| {
            let start = Instant::now();
            let progress = add.as_mut().poll(cx);
            if let Some(run_queue) = &payer {
                run_queue.charge(start);
            }
            progress
        });
        let mut added = added.await;
        // The server has run short of some resource, which may come free again.
        while added.is_err() {
            tokio::time::sleep(RETRY).await;
            added = self.add().await;
        }
    }
}
