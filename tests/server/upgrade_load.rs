//! Many upgrades under load. The clients never retry, so a request that any server drops fails the test.

use super::upgrade::{fail_to_replace, replace};
use crate::support::h2::{self, Frame};
use crate::support::tls::{ECDSA, certificate};
use crate::support::{Request, Server, TEST_TIMEOUT, Tenant, wait_until};
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, crypto};

const UPGRADES: usize = 20;
const STREAMS: usize = 3;

/// The pause between a client's requests, in which its connection is idle.
const PAUSE: Duration = Duration::from_millis(10);

type Tls = StreamOwned<ClientConnection, TcpStream>;

/// Makes requests on one connection, until the server or the test ends it.
type Client = fn(&Load);

struct Load {
    address: SocketAddr,
    roots: Arc<RootCertStore>,
    next_id: AtomicUsize,
    acknowledged: Mutex<Vec<String>>,
    is_over: AtomicBool,
}

impl Load {
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    fn connect(&self, protocol: &str) -> Tls {
        let config = ClientConfig::builder_with_provider(crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let mut config = config.with_root_certificates(self.roots.clone()).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        StreamOwned::new(ClientConnection::new(config.into(), "classic".try_into().unwrap()).unwrap(), socket)
    }

    /// Returns the ID of a new write, and its request's target.
    fn next_write(&self) -> (String, String) {
        let id = self.next_id.fetch_add(1, Relaxed);
        (id.to_string(), format!("/upgrade/store.php?id={id}"))
    }

    fn acknowledge(&self, id: String, body: &[u8]) {
        assert_eq!(String::from_utf8_lossy(body), format!("stored {id}"));
        self.acknowledged.lock().unwrap().push(id);
    }

    fn goes_on(&self) -> bool {
        std::thread::sleep(PAUSE);
        !self.is_over.load(Relaxed)
    }

    /// Returns whether the server keeps the connection open.
    fn post(&self, stream: &mut Tls) -> bool {
        let (id, target) = self.next_write();
        stream.write_all(&Request::new(self.address, "classic", &target).form("a=b").bytes()).unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(read(stream, 1)[0].to_ascii_lowercase().into());
        }
        assert!(head.starts_with("http/1.1 200"), "{head}");
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        self.acknowledge(id, &read(stream, length.parse().unwrap()));
        !head.contains("connection: close")
    }

    fn one_request(&self) {
        self.post(&mut self.connect("http/1.1"));
    }

    fn keep_alive(&self) {
        let mut stream = self.connect("http/1.1");
        while self.post(&mut stream) && self.goes_on() {}
    }

    fn http_2(&self) {
        let mut stream = self.connect("h2");
        stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        send(&mut stream, &Frame::new(h2::SETTINGS, 0, 0, []));
        send(&mut stream, &Frame::new(h2::WINDOW_UPDATE, 0, 0, (1u32 << 30).to_be_bytes()));
        let mut numbers = (1..).step_by(2);
        let mut is_going_away = false;
        while !is_going_away && self.goes_on() {
            let mut waiting = BTreeMap::new();
            for number in numbers.by_ref().take(STREAMS) {
                let (id, target) = self.next_write();
                let head = [(":method", "POST"), (":scheme", "https"), (":authority", "classic"), (":path", &target)];
                send(
                    &mut stream,
                    &Frame::new(h2::HEADERS, h2::END_STREAM | h2::END_HEADERS, number, h2::fields(&head)),
                );
                waiting.insert(number, id);
            }
            while !waiting.is_empty() {
                let frame = receive(&mut stream);
                match (frame.kind, frame.flags) {
                    (h2::DATA, _) => self.acknowledge(waiting.remove(&frame.stream).unwrap(), &frame.payload),
                    (h2::SETTINGS, 0) => send(&mut stream, &Frame::new(h2::SETTINGS, 1, 0, [])),
                    (h2::PING, 0) => send(&mut stream, &Frame { flags: 1, ..frame }),
                    (h2::GO_AWAY, _) => is_going_away = true,
                    (kind, _) => assert_ne!(kind, h2::RESET),
                }
            }
        }
    }
}

fn read(stream: &mut Tls, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

fn send(stream: &mut Tls, Frame { kind, flags, stream: number, payload }: &Frame) {
    let head = [&payload.len().to_be_bytes()[5..], &[*kind, *flags], &number.to_be_bytes()].concat();
    stream.write_all(&[head, payload.clone()].concat()).unwrap();
}

fn receive(stream: &mut Tls) -> Frame {
    let head = read(stream, 9);
    let payload = read(stream, u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize);
    Frame::new(head[3], head[4], u32::from_be_bytes(head[5..].try_into().unwrap()), payload)
}

/// Ends the load even if the test panics, which would otherwise wait for the clients forever.
struct EndOnDrop<'a>(&'a Load);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

#[test]
fn twenty_upgrades_under_load_fail_no_request_and_lose_no_write() {
    let keys = tempfile::tempdir().unwrap();
    certificate(keys.path(), "own", "classic", ECDSA);
    let [chain, key] = ["own.crt", "own.key"].map(|name| keys.path().join(name));
    let preamble = format!("[server]\nhttps_addr = 0\ntls_cert = {chain:?}\ntls_key = {key:?}");
    let tenant = Tenant::classic().with("daemons = [{ run = 'upgrade/job.php daemon' }]");
    let mut first = Server::with_preamble(&preamble, &[tenant], &[]);
    assert_eq!(first.get("/upgrade/store.php").text(), "[]");
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(chain).unwrap()).unwrap();
    let load = &Load {
        address: first.listener("https_address"),
        roots: roots.into(),
        next_id: AtomicUsize::new(0),
        acknowledged: Mutex::default(),
        is_over: AtomicBool::new(false),
    };

    let mut successors = Vec::new();
    std::thread::scope(|scope| {
        let _end = EndOnDrop(load);
        let clients: [Client; 5] = [Load::one_request, Load::keep_alive, Load::keep_alive, Load::http_2, Load::http_2];
        let clients = clients.map(|client| {
            scope.spawn(move || {
                while load.goes_on() {
                    client(load);
                }
            })
        });
        let count = || load.acknowledged.lock().unwrap().len();
        for upgrade in 0..=UPGRADES {
            let before = count();
            wait_until("more writes", || {
                assert!(!clients.iter().any(|client| client.is_finished()), "a request has failed");
                count() >= before + 30
            });
            if upgrade == UPGRADES / 2 {
                // This binary gets the sockets, and then finds that it has no PHP.
                assert!(fail_to_replace(&first, &[("KRAAL_GUEST", "missing")]).contains("KRAAL_GUEST"));
            } else if upgrade < UPGRADES {
                successors.push(replace(&first, &[]));
            }
        }
    });

    let _last = successors.pop();
    assert!(successors.iter_mut().chain([&mut first]).all(|server| server.process.wait().success()));
    let mut stored: Vec<String> = serde_json::from_value(first.get("/upgrade/store.php").json()).unwrap();
    let mut acknowledged = load.acknowledged.lock().unwrap();
    stored.sort();
    acknowledged.sort();
    assert!(stored == *acknowledged && stored.len() == load.next_id.load(Relaxed));
    println!("{} writes", stored.len());

    let daemon = first.read("classic/data/daemon");
    let steps = Vec::from_iter(daemon.split_whitespace());
    assert!(steps.len() > 2 && steps.iter().zip(["start", "end"].iter().cycle()).all(|(a, b)| a == b), "{steps:?}");
}
