//! Keeps many publishes in flight, within a count and a number of bytes.

use std::task::{Poll, ready};

use futures_util::{
    FutureExt, Stream, StreamExt,
    stream::{self, FuturesOrdered},
};

/// The most publishes that a bulk publish has awaiting their confirm.
pub const WINDOW: usize = 256;
/// A bulk publish starts no further job while those in flight have this many bytes.
pub const WINDOW_BYTES: usize = 16 * 1024 * 1024;

/// Runs publishes, each given with its size, and yields their results in order.
pub(super) fn run<F: Future>(
    publishes: impl Stream<Item = (usize, F)>,
) -> impl Stream<Item = F::Output> {
    let mut publishes = Box::pin(publishes.fuse());
    let (mut open, mut open_bytes) = (FuturesOrdered::new(), 0);
    stream::poll_fn(move |cx| {
        while open.len() < WINDOW
            && open_bytes < WINDOW_BYTES
            && let Poll::Ready(Some((bytes, publish))) = publishes.poll_next_unpin(cx)
        {
            open_bytes += bytes;
            open.push_back(publish.map(move |result| (bytes, result)));
        }
        match ready!(open.poll_next_unpin(cx)) {
            Some((bytes, result)) => {
                open_bytes -= bytes;
                Poll::Ready(Some(result))
            }
            None if publishes.is_done() => Poll::Ready(None),
            None => Poll::Pending,
        }
    })
}
