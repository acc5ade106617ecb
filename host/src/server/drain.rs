//! Graceful shutdown: stop accepting, give the requests in flight time to finish, and then cancel those that are left.

use super::state::Server;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

/// An event stream never finishes by itself, and its client reconnects, so it is ended after only this long.
const EVENT_STREAM_TIMEOUT: Duration = Duration::from_millis(500);

/// How long requests have to notice that they are cancelled, and to run their shutdown functions.
const CANCELLATION_TIMEOUT: Duration = Duration::from_millis(2500);

/// How long the collector has to accept the last spans.
const SPAN_FLUSH_TIMEOUT: Duration = Duration::from_millis(2500);

pub async fn drain(server: &Server) {
    let Server { acceptor, dispatcher, .. } = server;
    tracing::info!("Received shutdown signal, draining connections");
    dispatcher.begin_drain();
    acceptor.stop_accepting().await;
    tracing::info!(
        active_connections = acceptor.open_connections(),
        in_flight_requests = dispatcher.requests_in_flight(),
        "Draining in-flight connections"
    );

    let sites = server.sites.active_and_retired();
    for site in &sites {
        site.tenant.stop_jobs();
    }
    let mut drained = pin!(async {
        acceptor.wait_until_idle().await;
        tracing::info!("All connections drained");
        for site in &sites {
            site.tenant.close();
        }
        for site in &sites {
            site.tenant.ended().await;
        }
    });
    let stopping = &server.process.resources.stopping;
    let deadline = Instant::now() + server.config.drain_timeout_seconds;
    if timeout_at(deadline.min(Instant::now() + EVENT_STREAM_TIMEOUT), &mut drained).await.is_err() {
        stopping.end_event_streams();
        if timeout_at(deadline, &mut drained).await.is_err() {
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
    if let Some(exporter) = &server.exporter {
        let _ = timeout(SPAN_FLUSH_TIMEOUT, exporter.flush()).await;
    }
    tracing::info!("Server stopped");
}
