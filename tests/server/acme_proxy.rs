//! A proxy in front of Pebble that can respond in its place, to simulate what Pebble never does.

use crate::support::mocks::{Resolver, read_head};
use crate::support::process::free_address;
use crate::support::services::Service;
use crate::support::tls::{ECDSA, certificate};
use crate::support::{Server, Tenant};
use serde_json::{Value, json};
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

pub const NEW_ORDER: &str = "/order-plz";
pub const RENEWAL_INFO: &str = "/renewal-info";

#[derive(Clone)]
pub struct RecordedRequest {
    pub path: String,
    pub body: String,
    pub at: Instant,
}

/// Gets a path and how often it has been requested before. It returns a whole response, or `None` to let Pebble
/// respond.
type Intercept = dyn Fn(&str, usize) -> Option<String> + Send + Sync;

pub struct AcmeProxy {
    pub address: SocketAddr,
    /// The file of the certificate that a server must trust.
    pub trusted: String,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
    _pebble: Service,
}

pub fn response(status: u16, headers: &str, body: &Value) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status} Mocked\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

impl AcmeProxy {
    /// Starts Pebble, the proxy, and a server whose only tenant has no `tls` yet. Only names that start with `known`
    /// resolve to that server.
    pub fn with_server(intercept: impl Fn(&str, usize) -> Option<String> + Send + Sync + 'static) -> (Self, Server) {
        let mut server = None;
        let proxy = Self::start(intercept, |directory, trusted| {
            let preamble = format!("[server]\nhttps_addr = 0\ninternal_addr = 0\nacme_directory = '{directory}'");
            let preamble = preamble + "\ntenants_dir = 'tenants.d'";
            let variables = [("SSL_CERT_FILE", trusted)];
            server.insert(Server::with_preamble(&preamble, &[Tenant::classic()], &variables)).address.port()
        });
        (proxy, server.unwrap())
    }

    /// Starts Pebble and the proxy. `http_port` gets the directory's URL and the file of the certificate to trust, and
    /// returns the port of 127.0.0.1 on which challenges are validated.
    pub fn start(
        intercept: impl Fn(&str, usize) -> Option<String> + Send + Sync + 'static,
        http_port: impl FnOnce(&str, &str) -> u16,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let upstream = free_address();
        let listener = TcpListener::bind((upstream.ip(), upstream.port() - 1)).unwrap();
        let address = listener.local_addr().unwrap();
        certificate(folder.path(), "own", &address.ip().to_string(), ECDSA);
        let trusted = folder.path().join("own.crt").to_str().unwrap().to_owned();
        let port = http_port(&format!("https://{address}/dir"), &trusted);

        let proxy = Forwarder::new(folder.path(), address, upstream, Box::new(intercept));
        let requests = proxy.requests.clone();
        let pebble = Service::pebble(folder, upstream, Resolver::start(1).address, port, 86400);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                proxy.serve(stream);
            }
        });
        Self { address, trusted, requests, _pebble: pebble }
    }

    pub fn requests(&self, prefix: &str) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().iter().filter(|requests| requests.path.starts_with(prefix)).cloned().collect()
    }
}

struct Forwarder {
    address: SocketAddr,
    upstream: SocketAddr,
    server_config: Arc<ServerConfig>,
    client_config: Arc<ClientConfig>,
    intercept: Box<Intercept>,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl Forwarder {
    #[expect(deprecated, reason = "the server is built with ring too, and needs no post-quantum key exchange here")]
    fn new(folder: &Path, address: SocketAddr, upstream: SocketAddr, intercept: Box<Intercept>) -> Self {
        let own = CertificateDer::from_pem_file(folder.join("own.crt")).unwrap();
        let key = PrivateKeyDer::from_pem_file(folder.join("own.key")).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(own.clone()).unwrap();
        let server_config =
            ServerConfig::builder().with_no_client_auth().with_single_cert(vec![own], key).unwrap().into();
        let client_config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth().into();
        Self { address, upstream, server_config, client_config, intercept, requests: Arc::default() }
    }

    /// Serves one request. Returns `None` if either side has disconnected.
    fn serve(&self, stream: TcpStream) -> Option<()> {
        let mut client =
            BufReader::new(StreamOwned::new(ServerConnection::new(self.server_config.clone()).ok()?, stream));
        let head = read_head(&mut client);
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        client.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body).ok()?;
        let path = head.first()?.split(' ').nth(1)?.to_owned();

        let mut requests = self.requests.lock().unwrap();
        let before = requests.iter().filter(|requests| requests.path == path).count();
        requests.push(RecordedRequest { path: path.clone(), body: body.clone(), at: Instant::now() });
        drop(requests);
        let answer = match (self.intercept)(&path, before) {
            Some(answer) => answer.into_bytes(),
            None if path == "/dir" => self.directory().into_bytes(),
            None => self.forward(&format!("{}\r\nConnection: close\r\n\r\n{body}", head.join("\r\n")))?,
        };
        client.get_mut().write_all(&answer).ok()?;
        client.get_mut().flush().ok()
    }

    /// Builds the ACME directory, because Pebble's own lacks `renewalInfo`.
    fn directory(&self) -> String {
        let url = |path| format!("https://{}{path}", self.address);
        let directory = json!({
            "newNonce": url("/nonce-plz"), "newAccount": url("/sign-me-up"),
            "newOrder": url(NEW_ORDER), "renewalInfo": url(RENEWAL_INFO),
        });
        response(200, "", &directory)
    }

    fn forward(&self, request: &str) -> Option<Vec<u8>> {
        let connection = ClientConnection::new(self.client_config.clone(), self.upstream.ip().into()).ok()?;
        let mut pebble = StreamOwned::new(connection, TcpStream::connect(self.upstream).ok()?);
        pebble.write_all(request.as_bytes()).ok()?;
        let mut answer = Vec::new();
        pebble.read_to_end(&mut answer).ok()?;
        Some(answer)
    }
}
