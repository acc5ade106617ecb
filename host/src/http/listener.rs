//! Accepts connections, and speaks HTTP on them.

use crate::capability::http::Body;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

/// With this many open, new clients wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 16384;
const BACKLOG: u32 = 4096;

/// How long a client has to send a request's head. It is also how long an idle connection is kept.
const HEADER_TIME: Duration = Duration::from_secs(5);

/// How long a client may take nothing of what it is sent before the kernel drops its connection.
const UNREAD_MILLISECONDS: u32 = 30_000;

/// The most that hyper holds for a connection, and so the largest head.
const MAX_BUFFER_BYTES: usize = 64 << 10;

/// How long to leave the listener alone after an error, such as having no descriptors left.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Ends {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these.
    socket.set_nodelay(true)?;
    rustix::net::sockopt::set_tcp_user_timeout(&socket, UNREAD_MILLISECONDS)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `stop`, and then until the requests under way have their answers.
pub async fn accept<F>(
    listener: TcpListener,
    answer: impl Fn(Request<Incoming>, Ends) -> F + Clone + Send + 'static,
    stop: impl Future<Output = ()>,
) where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_buf_size(MAX_BUFFER_BYTES)
        .title_case_headers(true);
    let (connections, room, mut stop) =
        (GracefulShutdown::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)), pin!(stop));
    loop {
        let next = async {
            let permit = room.clone().acquire_owned().await;
            let (stream, client) = listener.accept().await?;
            std::io::Result::Ok((Ends { client, server: stream.local_addr()? }, stream, permit))
        };
        let (ends, stream, permit) = tokio::select! {
            () = &mut stop => break,
            accepted = next => match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            },
        };
        let answer = answer.clone();
        let service = service_fn(move |request| {
            let response = answer(request, ends);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = connections.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(client = %ends.client, "a connection ended: {error}");
            }
            drop(permit);
        });
    }
    drop(listener);
    connections.shutdown().await;
}
