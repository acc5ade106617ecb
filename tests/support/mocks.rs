//! Small servers on loopback that behave as a test needs.

use super::TEST_TIMEOUT;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

/// Listens on loopback, and runs `serve` on a new thread for each connection.
pub fn tcp(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> SocketAddr {
    let socket = rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
    // The standard library's backlog is too short for hundreds of clients at once.
    rustix::net::listen(&socket, 4096).unwrap();
    let listener = TcpListener::from(socket);
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    address
}

/// A server that reads everything and never responds.
pub fn silent() -> SocketAddr {
    tcp(|mut stream| drop(std::io::copy(&mut stream, &mut std::io::sink())))
}

pub fn echo(mut stream: impl Read + Write) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        stream.write_all(&buffer[..length]).unwrap();
    }
}

/// Reads the lines of an HTTP request's head, and leaves its body unread.
pub fn read_head(reader: impl BufRead) -> Vec<String> {
    reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

/// An HTTP server that echoes each request's path. It responds `delay` after `concurrency` requests have arrived, so a
/// client that cannot overlap its requests gets an error text in place of the path.
pub fn http(concurrency: usize, delay: Duration) -> SocketAddr {
    let arrivals = Arc::new((Mutex::new(0), Condvar::new()));
    tcp(move |mut stream| {
        let head = read_head(BufReader::new(&stream));
        let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return };
        let mut count = arrivals.0.lock().unwrap();
        *count += 1;
        arrivals.1.notify_all();
        let timed_out =
            arrivals.1.wait_timeout_while(count, TEST_TIMEOUT / 2, |count| *count < concurrency).unwrap().1.timed_out();
        thread::sleep(delay);
        let body = if timed_out { "the others never came" } else { path };
        let _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    })
}

/// A DNS server. A name that starts with `known` has the address 127.0.0.1 and a mail server, and every reverse lookup
/// finds `known.test`. It records the names that were queried.
pub struct Resolver {
    pub address: SocketAddr,
    pub queries: Arc<Mutex<Vec<String>>>,
}

impl Resolver {
    /// Starts a resolver that holds back its answers until `concurrency` different names have been queried.
    pub fn start(concurrency: usize) -> Self {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let resolver = Self { address: socket.local_addr().unwrap(), queries: Arc::default() };
        let queries = resolver.queries.clone();
        thread::spawn(move || {
            let mut packet = [0; 512];
            let mut pending = Vec::new();
            while let Ok((_, client)) = socket.recv_from(&mut packet) {
                let (name, answer) = answer(&packet);
                pending.push((answer, client));
                let mut queries = queries.lock().unwrap();
                if !queries.contains(&name) {
                    queries.push(name);
                }
                if queries.len() >= concurrency {
                    for (answer, client) in pending.drain(..) {
                        let _ = socket.send_to(&answer, client);
                    }
                }
            }
        });
        resolver
    }
}

/// Returns the name that a DNS query asks for, and the response packet.
fn answer(query: &[u8]) -> (String, Vec<u8>) {
    let mut labels = Vec::new();
    let mut end = 12;
    while let length @ 1.. = usize::from(query[end]) {
        labels.push(String::from_utf8_lossy(&query[end + 1..][..length]).to_lowercase());
        end += length + 1;
    }
    let name = labels.join(".");
    let is_known = name.starts_with("known") || name.ends_with("in-addr.arpa");
    let data: &[u8] = match query[end + 2] {
        1 => &[127, 0, 0, 1],
        12 => b"\x05known\x04test\0",
        15 => b"\0\x0a\x04mail\xc0\x0c",
        _ => &[],
    };
    let has_answer = is_known && !data.is_empty();
    let header = [query[0], query[1], 0x81, if is_known { 0x80 } else { 0x83 }, 0, 1, 0, has_answer.into(), 0, 0, 0, 0];
    let record = [&[0xc0, 12, 0, query[end + 2], 0, 1, 0, 0, 0, 60, 0, data.len().try_into().unwrap()], data].concat();
    (name, [&header[..], &query[12..end + 5], if has_answer { &record } else { &[] }].concat())
}

/// An SMTP server that accepts every recipient but `unknown@`, and records what each client has sent.
pub struct Relay {
    pub address: SocketAddr,
    pub transcripts: Arc<Mutex<Vec<String>>>,
}

impl Relay {
    pub fn start() -> Self {
        let transcripts = Arc::<Mutex<Vec<String>>>::default();
        let finished = transcripts.clone();
        let address = tcp(move |stream| {
            let mut transcript = String::new();
            let mut is_in_message = false;
            let mut answers = &stream;
            answers.write_all(b"220 ready\r\n").unwrap();
            for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                transcript += &format!("{line}\n");
                let answer = match &*line {
                    "." => "250 taken",
                    _ if is_in_message => continue,
                    "DATA" => "354 go on",
                    _ if line.starts_with("EHLO") => "250-hello\r\n250-8BITMIME\r\n250 AUTH PLAIN",
                    _ if line.starts_with("AUTH") => "235 welcome",
                    _ if line.contains("unknown@") => "550 no such user",
                    _ => "250 fine",
                };
                is_in_message = line == "DATA";
                if line == "." {
                    finished.lock().unwrap().push(transcript.clone());
                }
                let _ = answers.write_all(format!("{answer}\r\n").as_bytes());
            }
        });
        Self { address, transcripts }
    }

    /// Waits for a message that contains `text`, and returns everything that its client sent.
    #[track_caller]
    pub fn await_message(&self, text: &str) -> String {
        super::eventually(text, || {
            self.transcripts.lock().unwrap().iter().find(|transcript| transcript.contains(text)).cloned()
        })
    }
}
