//! HTTPS to the certificate authority, with the server's resolver and CA bundle, which are all that its wall lets it use.

use crate::capability::files::CA_BUNDLE;
use crate::capability::sockets::Network;
use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use http_body_util::Limited;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// For each of the authority's addresses.
const CONNECT_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    network: Arc<Network>,
    tls: TlsConnector,
}

impl Client {
    pub fn new(network: Arc<Network>) -> Result<Self> {
        let bundle = CA_BUNDLE.as_ref().context("there is no CA bundle: install one, or set SSL_CERT_FILE")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_file_iter(bundle)?.flatten());
        let config = ClientConfig::builder_with_provider(crate::config::cryptography().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { network, tls: Arc::new(config).into() })
    }

    async fn connect(&self, host: &str, port: u16) -> Result<TcpStream> {
        let addresses = match host.parse::<IpAddr>() {
            Ok(address) => vec![address],
            Err(_) => self.network.look_up(host).await.ok().with_context(|| format!("cannot resolve {host}"))?,
        };
        let mut failure = std::io::ErrorKind::TimedOut.into();
        for address in addresses {
            match tokio::time::timeout(CONNECT_TIME, TcpStream::connect((address, port))).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => failure = error,
                Err(_) => {}
            }
        }
        Err(failure).with_context(|| format!("cannot connect to {host}"))
    }

    async fn send(self, mut request: Request<BodyWrapper<Bytes>>) -> Result<BytesResponse> {
        let url = request.uri().clone();
        let authority = url.authority().context("the authority gave a URL with no host")?;
        let host = authority.host().trim_matches(['[', ']']);
        let stream = self.connect(host, authority.port_u16().unwrap_or(443)).await?;
        let stream = self.tls.connect(ServerName::try_from(host.to_owned())?, stream).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        *request.uri_mut() = url.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        request.headers_mut().insert(header::HOST, authority.as_str().try_into()?);
        let agent = HeaderValue::from_static(concat!("kraal/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(header::USER_AGENT, agent);
        Ok(sender.send_request(request).await?.map(|body| Limited::new(body, MAX_ANSWER_BYTES)).into())
    }
}

impl HttpClient for Client {
    fn request(&self, request: Request<BodyWrapper<Bytes>>) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        self.clone().send(request).map(|sent| sent.map_err(|fault| Error::Other(format!("{fault:#}").into()))).boxed()
    }
}
