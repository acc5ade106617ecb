//! An HTTP/2 client that sends raw frames, so that a test can violate the protocol.

use super::client::Connection;
use std::io::{self, Read, Write};
use std::net::SocketAddr;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GO_AWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;

pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn new(kind: u8, flags: u8, stream: u32, payload: impl Into<Vec<u8>>) -> Self {
        Self { kind, flags, stream, payload: payload.into() }
    }

    pub fn get(stream: u32, host: &str, path: &str, more: &[(&str, &str)]) -> Self {
        let pseudo_headers = [(":method", "GET"), (":scheme", "http"), (":authority", host), (":path", path)];
        Self::new(HEADERS, END_STREAM | END_HEADERS, stream, fields(&[&pseudo_headers, more].concat()))
    }

    pub fn cancel(stream: u32) -> Self {
        Self::new(RESET, 0, stream, 8u32.to_be_bytes())
    }

    pub fn number_at(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.payload[offset..][..4].try_into().unwrap())
    }
}

/// Encodes header fields as HPACK literals, which need no dynamic table.
pub fn fields(fields: &[(&str, &str)]) -> Vec<u8> {
    let text = |text: &str| {
        let mut bytes = vec![text.len().min(127).try_into().unwrap()];
        let mut rest = text.len().checked_sub(127);
        while let Some(length) = rest {
            rest = Some(length >> 7).filter(|rest| *rest > 0);
            bytes.push(u8::try_from(length & 127).unwrap() | u8::from(rest.is_some()) << 7);
        }
        [&bytes, text.as_bytes()].concat()
    };
    fields.iter().flat_map(|(name, value)| [vec![0], text(name), text(value)].concat()).collect()
}

pub struct Session(pub Connection);

impl Session {
    pub fn open(address: SocketAddr) -> Self {
        let mut session = Self(Connection::open(address));
        session.0.write_bytes(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        session.send(&[Frame::new(SETTINGS, 0, 0, [])]).unwrap();
        session
    }

    pub fn send(&mut self, frames: &[Frame]) -> io::Result<()> {
        let bytes = |Frame { kind, flags, stream, payload }: &Frame| {
            [&payload.len().to_be_bytes()[5..], &[*kind, *flags], &stream.to_be_bytes(), payload].concat()
        };
        self.0.stream.get_mut().write_all(&frames.iter().flat_map(bytes).collect::<Vec<_>>())
    }

    /// Reads frames until one of this kind arrives, and returns it.
    #[track_caller]
    pub fn await_frame(&mut self, kind: u8) -> Frame {
        loop {
            let mut head = [0; 9];
            self.0.stream.read_exact(&mut head).unwrap();
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.0.stream.read_exact(&mut payload).unwrap();
            if head[3] == kind {
                return Frame::new(kind, head[4], u32::from_be_bytes(head[5..].try_into().unwrap()), payload);
            }
        }
    }
}
