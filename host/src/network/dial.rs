//! Outbound connections of the server itself: to ACME, to Kubernetes, to the trace collector and for profile export.
//!
//! They use the server's own resolver and CA bundle, because the hardened process cannot open the system's other files.

use super::{CA_BUNDLE, Network};
use anyhow::{Context, Result};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Scheme;
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tokio_util::either::Either;

/// The timeout for each of a host's addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Dialer {
    network: Arc<Network>,
    /// `None` for plain connections.
    tls: Option<TlsConnector>,
}

impl Dialer {
    pub fn for_url(url: &Uri, network: Arc<Network>, protocol: &str) -> Result<Self> {
        if url.scheme() == Some(&Scheme::HTTPS) {
            Self::secure(network, protocol)
        } else {
            Ok(Self { network, tls: None })
        }
    }

    /// Creates a dialer that uses TLS, and asks for `protocol` by ALPN.
    pub fn secure(network: Arc<Network>, protocol: &str) -> Result<Self> {
        let bundle = CA_BUNDLE.as_ref().context("there is no CA bundle: install one, or set SSL_CERT_FILE")?;
        Self::trusting(bundle, network, protocol)
    }

    /// Like `secure`, but it trusts only the authorities in the file `bundle`.
    pub fn trusting(bundle: &Path, network: Arc<Network>, protocol: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_file_iter(bundle)?.flatten());
        let mut config = ClientConfig::builder_with_provider(crate::config::cryptography().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols.push(protocol.into());
        Ok(Self { network, tls: Some(Arc::new(config).into()) })
    }

    /// For a caller that makes its own TCP connections. Returns `None` if this dialer is plain.
    pub fn into_connector(self) -> Option<TlsConnector> {
        self.tls
    }

    async fn connect_tcp(&self, host: &str, port: u16) -> Result<TcpStream> {
        let addresses = match host.parse::<IpAddr>() {
            Ok(address) => vec![address],
            Err(_) => self.network.look_up(host).await.ok().with_context(|| format!("cannot resolve {host}"))?,
        };
        let mut failure = std::io::ErrorKind::TimedOut.into();
        for address in addresses {
            match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect((address, port))).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => failure = error,
                Err(_) => {}
            }
        }
        Err(failure).with_context(|| format!("cannot connect to {host}"))
    }

    pub async fn connect(&self, url: &Uri) -> Result<TokioIo<Either<TcpStream, TlsStream<TcpStream>>>> {
        let host = url.host().with_context(|| format!("{url} has no host"))?.trim_matches(['[', ']']);
        let default_port = if url.scheme() == Some(&Scheme::HTTP) { 80 } else { 443 };
        let stream = self.connect_tcp(host, url.port_u16().unwrap_or(default_port)).await?;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(match &self.tls {
            Some(tls) => Either::Right(tls.connect(ServerName::try_from(host.to_owned())?, stream).await?),
            None => Either::Left(stream),
        }))
    }

    /// Sends a request by HTTP/1.1, on a new connection.
    pub async fn send<B>(&self, mut request: Request<B>) -> Result<Response<Incoming>>
    where
        B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        let url = request.uri().clone();
        let (mut sender, connection) = hyper::client::conn::http1::handshake(self.connect(&url).await?).await?;
        tokio::spawn(connection);
        *request.uri_mut() = url.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        request.headers_mut().insert(header::HOST, url.authority().map_or("", |named| named.as_str()).try_into()?);
        let agent = HeaderValue::from_static(concat!("kraal/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(header::USER_AGENT, agent);
        Ok(sender.send_request(request).await?)
    }
}
