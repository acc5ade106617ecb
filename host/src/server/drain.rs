//! Stops the server: no new connection, time for the requests under way, and then an end to those that are left.

use super::Server;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

/// An event stream has no end to wait for, and its client connects again. It has only this long.
const TIME_FOR_EVENT_STREAMS: Duration = Duration::from_millis(500);

/// How long requests have to notice that they are cancelled, and to run their shutdown functions.
const TIME_TO_UNWIND: Duration = Duration::from_millis(2500);

/// How long the collector has to take the last spans.
const TIME_FOR_SPANS: Duration = Duration::from_millis(2500);

impl Server {
    pub async fn stop(&self) {
        tracing::info!("Received shutdown signal, draining connections");
        self.accepting.close();
        self.terms.draining.cancel();
        self.accepting.wait().await;
        self.connections.close();
        let (active_connections, in_flight_requests) = (self.connections.len(), self.in_flight.len());
        tracing::info!(active_connections, in_flight_requests, "Draining in-flight connections");

        let all: Vec<_> = self.sites().all().chain(&*self.leaving.lock()).cloned().collect();
        all.iter().for_each(|site| site.tenant.end_jobs());
        let drained = async {
            self.connections.wait().await;
            self.terms.detached.ended().await;
            tracing::info!("All connections drained");
            all.iter().for_each(|site| site.tenant.close());
            for site in &all {
                site.tenant.ended().await;
            }
        };
        let (mut drained, stopping) = (pin!(drained), &self.shared.resources.stopping);
        let deadline = Instant::now() + self.config.drain_timeout_seconds;
        if timeout_at(deadline.min(Instant::now() + TIME_FOR_EVENT_STREAMS), &mut drained).await.is_err() {
            stopping.end_event_streams();
            if timeout_at(deadline, &mut drained).await.is_err() {
                let (remaining_connections, in_flight_requests) = (self.connections.len(), self.in_flight.len());
                tracing::warn!(
                    remaining_connections,
                    in_flight_requests,
                    "Drain timeout reached, cancelling in-flight requests"
                );
                all.iter().for_each(|site| site.tenant.refuse_all());
                stopping.end_all();
                let _ = timeout(TIME_TO_UNWIND, drained).await;
            }
        }
        if let Some(exporter) = &self.exporter {
            let _ = timeout(TIME_FOR_SPANS, exporter.flush()).await;
        }
        tracing::info!("Server stopped");
    }
}
