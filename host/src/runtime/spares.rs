//! Instances of the base image that are no tenant's yet, so that a cold tenant's first request need not wait for one.
//!
//! Each has run a request for nobody and has been rewound. So it equals the image, but has its pages and its functions
//! at hand.

use super::state::Environment;
use super::{Failure, Image, Instance, RunQueue, Runtime};
use crate::capability::process::Role;
use futures_util::future::{FutureExt, poll_fn};
use parking_lot::Mutex;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A burst of more finds none, and makes its own.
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

    /// One of them if there is any, and otherwise a new one. The work of making the next is put down to the taker.
    pub(super) async fn instance_for(
        self: &Arc<Self>,
        environment: Environment,
        payer: Option<Arc<RunQueue>>,
        role: Role,
    ) -> Result<Instance, Failure> {
        let room = Instance::take_room(&environment.context)?;
        let spare = self.ready.lock().pop();
        let Some(spare) = spare else {
            drop(room);
            return Instance::create(self.runtime.clone(), &self.image, environment, role).await;
        };
        self.placeholder.launcher.spawn(self.clone().replace(payer).boxed());
        Ok(spare.adopt(environment, role, room).await)
    }

    async fn replace(self: Arc<Self>, payer: Option<Arc<RunQueue>>) {
        let mut add = pin!(self.add());
        let added = poll_fn(|cx| {
            let (start, progress) = (Instant::now(), add.as_mut().poll(cx));
            payer.iter().for_each(|run_queue| run_queue.charge(start));
            progress
        });
        let mut added = added.await;
        // The server is short of something.
        while added.is_err() {
            tokio::time::sleep(RETRY).await;
            added = self.add().await;
        }
    }
}
