//! Graceful shutdown: stop accepting, give the requests in flight time to finish, and then cancel those that are left.
//!
//! A server that has been replaced keeps nobody waiting, so it gives them far longer.

use super::lifecycle::Phase;
use super::shared_purges::SharedPurges;
use super::state::Server;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// An event stream never finishes by itself, and its client reconnects, so it is ended after only this long.
const EVENT_STREAM_TIMEOUT: Duration = Duration::from_millis(500);

/// A replaced server keeps its idle instances this long, for the last request of each open connection. It then frees
/// their memory, since a download may keep it alive for much longer.
const IDLE_INSTANCE_TIMEOUT: Duration = Duration::from_secs(6);

/// How long requests have to notice that they are cancelled, and to run their shutdown functions.
const CANCELLATION_TIMEOUT: Duration = Duration::from_millis(2500);

/// How long the collector has to accept the last spans.
const SPAN_FLUSH_TIMEOUT: Duration = Duration::from_millis(2500);

/// `shutdown` resolves once the server has been told to stop, which a replaced one may never be.
pub async fn drain(server: &Server, shutdown: impl Future<Output = ()> + Clone) {
    let Server { acceptor, dispatcher, lifecycle, config, .. } = server;
    let is_replaced = lifecycle.phase() == Phase::Replaced;
    server.stop_accepting().await;
    tracing::info!(
        active_connections = acceptor.open_connections(),
        in_flight_requests = dispatcher.requests_in_flight(),
        "Draining in-flight connections"
    );

    let sites = server.sites.active_and_retired();
    for site in &sites {
        site.tenant.stop_jobs();
    }
    let close_sites = || sites.iter().for_each(|site| site.tenant.close());
    let mut drained = pin!(async {
        if is_replaced {
            if timeout(IDLE_INSTANCE_TIMEOUT, acceptor.wait_until_idle()).await.is_err() {
                close_sites();
            }
            lifecycle.operators.close();
            lifecycle.operators.wait().await;
        }
        acceptor.wait_until_idle().await;
        tracing::info!("All connections drained");
        close_sites();
        for site in &sites {
            site.tenant.ended().await;
        }
    });
    let stopping = &server.process.resources.stopping;
    let limit = |if_stopped: Duration, if_replaced: Duration| {
        let stopped = shutdown.clone().then(move |()| sleep(if_stopped));
        async move {
            tokio::select! {
                () = stopped => {}
                () = sleep(if_replaced), if is_replaced => {}
            }
        }
    };
    let event_streams = async {
        limit(EVENT_STREAM_TIMEOUT, config.drain_timeout_seconds).await;
        stopping.end_event_streams();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = &mut drained => {}
        () = event_streams => {}
        () = limit(config.drain_timeout_seconds, config.replaced_drain_timeout_seconds) => {
            tracing::warn!(
                remaining_connections = acceptor.open_connections(),
                in_flight_requests = dispatcher.requests_in_flight(),
                "Drain timeout reached, cancelling in-flight requests"
            );
            for site in &sites {
                site.tenant.refuse_all();
            }
            stopping.end_all();
            let _ = timeout(CANCELLATION_TIMEOUT, drained).await;
        }
    }
    let purges = OptionFuture::from(server.shared_purges.clone().map(SharedPurges::finish));
    tokio::join!(server.billing.finish(), purges);
    if let Some(cluster) = &server.process.resources.cluster {
        cluster.leave().await;
    }
    if let Some(exporter) = &server.exporter {
        let _ = timeout(SPAN_FLUSH_TIMEOUT, exporter.flush()).await;
    }
    tracing::info!("Server stopped");
}
