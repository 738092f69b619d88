//! The stream that lapin reads and writes in place of the socket.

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
use tokio_util::task::AbortOnDropHandle;

use super::{demux::FrameDemux, inbox::Inbox};
use crate::runtime;

pub(in crate::amqp) type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

pub(in crate::amqp) struct FilteredStream {
    incoming: Box<dyn AsyncRead + Send + Unpin>,
    outgoing: WriteHalf<Socket>,
    _reading: AbortOnDropHandle<()>,
}

impl FilteredStream {
    pub(in crate::amqp) fn new(socket: Socket, inbox: Arc<Inbox>) -> Self {
        let (socket, outgoing) = socket.split();
        let (lapin, mut passed) = unbounded_channel();
        let incoming = Box::new(stream::poll_fn(move |cx| passed.poll_recv(cx)).into_async_read());
        let reading = runtime::spawn(async move {
            if let Err(error) = read(socket, inbox, &lapin).await {
                let _ = lapin.send(Err(error));
            }
        });
        Self { incoming, outgoing, _reading: reading }
    }
}

async fn read(
    mut socket: ReadHalf<Socket>,
    inbox: Arc<Inbox>,
    lapin: &UnboundedSender<io::Result<Vec<u8>>>,
) -> io::Result<()> {
    let (mut demux, mut buffer) = (FrameDemux::new(inbox.clone()), vec![0; 64 * 1024]);
    while let count @ 1.. = socket.read(&mut buffer).await? {
        inbox.reads.fetch_add(1, Relaxed);
        let frames = demux.accept(&buffer[..count], Instant::now())?;
        if !frames.is_empty() {
            // The receiver lives as long as this task.
            let _ = lapin.send(Ok(frames));
        }
    }
    Ok(())
}

impl AsyncRead for FilteredStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.incoming).poll_read(cx, buffer)
    }
}

impl AsyncWrite for FilteredStream {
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
