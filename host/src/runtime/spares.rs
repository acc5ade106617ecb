//! Instances of the base image that are no tenant's yet, so that a cold tenant's first request need not wait for one.
//!
//! Each has run a request for nobody and has been rewound. So it equals the image, but has its pages and its functions
//! at hand.

use super::{Failure, Instance, Launcher, RunQueue};
use crate::capability::process::Role;
use crate::capability::programs::Launch;
use crate::context::TenantContext;
use crate::filesystem::Namespace;
use crate::memory::Image;
use futures_util::future::{FutureExt, poll_fn};
use parking_lot::Mutex;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A burst of more finds none, and makes its own.
const SPARES: usize = 4;

const RETRY: Duration = Duration::from_secs(5);

type Nobody = (Arc<TenantContext>, Arc<Namespace>);

pub struct Spares {
    pub image: Arc<Image>,
    ready: Mutex<Vec<Instance>>,
    /// Its lane has one thread.
    launcher: Launcher,
    nobody: Nobody,
}

impl Spares {
    pub(super) async fn new(launcher: Launcher, image: Image, nobody: Nobody) -> Result<Arc<Self>, Failure> {
        let this = Arc::new(Self { image: image.into(), ready: Mutex::default(), launcher, nobody });
        for _ in 0..SPARES {
            this.add().await?;
        }
        Ok(this)
    }

    async fn add(&self) -> Result<(), Failure> {
        let (context, files) = self.nobody.clone();
        let mut instance =
            Instance::new(&self.launcher, &self.image, context, files, Role::Server { index: 0 }).await?;
        instance.precompile(vec![b"/nothing.php".into()]).await?;
        instance.rewind()?;
        self.ready.lock().push(instance);
        Ok(())
    }

    /// One of them if there is any, and otherwise a new one. The work of making the next is put down to the taker.
    pub async fn instance_for(
        self: &Arc<Self>,
        taker: &Launcher,
        context: Arc<TenantContext>,
        files: Arc<Namespace>,
        role: Role,
    ) -> Result<Instance, Failure> {
        let room = Instance::take_room(&context)?;
        let spare = self.ready.lock().pop();
        let Some(spare) = spare else {
            drop(room);
            return Instance::new(taker, &self.image, context, files, role).await;
        };
        self.launcher.spawn(self.clone().replace(taker.run_queue.clone()).boxed());
        Ok(spare.adopt(taker, context, files, role, room).await)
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
