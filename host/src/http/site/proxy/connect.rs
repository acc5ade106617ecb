//! Opens the connection to an upstream.

use super::Failure;
use crate::config::Upstream;
use crate::context::TenantContext;
use crate::network::dial::Dialer;
use crate::network::{Network, policy};
use crate::tenant::OVERLOADED;
use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

/// The timeout for each of a host's addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Requests wait for a daemon that has been missing for less than this, as it is while it restarts.
const RESTART_TIME: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// By this time after a drain has begun, an HTTP/2 client has been told to take its next request elsewhere.
const GOAWAY_TIME: Duration = Duration::from_millis(500);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// For each port of a route on which no daemon listens, when a request first found it so.
#[derive(Default)]
pub struct Outages(Mutex<HashMap<u16, Instant>>);

pub async fn to(upstream: &Upstream, context: &TenantContext, outages: &Outages) -> Result<Box<dyn Stream>, Failure> {
    Ok(match upstream {
        Upstream::Daemon(port) => Box::new(to_daemon(*port, context, outages).await?),
        Upstream::Unix(path) => Box::new(UnixStream::connect(path).await.map_err(Failure::upstream)?),
        Upstream::Internet { host, port, is_tls } => {
            let (host, network) = (host.trim_matches(['[', ']']), &context.capabilities.network);
            let stream = to_host(host, *port, network).await.map_err(Failure::Upstream)?;
            if *is_tls { secure(stream, host, network).await.map_err(Failure::Upstream)? } else { Box::new(stream) }
        }
    })
}

/// Nothing is sent before the daemon has accepted, so a request that finds it about to exit can go to its successor.
async fn to_daemon(port: u16, context: &TenantContext, outages: &Outages) -> Result<UnixStream, Failure> {
    let sockets = &context.quotas.proxy.as_ref().ok_or(OVERLOADED)?.daemon_sockets;
    loop {
        if let Some(listener) = context.capabilities.loopback.listener(port) {
            let what = "a connection to a daemon, which has not accepted or not closed its earlier ones";
            let permit = sockets.take_for(1, &context.log, what).ok_or(OVERLOADED)?;
            if let Some(stream) = listener.connect(permit).await.map_err(Failure::upstream)? {
                outages.0.lock().remove(&port);
                return Ok(stream);
            }
        }
        if context.capabilities.stopping.has_begun() {
            sleep(GOAWAY_TIME).await;
            return Err(Failure::DaemonHasMoved);
        }
        let since = *outages.0.lock().entry(port).or_insert_with(Instant::now);
        if context.config.jobs.is_empty() || since.elapsed() > RESTART_TIME {
            return Err(Failure::Upstream(anyhow!("none of the tenant's daemons takes connections on that port")));
        }
        sleep(RETRY_INTERVAL).await;
    }
}

async fn to_host(host: &str, port: u16, network: &Network) -> Result<TcpStream> {
    let addresses = match host.parse::<IpAddr>() {
        Ok(address) => vec![address],
        Err(_) => network.look_up(host).await.ok().context("its name cannot be resolved")?,
    };
    let mut failure = std::io::ErrorKind::TimedOut.into();
    for address in addresses.into_iter().map(|ip| SocketAddr::new(policy::effective(ip), port)) {
        ensure!(!network.is_internal_listener(address), "it is the server's internal listener");
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
            Ok(Err(error)) => failure = error,
            Err(_) => {}
        }
    }
    Err(failure).context("cannot connect")
}

async fn secure(stream: TcpStream, host: &str, network: &Arc<Network>) -> Result<Box<dyn Stream>> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    let read_bundle = || async {
        let network = network.clone();
        let dialer = tokio::task::spawn_blocking(|| Dialer::secure(network, "http/1.1")).await??;
        dialer.into_connector().context("there is no TLS")
    };
    let connector = CONNECTOR.get_or_try_init(read_bundle).await?;
    Ok(Box::new(connector.connect(host.to_owned().try_into()?, stream).await?))
}
