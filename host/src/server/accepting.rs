//! Takes connections from the public listeners, from the internal one, and from tenants that call themselves.

use super::Server;
use crate::capability::sockets::{OWN_ADDRESS, OwnCall, OwnCalls};
use crate::config::Limit;
use crate::http::transport::connection::{ConnectionInfo, ConnectionSettings};
use crate::http::transport::listener::{Entrance, Listeners, Protocol};
use crate::http::transport::tls;
use crate::telemetry::with_requests;
use anyhow::Result;
use futures_util::FutureExt;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc};

/// The internal listener's, which are counted apart so that probes get through a flood.
const MAX_INTERNAL_CONNECTIONS: u32 = 256;

/// A handshake is not charged to the tenant that makes it. So its `connections` bound how many it makes in this time.
const LEAST_LIFE_OF_OWN_TLS_CALL: Duration = Duration::from_millis(250);

impl Server {
    pub fn listen(self: &Arc<Self>, listeners: Listeners) -> Result<()> {
        let (address, https_address) = (listeners.main.local_addr()?, listeners.https_address());
        let internal_address = listeners.internal_address().map(tracing::field::display);
        let is_main_tls = self.config.has_tls() && https_address.is_none();
        let secure = || tls::acceptor(self).map(Protocol::Tls);
        let protocol = if is_main_tls { secure()? } else { Protocol::Plain };
        let mut public = Vec::new();
        for listener in [listeners.main].into_iter().chain(listeners.second) {
            public.push((listener.try_into()?, protocol.clone()));
        }
        if let Some((listener, address)) = listeners.https.zip(https_address) {
            public.push((listener.try_into()?, secure()?));
            self.https_port.get_or_init(|| address.port());
            tokio::spawn(self.clone().keep_certificates());
        }
        let mut ports = vec![(address.port(), is_main_tls), (80, false)];
        ports.extend(
            https_address
                .map(|address| (address.port(), true))
                .into_iter()
                .chain(self.config.has_tls().then_some((443, true))),
        );
        let (calls, own_calls) = mpsc::unbounded_channel();
        self.shared.resources.network.own_calls.get_or_init(|| OwnCalls { ports, calls });
        tokio::spawn(self.clone().serve_own_calls(own_calls, secure()?));
        let occupants = self.terms.occupants.clone();
        let entrance =
            Entrance::new(public, self.config.max_connections, Limit::MaxConnections, occupants, self.stalls.clone());
        tokio::spawn(self.clone().serve_public(entrance, self.accepting.token()));
        if let Some(listener) = listeners.internal {
            let listeners = vec![(listener.try_into()?, Protocol::Plain)];
            let terms = ConnectionSettings::new(&self.config);
            let occupants = terms.occupants.clone();
            let entrance =
                Entrance::new(listeners, MAX_INTERNAL_CONNECTIONS, Limit::InternalAddr, occupants, Arc::default());
            tokio::spawn(self.clone().serve_internal(entrance, terms));
        }
        let (tenants, scheme) = (self.sites().all().len(), if is_main_tls { "https" } else { "http" });
        let (event, https_address) = ("listening", https_address.map(tracing::field::display));
        tracing::info!(event, %address, https_address, internal_address, tenants, "listening on {scheme}://{address}");
        Ok(())
    }

    async fn serve_public(self: Arc<Self>, mut entrance: Entrance, accepting: impl Send) {
        let serve = |accepted| {
            let server = self.clone();
            self.connections.spawn(
                self.terms
                    .clone()
                    .serve(accepted, move |request, link| with_requests(server.clone().answer(request, link))),
            );
        };
        while let Some(Some(accepted)) = self.terms.draining.run_until_cancelled(entrance.next()).await {
            serve(accepted);
        }
        // To their clients, those in the backlog are accepted already.
        while let Some(Some(accepted)) = tokio::task::unconstrained(entrance.next()).now_or_never() {
            serve(accepted);
        }
        drop(accepting);
        // A balancer that is slow to notice gets no refusal from a socket that stays open.
        std::future::pending::<()>().await;
    }

    /// They go on while the server stops, since a request under way may wait for one.
    async fn serve_own_calls(self: Arc<Self>, mut calls: mpsc::UnboundedReceiver<OwnCall>, secure: Protocol) {
        let terms = self.terms.for_own_calls(&self.config);
        while let Some(OwnCall { stream, tenant, is_tls, connection }) = calls.recv().await {
            let (server, terms, here) = (self.clone(), terms.clone(), (OWN_ADDRESS, 0).into());
            let (link, protocol) =
                (ConnectionInfo::new(here, here, Some(tenant)), if is_tls { secure.clone() } else { Protocol::Plain });
            tokio::spawn(async move {
                let (_connection, Ok(stream)) = (connection, UnixStream::from_std(stream)) else { return };
                let least_life = tokio::time::sleep(if is_tls { LEAST_LIFE_OF_OWN_TLS_CALL } else { Duration::ZERO });
                terms
                    .serve_stream(stream, link, protocol, &Semaphore::new(0), move |request, link| {
                        with_requests(server.clone().answer(request, link))
                    })
                    .await;
                least_life.await;
            });
        }
    }

    async fn serve_internal(self: Arc<Self>, mut entrance: Entrance, terms: Arc<ConnectionSettings>) {
        while let Some(accepted) = entrance.next().await {
            let server = self.clone();
            tokio::spawn(terms.clone().serve(accepted, move |request, link| {
                server.clone().answer_internal(request.into_parts().0, link.peer.ip())
            }));
        }
    }
}
