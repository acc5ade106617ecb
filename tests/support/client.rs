//! An HTTP/1.1 client that sends exactly the bytes it is given, so that a test can send malformed requests too.

use super::TEST_TIMEOUT;
use serde_json::Value;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

#[derive(Clone)]
pub struct Request {
    address: SocketAddr,
    method: String,
    target: String,
    headers: String,
    body: Vec<u8>,
}

impl Request {
    pub fn new(address: SocketAddr, host: &str, target: &str) -> Self {
        Self {
            address,
            method: "GET".into(),
            target: target.into(),
            headers: format!("Host: {host}\r\n"),
            body: Vec::new(),
        }
    }

    pub fn method(self, method: &str) -> Self {
        Self { method: method.into(), ..self }
    }

    pub fn header(self, name: &str, value: impl std::fmt::Display) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }

    pub fn post(self, media_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let request = self.method("POST").header("Content-Type", media_type).header("Content-Length", body.len());
        Self { body, ..request }
    }

    pub fn form(self, fields: &str) -> Self {
        self.post("application/x-www-form-urlencoded", fields)
    }

    /// Posts a multipart form. Each part is a field name, a file name (empty for a plain field), and the contents.
    pub fn multipart(self, parts: &[(&str, &str, &[u8])]) -> Self {
        let mut body = Vec::new();
        for (field, file, contents) in parts {
            let file = if file.is_empty() { String::new() } else { format!("; filename=\"{file}\"") };
            write!(body, "--edge\r\nContent-Disposition: form-data; name=\"{field}\"{file}\r\n\r\n").unwrap();
            body.extend([contents, &b"\r\n"[..]].concat());
        }
        body.extend(b"--edge--\r\n");
        self.post("multipart/form-data; boundary=edge", body)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let Self { method, target, headers, body, .. } = self;
        [format!("{method} {target} HTTP/1.1\r\n{headers}\r\n").as_bytes(), body].concat()
    }

    /// Sends the request on a new connection, without waiting for the response.
    pub fn begin(&self) -> Connection {
        let mut connection = Connection::open(self.address);
        connection.write(self);
        connection
    }

    pub fn send(&self) -> Response {
        self.begin().response()
    }
}

pub struct Connection {
    pub stream: BufReader<TcpStream>,
    expects_body: bool,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream: BufReader::new(stream), expects_body: true }
    }

    pub fn write(&mut self, request: &Request) {
        self.expects_body = request.method != "HEAD";
        self.write_bytes(&request.bytes());
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) {
        self.stream.get_mut().write_all(bytes).unwrap();
    }

    /// Reads the status line and the headers, and leaves the body unread.
    pub fn head(&mut self) -> Response {
        let mut bytes = Vec::new();
        while !bytes.ends_with(b"\r\n\r\n") {
            assert_ne!(self.stream.read_until(b'\n', &mut bytes).unwrap(), 0, "the server closed the connection");
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut headers);
        head.parse(&bytes).unwrap();
        let text =
            |header: &httparse::Header| (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into());
        Response { status: head.code.unwrap(), headers: head.headers.iter().map(text).collect(), body: Vec::new() }
    }

    /// Reads the next chunk of a streamed body. It is empty at the end of the body, and an error if the stream is
    /// aborted.
    pub fn chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut size = String::new();
        self.stream.read_line(&mut size)?;
        let size = usize::from_str_radix(size.trim(), 16).map_err(io::Error::other)?;
        let mut chunk = vec![0; size + 2];
        self.stream.read_exact(&mut chunk)?;
        chunk.truncate(size);
        Ok(chunk)
    }

    pub fn rest_of_stream(&mut self) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        loop {
            match self.chunk()? {
                chunk if chunk.is_empty() => return Ok(body),
                chunk => body.extend(chunk),
            }
        }
    }

    /// Reads until the server closes the connection, and returns what was read.
    #[track_caller]
    pub fn await_close(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        if let Err(error) = self.stream.read_to_end(&mut rest) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset, "the connection is still open");
        }
        rest
    }

    pub fn response(&mut self) -> Response {
        let mut response = self.head();
        if self.expects_body && response.header("transfer-encoding").is_some() {
            response.body = self.rest_of_stream().unwrap();
        } else if self.expects_body {
            response.body = vec![0; response.header("content-length").map_or(0, |length| length.parse().unwrap())];
            self.stream.read_exact(&mut response.body).unwrap();
        }
        response
    }
}

pub struct Response {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header_values(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|header| header.0 == name).map(|header| header.1.as_str()).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.header_values(name).first().copied()
    }

    /// The first cookie that the response sets, as a client would send it back.
    pub fn cookie(&self) -> &str {
        self.header("set-cookie").unwrap().split(';').next().unwrap()
    }

    /// The status and the body.
    pub fn outcome(&self) -> (u16, &str) {
        (self.status, str::from_utf8(&self.body).unwrap())
    }

    /// Asserts that the status is 200, and returns the body.
    #[track_caller]
    pub fn text(&self) -> String {
        assert_eq!(self.status, 200, "{}", self.outcome().1);
        self.outcome().1.to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap_or_else(|error| panic!("{error}: {}", self.text()))
    }
}
