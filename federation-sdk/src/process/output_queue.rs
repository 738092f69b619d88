//! Writing to a stream whose reader may be slow, stuck or gone.
//!
//! A write to a full pipe blocks, and the pipe cannot be made non-blocking
//! because other processes share it. So callers add to a bounded queue, and a
//! thread of the queue's own does the writing.

use std::{
    collections::VecDeque,
    fmt, io,
    os::fd::AsFd,
    sync::{Arc, LazyLock},
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;

pub(crate) static STDOUT: LazyLock<Arc<OutputQueue>> =
    LazyLock::new(|| OutputQueue::new("standard output", io::stdout()));
pub(crate) static STDERR: LazyLock<Arc<OutputQueue>> =
    LazyLock::new(|| OutputQueue::new("standard error", io::stderr()));

/// The most that a queue holds. Text beyond it is dropped.
const MAX_BYTES: usize = 4 << 20;
/// Programs may fill only this much, so that a flood leaves room for the worker's own log.
const MAX_BYTES_FOR_PROGRAMS: usize = 2 << 20;
/// Above this, a program is slowed to the reader's pace.
const BACKLOG_BYTES: usize = 1 << 20;
/// What an entry takes in memory besides its text.
const ENTRY_OVERHEAD: usize = 64;
/// A stream has stalled once a single write has taken this long.
const STALL: Duration = Duration::from_secs(1);
/// At exit a stalled stream gets this long, since what is left is then lost.
const STALL_AT_EXIT: Duration = Duration::from_secs(3);
const LONGEST_EXIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

/// Text on its way to one stream, in order.
pub(crate) struct OutputQueue {
    name: &'static str,
    stream: Box<dyn AsFd + Send + Sync>,
    state: Mutex<State>,
    queued: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Vec<u8>>,
    /// The size of the entries, with the one that is being written.
    bytes: usize,
    /// How many entries were ever queued, and how many of those are written or lost.
    accepted: u64,
    finished: u64,
    /// When the write in progress began.
    writing_since: Option<Instant>,
    /// Lines that were lost and that the log has not reported yet.
    dropped_lines: usize,
    has_thread: bool,
}

impl State {
    fn blocked_for(&self) -> Duration {
        self.writing_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl fmt::Debug for OutputQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutputQueue").field("name", &self.name).finish_non_exhaustive()
    }
}

impl OutputQueue {
    pub(crate) fn new(name: &'static str, stream: impl AsFd + Send + Sync + 'static) -> Arc<Self> {
        let (state, queued, written) = <_>::default();
        Arc::new(Self { name, stream: Box::new(stream), state, queued, written })
    }

    /// Queues `text`, or drops and counts it if the queue is full. It never waits.
    pub(crate) fn push(self: &Arc<Self>, text: &[u8]) {
        self.push_within(MAX_BYTES, text);
    }

    fn push_within(self: &Arc<Self>, max_bytes: usize, text: &[u8]) {
        let mut state = self.state.lock();
        if !state.has_thread {
            let queue = self.clone();
            let thread = thread::Builder::new().name("federation-out".into());
            // If the system refuses a thread, the next push asks again.
            state.has_thread = thread.spawn(move || queue.write_entries()).is_ok();
        }
        if state.bytes >= max_bytes {
            state.dropped_lines += count_lines(text);
            return;
        }
        state.bytes += text.len() + ENTRY_OVERHEAD;
        state.accepted += 1;
        state.entries.push_back(text.to_vec());
        drop(state);
        self.queued.notify_one();
    }

    /// Queues a program's output. Behind a backlog it waits for the reader, unless
    /// the reader has stalled or `may_wait` says no.
    pub(crate) async fn push_paced(self: &Arc<Self>, text: &[u8], may_wait: impl Fn() -> bool) {
        let should_wait = || {
            let state = self.state.lock();
            state.bytes >= BACKLOG_BYTES && state.blocked_for() < STALL && may_wait()
        };
        while should_wait() {
            tokio::time::sleep(POLL).await;
        }
        self.push_within(MAX_BYTES_FOR_PROGRAMS, text);
    }

    /// Waits until what is queued has been written, for at most `limit`.
    /// It returns at once if a write has already been blocked for that long.
    pub(crate) async fn flush(&self, limit: Duration) {
        let (began, target) = (Instant::now(), self.state.lock().accepted);
        let is_worth_waiting = || {
            let state = self.state.lock();
            state.finished < target && state.blocked_for().max(began.elapsed()) < limit
        };
        while is_worth_waiting() {
            tokio::time::sleep(POLL).await;
        }
    }

    /// As [`flush`](Self::flush), but blocks the thread. True if all was written.
    pub(crate) fn flush_blocking(&self, limit: Duration) -> bool {
        self.wait_until_written(Instant::now() + limit, limit)
    }

    /// Gives the queues a few seconds in all to write what they hold.
    pub(crate) fn flush_at_exit<'a>(queues: impl IntoIterator<Item = &'a Arc<Self>>) {
        let deadline = Instant::now() + LONGEST_EXIT;
        for queue in queues {
            // The second round is for the report of dropped lines, which the first may cause.
            let _ = (0..2).all(|_| queue.wait_until_written(deadline, STALL_AT_EXIT));
        }
    }

    /// Whether earlier text is still waiting behind a write in progress.
    pub(crate) fn is_behind(&self) -> bool {
        let state = self.state.lock();
        state.writing_since.is_some() && !state.entries.is_empty()
    }

    fn wait_until_written(&self, deadline: Instant, stall: Duration) -> bool {
        let mut state = self.state.lock();
        let target = state.accepted;
        while state.finished < target {
            let left = deadline.saturating_duration_since(Instant::now());
            let left = left.min(stall.saturating_sub(state.blocked_for()));
            if left.is_zero() {
                return false;
            }
            self.written.wait_for(&mut state, left);
        }
        true
    }

    fn write_entries(&self) -> ! {
        loop {
            let entry = self.next_entry();
            let unwritten = self.write(&entry);
            let mut state = self.state.lock();
            state.bytes -= entry.len() + ENTRY_OVERHEAD;
            if !unwritten.is_empty() {
                state.dropped_lines += count_lines(unwritten);
            } else if state.dropped_lines > 0 && state.bytes < BACKLOG_BYTES / 2 {
                let lines = std::mem::take(&mut state.dropped_lines);
                // Logging pushes to a queue, perhaps to this one.
                drop(state);
                tracing::error!(lines, "dropped lines while {} took no output", self.name);
                state = self.state.lock();
            }
            state.writing_since = None;
            state.finished += 1;
            drop(state);
            self.written.notify_all();
        }
    }

    fn next_entry(&self) -> Vec<u8> {
        let mut state = self.state.lock();
        loop {
            if let Some(entry) = state.entries.pop_front() {
                state.writing_since = Some(Instant::now());
                return entry;
            }
            state.entries.shrink_to(64);
            self.queued.wait(&mut state);
        }
    }

    /// Returns what the stream refused, because it is closed or its disk is full.
    fn write<'a>(&self, mut text: &'a [u8]) -> &'a [u8] {
        let stream = self.stream.as_fd();
        while !text.is_empty() {
            match rustix::io::write(stream, text) {
                Ok(count @ 1..) => text = &text[count..],
                Err(Errno::INTR) => {}
                // Another process has made the stream non-blocking, as Node.js does.
                Err(Errno::AGAIN) => thread::sleep(Duration::from_millis(20)),
                Ok(0) | Err(_) => break,
            }
        }
        text
    }
}

/// Part of a line counts as one, so that no loss goes unreported.
fn count_lines(text: &[u8]) -> usize {
    text.split_inclusive(|byte| *byte == b'\n').count()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_queue_that_nobody_reads_stays_bounded_and_counts_what_it_drops() {
        let (_reader, writer) = io::pipe().expect("a pipe");
        let queue = OutputQueue::new("the pipe", writer);
        let line = format!("{:999}\n", "");
        (0..20_000).for_each(|_| queue.push(line.as_bytes()));
        assert!(!queue.flush_blocking(Duration::from_millis(50)));
        let state = queue.state.lock();
        assert!(state.bytes < MAX_BYTES + 2 * line.len());
        assert_eq!(state.accepted + state.dropped_lines as u64, 20_000);
    }

    #[test]
    fn a_non_blocking_stream_gets_every_line_in_order() {
        let (mut reader, writer) = std::os::unix::net::UnixStream::pair().expect("a socket");
        writer.set_nonblocking(true).expect("a flag");
        let queue = OutputQueue::new("the socket", writer);
        let sent: String = (0..3000).map(|number| format!("{number:299}\n")).collect();
        sent.split_inclusive('\n').for_each(|line| queue.push(line.as_bytes()));
        let mut received = vec![0; sent.len()];
        reader.set_read_timeout(Some(Duration::from_secs(60))).expect("a timeout");
        reader.read_exact(&mut received).expect("every line");
        assert!(received == sent.as_bytes());
    }
}
