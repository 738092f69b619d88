//! The stream that lapin reads and writes in place of the socket.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Instant,
};

use async_rs::{Tokio, traits::Reactor};
use futures_util::{AsyncRead, AsyncWrite, TryStreamExt, stream};
use lapin::AsyncTcpStream;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use super::{demux::FrameDemux, inbox::Inbox};
use crate::runtime;

pub(in crate::amqp) type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

type SharedSocket = Pin<Box<dyn Duplex>>;

pub(in crate::amqp) struct FilteredStream {
    incoming: Box<dyn AsyncRead + Send + Unpin>,
    /// The reading task shares the socket, under a lock that blocks. `AsyncReadExt::split` would
    /// answer `Pending` during a read, and can then lose the wake-up if lapin polls again. lapin
    /// would never write to the socket after that.
    outgoing: Arc<Mutex<SharedSocket>>,
    _reading: AbortOnDropHandle<()>,
}

impl FilteredStream {
    pub(in crate::amqp) fn new(
        socket: impl AsyncRead + AsyncWrite + Send + 'static,
        inbox: Arc<Inbox>,
    ) -> Self {
        let socket = Arc::new(Mutex::new(Box::pin(socket) as SharedSocket));
        let outgoing = socket.clone();
        let (lapin, mut passed) = unbounded_channel();
        let incoming = Box::new(stream::poll_fn(move |cx| passed.poll_recv(cx)).into_async_read());
        let reading = runtime::spawn(async move {
            if let Err(error) = read(&socket, inbox, &lapin).await {
                let _ = lapin.send(Err(error));
            }
        });
        Self { incoming, outgoing, _reading: reading }
    }
}

async fn read(
    socket: &Mutex<SharedSocket>,
    inbox: Arc<Inbox>,
    lapin: &UnboundedSender<io::Result<Vec<u8>>>,
) -> io::Result<()> {
    let (mut demux, mut buffer) = (FrameDemux::new(inbox.clone()), vec![0; 64 * 1024]);
    while let count @ 1.. = poll_fn(|cx| socket.lock().as_mut().poll_read(cx, &mut buffer)).await? {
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
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.outgoing.lock().as_mut().poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outgoing.lock().as_mut().poll_flush(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outgoing.lock().as_mut().poll_close(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, task::Waker, thread, time::Duration};

    use super::*;

    /// A socket that is always writable, and whose reading thread loses the processor in mid-read.
    struct SlowReads(mpsc::Sender<()>);

    impl AsyncRead for SlowReads {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &mut [u8],
        ) -> Poll<io::Result<usize>> {
            self.0.send(()).unwrap();
            thread::sleep(Duration::from_millis(200));
            Poll::Pending
        }
    }

    impl AsyncWrite for SlowReads {
        fn poll_write(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            Poll::Ready(Ok(bytes.len()))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    #[test]
    fn a_read_in_progress_never_makes_the_stream_look_unwritable() {
        let (reading, began_to_read) = mpsc::channel();
        let mut stream = FilteredStream::new(SlowReads(reading), Arc::default());
        began_to_read.recv_timeout(Duration::from_secs(60)).unwrap();
        let mut cx = Context::from_waker(Waker::noop());
        assert!(Pin::new(&mut stream).poll_flush(&mut cx).is_ready());
        assert!(Pin::new(&mut stream).poll_write(&mut cx, b"frame").is_ready());
    }
}
