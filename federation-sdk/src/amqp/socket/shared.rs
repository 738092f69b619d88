//! The socket, as lapin and the SDK share it. The SDK writes a worker's acks between
//! lapin's frames, which spares each job a trip to lapin's thread and back.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use futures_util::{AsyncRead, AsyncWrite};

use super::frame::{self, FrameCursor};

trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub(in crate::amqp) struct SharedSocket {
    socket: Pin<Box<dyn Duplex>>,
    /// Where lapin's bytes have got to.
    cursor: FrameCursor,
    /// Acks that go out before lapin's next byte.
    acks: Vec<u8>,
    /// Wakes lapin's thread, which then flushes. A socket keeps only one writer's waker.
    lapin: Waker,
    /// Whether the last write found the socket full or broken.
    is_stalled: bool,
}

impl SharedSocket {
    pub(in crate::amqp) fn new(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self {
            socket: Box::pin(socket),
            cursor: FrameCursor::default(),
            acks: Vec::new(),
            lapin: Waker::noop().clone(),
            is_stalled: false,
        }
    }

    /// Puts an ack next in line. False if it must go through lapin instead.
    pub(in crate::amqp) fn queue_ack(&mut self, channel: u16, tag: u64) -> bool {
        let fits = self.cursor.is_between_frames() && !self.is_stalled;
        if fits {
            frame::write_ack(&mut self.acks, channel, tag);
        }
        fits
    }

    /// Writes the queued acks. `Pending` if the socket is full: lapin is then woken to write
    /// them, and the caller is not.
    pub(in crate::amqp) fn send_acks(&mut self) -> Poll<io::Result<()>> {
        if self.acks.is_empty() && !self.is_stalled {
            return Poll::Ready(Ok(()));
        }
        let lapin = self.lapin.clone();
        self.poll_flush(&mut Context::from_waker(&lapin))
    }

    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_read(cx, buffer)
    }

    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.after_acks(cx, |socket, cx| socket.poll_write(cx, bytes)))?;
        self.cursor.advance(&bytes[..count]);
        Poll::Ready(Ok(count))
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.after_acks(cx, |socket, cx| socket.poll_flush(cx))
    }

    pub(super) fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.after_acks(cx, |socket, cx| socket.poll_close(cx))
    }

    fn after_acks<T>(
        &mut self,
        cx: &mut Context<'_>,
        then: impl FnOnce(Pin<&mut dyn Duplex>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.lapin.clone_from(cx.waker());
        self.is_stalled = true;
        while !self.acks.is_empty() {
            match ready!(self.socket.as_mut().poll_write(cx, &self.acks))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => drop(self.acks.drain(..count)),
            }
        }
        let value = ready!(then(self.socket.as_mut(), cx))?;
        self.is_stalled = false;
        Poll::Ready(Ok(value))
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::{
            Arc,
            atomic::{AtomicBool, Ordering::Relaxed},
        },
        task::Wake,
    };

    use parking_lot::Mutex;
    use proptest::{collection::vec, prelude::*};

    use super::*;

    /// A socket that takes only as many bytes as it has room for.
    #[derive(Clone, Default)]
    struct Narrow(Arc<Mutex<NarrowState>>);

    #[derive(Default)]
    struct NarrowState {
        room: usize,
        written: Vec<u8>,
        waiting: Option<Waker>,
    }

    impl Narrow {
        fn make_room(&self, room: usize) {
            let mut state = self.0.lock();
            state.room += room;
            state.waiting.take().into_iter().for_each(Waker::wake);
        }
    }

    impl AsyncRead for Narrow {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &mut [u8],
        ) -> Poll<io::Result<usize>> {
            Poll::Pending
        }
    }

    impl AsyncWrite for Narrow {
        fn poll_write(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            let mut state = self.0.lock();
            let count = bytes.len().min(state.room);
            if count == 0 {
                state.waiting = Some(cx.waker().clone());
                return Poll::Pending;
            }
            state.room -= count;
            state.written.extend(&bytes[..count]);
            Poll::Ready(Ok(count))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    /// Like lapin, it touches the socket again only after a wake-up.
    struct Lapin(AtomicBool);

    impl Wake for Lapin {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    impl Lapin {
        fn run(self: &Arc<Self>, socket: &mut SharedSocket, unsent: &mut &[u8], at_most: usize) {
            let waker = self.clone().into();
            let cx = &mut Context::from_waker(&waker);
            if self.0.swap(false, Relaxed) && socket.poll_flush(cx).is_ready() && !unsent.is_empty()
            {
                let part = &unsent[..at_most.min(unsent.len())];
                if let Poll::Ready(count) = socket.poll_write(cx, part) {
                    *unsent = &unsent[count.unwrap()..];
                    waker.wake_by_ref();
                }
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn acks_arrive_whole_between_frames_however_the_socket_fills(
            sizes in vec(0u8..20, 0..8),
            steps in vec((0..4, 1usize..30), 0..80),
        ) {
            let frames: Vec<_> = sizes
                .iter()
                .map(|&size| [&[3, 0, 2, 0, 0, 0, size], &*vec![1; size.into()], &[0xCE]].concat())
                .collect();
            let bytes = [b"AMQP\0\0\x09\x01", &*frames.concat()].concat();
            let (narrow, lapin) = (Narrow::default(), Arc::new(Lapin(true.into())));
            let (mut socket, mut unsent) = (SharedSocket::new(narrow.clone()), &*bytes);
            let mut queued = Vec::new();
            for (tag, (step, count)) in (1..).zip(steps) {
                match step {
                    0 => narrow.make_room(count),
                    1 => lapin.run(&mut socket, &mut unsent, count),
                    2 => queued.extend(socket.queue_ack(1, tag).then_some(tag)),
                    _ => prop_assert_eq!(socket.send_acks().is_ready(), socket.acks.is_empty()),
                }
            }
            let _ = socket.send_acks();
            narrow.make_room(10_000);
            while lapin.0.load(Relaxed) {
                lapin.run(&mut socket, &mut unsent, usize::MAX);
            }

            let written = std::mem::take(&mut narrow.0.lock().written);
            let (mut rest, mut acked, mut others) = (&written[8..], Vec::new(), Vec::new());
            while !rest.is_empty() {
                let frame = rest.split_off(..8 + usize::from(rest[6])).unwrap();
                match frame {
                    [1, 0, 1, 0, 0, 0, 13, 0, 60, 0, 80, tag @ .., 0, 0xCE] => {
                        acked.push(u64::from_be_bytes(tag.try_into().unwrap()));
                    }
                    _ => others.push(frame.to_vec()),
                }
            }
            prop_assert_eq!((acked, others), (queued, frames));
        }
    }
}
