//! The manifest's `proxy`: paths that are passed on to another server, or to the tenant's own daemon.

mod limits;
mod requests;
mod websockets;

use crate::support::{Request, Server, Tenant, metrics, mocks, wait_until};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

const WITH_METRICS: super::Pairs = &[("INTERNAL_ADDR", "127.0.0.1:0"), ("ACCESS_LOG", "all")];

/// A server whose tenant passes `/api` on to `upstream`.
fn passing_to(upstream: SocketAddr, keys: &str) -> Server {
    let route = format!("proxy = [{{ paths = ['/api'], to = '{upstream}' }}]");
    Server::with_variables(&[Tenant::classic().with(&route).with(keys)], WITH_METRICS)
}

/// An upstream that reads a request's head, and gives its path and the connection to `serve`.
fn upstream(serve: impl Fn(&str, &mut BufReader<TcpStream>) + Clone + Send + 'static) -> SocketAddr {
    mocks::tcp(move |stream| {
        let mut stream = BufReader::new(stream);
        if let Some(path) = mocks::read_head(&mut stream).first().and_then(|line| line.split(' ').nth(1)) {
            serve(path, &mut stream);
        }
    })
}

fn send(stream: &mut BufReader<TcpStream>, text: &str) {
    let _ = stream.get_mut().write_all(text.as_bytes());
}

fn await_close(stream: &mut impl Read) {
    let _ = std::io::copy(stream, &mut std::io::sink());
}

/// Answers with the lines of the request's head, and then its body.
fn mirror(stream: impl Read + Write) {
    let mut stream = BufReader::new(stream);
    let head = mocks::read_head(&mut stream);
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = head.join("\n") + "\n\n";
    stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
    while head.iter().any(|line| line == "Transfer-Encoding: chunked") && !body.ends_with("0\r\n\r\n") {
        if !matches!(stream.read_line(&mut body), Ok(1..)) {
            return;
        }
    }
    let _ = write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
}

/// The example of RFC 6455, whose key [`ACCEPTANCE`] answers.
fn handshake(request: Request) -> Request {
    let request = request.header("Connection", "keep-alive, Upgrade").header("Upgrade", "websocket");
    request.header("Sec-WebSocket-Version", 13).header("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==")
}

const ACCEPTANCE: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";

#[track_caller]
fn await_usage(server: &Server, limit: &str, expected: u32) {
    let selector = format!("kraal_usage limit=\"limits.{limit}\"");
    wait_until(&selector, || metrics::current(server, &selector) == Some(expected.into()));
}

#[track_caller]
fn reload(server: &Server, edit: impl FnOnce(String) -> String) {
    server.edit_manifest(edit);
    let (has_succeeded, output) = server.kraal(&["reload"]);
    assert!(has_succeeded, "{output}");
}
