//! Reading a program's output: passing it on, and keeping its end.

use std::{sync::Arc, time::Duration};

use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver, time::timeout};

use super::output_queue::OutputQueue;

const CHUNK_BYTES: usize = 8 << 10;
/// How long an unfinished line, such as a progress bar, waits for its end.
const UNFINISHED_LINE_WAIT: Duration = Duration::from_millis(100);

/// One output stream of a program.
pub(super) struct Relay {
    pub pipe: Receiver,
    /// Where the output is passed on to, if anywhere.
    pub destination: Option<Arc<OutputQueue>>,
    /// How many bytes to keep, from the end.
    pub keep: usize,
}

impl Relay {
    /// Reads until the pipe closes, and leaves the output's end in `kept`.
    ///
    /// It passes on whole lines where it can, so that programs that run at once
    /// do not cut into each other's lines or the log's. It waits for a slow
    /// reader only while `may_wait` allows. `log` gets all that is passed on.
    pub(super) async fn run(
        mut self,
        kept: &mut Vec<u8>,
        may_wait: impl Fn() -> bool,
        log: impl Fn(&[u8]),
    ) {
        let mut buffer = vec![0; CHUNK_BYTES];
        // The buffer starts with this many bytes of an unfinished line.
        let mut held = 0;
        loop {
            let read = self.pipe.read(&mut buffer[held..]);
            let count = match held {
                0 => Some(read.await),
                _ => timeout(UNFINISHED_LINE_WAIT, read).await.ok(),
            };
            let count = count.map(|count| count.unwrap_or(0));
            let filled = held + count.unwrap_or(0);
            kept.extend(&buffer[held..filled]);
            // Trimming only at twice the limit keeps the copying linear.
            if kept.len() / 2 > self.keep {
                kept.drain(..kept.len() - self.keep);
            }
            if let Some(destination) = &self.destination {
                let ready = match buffer[..filled].iter().rposition(|byte| *byte == b'\n') {
                    Some(last) => last + 1,
                    None if filled > held && filled < CHUNK_BYTES => 0,
                    None => filled,
                };
                if ready > 0 {
                    log(&buffer[..ready]);
                    destination.push_paced(&buffer[..ready], &may_wait).await;
                }
                buffer.copy_within(ready..filled, 0);
                held = filled - ready;
            }
            if count == Some(0) {
                return;
            }
        }
    }
}
