//! The stream between the socket and lapin. It looks at each incoming frame,
//! for three things that lapin cannot do:
//!
//! - It matches a return to its own publish. lapin blames whichever confirm
//!   completes next.
//! - It [mends](super::mend) frames on which lapin would drop the connection.
//! - It counts reads, so that silence can be told from a slow transfer.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    io,
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use async_rs::{Tokio, traits::Reactor};
use futures_util::{AsyncRead, AsyncWrite};
use lapin::AsyncTcpStream;

use super::mend;
use crate::runtime::lock;

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
/// Type, channel and size.
const FRAME_START: usize = 7;
const FRAME_END: u8 = 0xCE;

pub(super) type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

/// What the wire has seen, shared with the connection.
#[derive(Default)]
pub(super) struct Tap {
    pub reads: AtomicU64,
    /// Set after the handshake.
    pub frame_max: AtomicU32,
    hasher: RandomState,
    in_flight: Mutex<HashMap<u64, Flight>>,
}

#[derive(Default)]
struct Flight {
    watchers: usize,
    returned: bool,
}

impl Tap {
    fn key(&self, channel: u16, routing_key: &[u8], body: &[u8]) -> u64 {
        self.hasher.hash_one((channel, routing_key, body))
    }

    /// Starts looking out for the return of a message that is about to be sent.
    pub(super) fn watch(&self, channel: u16, routing_key: &str, body: &[u8]) -> ReturnWatch<'_> {
        let key = self.key(channel, routing_key.as_bytes(), body);
        lock(&self.in_flight).entry(key).or_default().watchers += 1;
        ReturnWatch { tap: self, key }
    }
}

pub(super) struct ReturnWatch<'a> {
    tap: &'a Tap,
    key: u64,
}

impl ReturnWatch<'_> {
    /// Final once the confirm has come: the broker sends the return first.
    pub(super) fn returned(&self) -> bool {
        lock(&self.tap.in_flight).get(&self.key).is_some_and(|flight| flight.returned)
    }
}

impl Drop for ReturnWatch<'_> {
    fn drop(&mut self) {
        let mut in_flight = lock(&self.tap.in_flight);
        match in_flight.get_mut(&self.key) {
            Some(flight) if flight.watchers > 1 => flight.watchers -= 1,
            _ => drop(in_flight.remove(&self.key)),
        }
    }
}

/// A returned message whose frames are still arriving.
struct Return {
    routing_key: Vec<u8>,
    size: u64,
    body: Vec<u8>,
}

pub(super) struct Wire {
    socket: Socket,
    tap: Arc<Tap>,
    /// The start of a frame.
    partial: Vec<u8>,
    /// Whole frames that lapin has not read yet.
    checked: io::Cursor<Vec<u8>>,
    returns: HashMap<u16, Return>,
}

impl Wire {
    pub(super) fn new(socket: Socket, tap: Arc<Tap>) -> Self {
        Self { socket, tap, partial: Vec::new(), checked: <_>::default(), returns: HashMap::new() }
    }

    fn accept(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut partial = std::mem::take(&mut self.partial);
        partial.extend_from_slice(bytes);
        self.checked.get_mut().clear();
        self.checked.set_position(0);
        let mut at = 0;
        while let Some(&[kind, c0, c1, s0, s1, s2, s3]) = partial[at..].first_chunk() {
            let end = at + FRAME_START + u32::from_be_bytes([s0, s1, s2, s3]) as usize;
            let known = matches!(kind, METHOD | HEADER | BODY | HEARTBEAT);
            match partial.get(end) {
                None if known => break,
                Some(&FRAME_END) if known => {}
                _ => {
                    return Err(io::Error::other(
                        "the peer does not speak AMQP 0-9-1 on this port",
                    ));
                }
            }
            self.frame(kind, u16::from_be_bytes([c0, c1]), &mut partial[at + FRAME_START..end]);
            at = end + 1;
        }
        partial.drain(..at);
        self.partial = partial;
        Ok(())
    }

    fn frame(&mut self, kind: u8, channel: u16, payload: &mut [u8]) {
        if self.take_return(kind, channel, payload) {
            return;
        }
        let shrunk = match kind {
            METHOD => mend::deliver(payload).and(None),
            HEADER => mend::content_header(payload, self.tap.frame_max.load(Relaxed) as usize),
            _ => None,
        };
        let payload = shrunk.as_deref().unwrap_or(payload);
        let out = self.checked.get_mut();
        out.push(kind);
        out.extend(channel.to_be_bytes());
        out.extend((payload.len() as u32).to_be_bytes());
        out.extend_from_slice(payload);
        out.push(FRAME_END);
    }

    /// Keeps the frames of a returned message from lapin.
    fn take_return(&mut self, kind: u8, channel: u16, payload: &mut [u8]) -> bool {
        if kind == METHOD {
            let Some(key) = mend::returned_routing_key(payload) else { return false };
            let started = Return { routing_key: key.to_vec(), size: 0, body: Vec::new() };
            self.returns.insert(channel, started);
            return true;
        }
        let Some(message) = self.returns.get_mut(&channel) else { return false };
        match payload.get(4..).and_then(<[u8]>::first_chunk) {
            Some(size) if kind == HEADER => message.size = u64::from_be_bytes(*size),
            _ => message.body.extend_from_slice(payload),
        }
        if message.body.len() as u64 >= message.size {
            let key = self.tap.key(channel, &message.routing_key, &message.body);
            lock(&self.tap.in_flight).entry(key).and_modify(|flight| flight.returned = true);
            self.returns.remove(&channel);
        }
        true
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            let given = io::Read::read(&mut self.checked, buffer)?;
            if given > 0 {
                return Poll::Ready(Ok(given));
            }
            let read = ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
            if read == 0 {
                return Poll::Ready(Ok(0));
            }
            self.tap.reads.fetch_add(1, Relaxed);
            self.accept(&buffer[..read])?;
        }
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}
