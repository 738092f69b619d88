//! The stream between the socket and lapin. The SDK's thread reads the socket
//! and takes the messages out, so that lapin sees only the other frames:
//!
//! - A return is matched to its own publish. lapin blames whichever confirm
//!   completes next.
//! - A message on which lapin would drop the connection is [read](super::content).
//! - A job reaches the worker without a trip to lapin's thread and back, which
//!   at prefetch 1 is much of its cost.
//! - The broker's heartbeat offer is withdrawn, so that lapin asks for ours.
//! - Reads are counted, so that silence can be told from a slow transfer.

use std::{
    io,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Instant,
};

use async_rs::{Tokio, traits::Reactor};
use futures_util::{
    AsyncRead, AsyncReadExt, AsyncWrite, TryStreamExt,
    io::{ReadHalf, WriteHalf},
    stream,
};
use lapin::AsyncTcpStream;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::{sorter::Sorter, tap::Tap};
use crate::runtime::Task;

pub(super) type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

pub(super) struct Wire {
    incoming: Box<dyn AsyncRead + Send + Unpin>,
    outgoing: WriteHalf<Socket>,
    _reading: Task<()>,
}

impl Wire {
    pub(super) fn new(socket: Socket, tap: Arc<Tap>) -> Self {
        let (socket, outgoing) = socket.split();
        let (lapin, mut passed) = unbounded_channel();
        let incoming = Box::new(stream::poll_fn(move |cx| passed.poll_recv(cx)).into_async_read());
        let reading = Task::spawn(async move {
            if let Err(error) = read(socket, tap, &lapin).await {
                let _ = lapin.send(Err(error));
            }
        });
        Self { incoming, outgoing, _reading: reading }
    }
}

async fn read(
    mut socket: ReadHalf<Socket>,
    tap: Arc<Tap>,
    lapin: &UnboundedSender<io::Result<Vec<u8>>>,
) -> io::Result<()> {
    let (mut sorter, mut buffer) = (Sorter::new(tap.clone()), vec![0; 64 * 1024]);
    while let count @ 1.. = socket.read(&mut buffer).await? {
        tap.reads.fetch_add(1, Relaxed);
        let frames = sorter.accept(&buffer[..count], Instant::now())?;
        if !frames.is_empty() {
            // The receiver lives as long as this task.
            let _ = lapin.send(Ok(frames));
        }
    }
    Ok(())
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.incoming).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.outgoing).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.outgoing).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.outgoing).poll_close(cx)
    }
}
