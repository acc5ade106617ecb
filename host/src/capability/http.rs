//! Lets PHP read its request and write its response.

use super::tasks::{CanWait, Tasks, wait, wait_off_the_clock};
use crate::exchange::{Exchange, Writable, Written, head};
use crate::filesystem::BodyStorage;
use crate::telemetry::tenant_log;
use crate::wit::{self, Error};
use futures_util::future::poll_immediate;
use hyper::StatusCode;
use wasmtime::Result;
use wasmtime::component::{Accessor, HasData};

pub struct HttpView<'a> {
    pub tasks: &'a mut Tasks,
    pub storage: BodyStorage<'a>,
}

pub struct HasHttp;

impl HasData for HasHttp {
    type Data<'a> = HttpView<'a>;
}

impl CanWait for HasHttp {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl wit::http::Host for HttpView<'_> {
    fn variables(&mut self) -> Result<Vec<u8>> {
        Ok(std::mem::take(&mut self.tasks.exchange()?.variables))
    }

    fn request_id(&mut self) -> Result<String> {
        Ok(self.tasks.exchange()?.id.clone())
    }

    fn read_body(&mut self) -> Result<Result<Vec<u8>, Error>> {
        let Exchange { body, response, .. } = self.tasks.exchange()?;
        Ok(body.read().inspect_err(|_| response.refuse(StatusCode::INTERNAL_SERVER_ERROR)).map_err(Error::from))
    }

    fn respond(&mut self, status: u16, lines: Vec<Vec<u8>>) -> Result<()> {
        let response = &mut self.tasks.exchange()?.response;
        match head::parse(status, &lines) {
            Ok(head) => response.set_head(head, self.storage),
            Err(problem) => {
                response.refuse(StatusCode::INTERNAL_SERVER_ERROR);
                tenant_log!(self.storage.log, ERROR, event = "bad_response", "{problem}");
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.tasks.exchange()?.response.finish();
        Ok(())
    }
}

impl<T> wit::http::HostWithStore<T> for HasHttp {
    async fn write(accessor: &Accessor<T, Self>, data: Vec<u8>, flush: bool, share: bool) -> Result<Result<(), Error>> {
        let written = accessor.with(|mut access| -> Result<_> {
            let HttpView { tasks, storage } = access.get();
            let written = tasks.exchange()?.response.write(data, flush, storage);
            if matches!(written, Ok(Written::Last | Written::Sent(_))) {
                tasks.extend_for_stream(&storage.config.limits)?;
            }
            Ok(written)
        })?;
        match written {
            Ok(Written::Sent(mut room)) => match poll_immediate(&mut room).await {
                Some(result) => Ok(result),
                // Boxed, to keep the future small for the many writes that do not wait.
                None => Box::pin(await_client(accessor, share, room)).await,
            },
            Ok(Written::Unsent | Written::Last) => Ok(Ok(())),
            Err(error) => Ok(Err(error)),
        }
    }
}

/// Waits until the client has read enough for PHP to write more. In a download the wait does not count against the
/// task's time limit, and only the connection's write timeout bounds it.
async fn await_client<T>(
    accessor: &Accessor<T, HasHttp>,
    share: bool,
    mut room: Writable,
) -> Result<Result<(), Error>> {
    let is_download = accessor.with(|mut access| -> Result<_> {
        let exchange = access.get().tasks.exchange()?;
        let is_download = !exchange.response.is_event_stream();
        if is_download && let Some(on_slow_client) = exchange.on_slow_client.take() {
            on_slow_client();
        }
        Ok(is_download)
    })?;
    loop {
        let result = if is_download {
            wait_off_the_clock(accessor, share, &mut room).await?
        } else {
            wait(accessor, share, &mut room).await?
        };
        if !matches!(result, Err(Error::Interrupted)) {
            return Ok(result);
        }
        // A function like `readfile` goes on writing after its time is up. The response is aborted, so that none of
        // that output piles up.
        let is_overdue = accessor.with(|mut access| -> Result<_> {
            let tasks = access.get().tasks;
            let is_overdue = tasks.passed_limit().is_some();
            if is_overdue {
                tasks.exchange()?.response.refuse(StatusCode::GATEWAY_TIMEOUT);
            }
            Ok(is_overdue)
        })?;
        if is_overdue {
            return Ok(result);
        }
    }
}
