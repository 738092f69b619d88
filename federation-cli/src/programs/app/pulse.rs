//! Listens to a thread of the app that reports whether its event loop runs, and which job blocks it.

use std::{
    future::pending,
    time::{Duration, Instant},
};

use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::{link::Link, message::JobNumber};

/// The app sends four pulses a second. Silence means that native code keeps even that thread from running.
const SILENCE: Duration = Duration::from_millis(750);

#[derive(Deserialize)]
struct Pulse {
    is_blocked: bool,
    /// The job whose code the loop is in, and where, as far as the app can tell.
    job: Option<JobNumber>,
    stack: Option<String>,
}

/// Stops the clocks of the jobs that another blocks. Resolves with a cause once the process must be killed.
pub(super) async fn watch(pulses: UnixStream, link: &Link) -> String {
    let (mut lines, mut blocked_for, mut blocker) =
        (BufReader::new(pulses).lines(), Duration::ZERO, None);
    loop {
        let began = Instant::now();
        let pulse = match timeout(SILENCE, lines.next_line()).await {
            Ok(Ok(Some(line))) => match serde_json::from_str(&line) {
                Ok(pulse) => pulse,
                Err(error) => return format!("the app sent an invalid pulse: {error}"),
            },
            Ok(_) => return pending().await,
            Err(_) => Pulse { is_blocked: true, job: blocker, stack: None },
        };
        if !pulse.is_blocked {
            (blocked_for, blocker) = (Duration::ZERO, None);
            continue;
        }
        // A block is noticed only when it has lasted a while. A longer gap means that this process was frozen.
        let length = if blocked_for.is_zero() { SILENCE } else { began.elapsed().min(SILENCE) };
        (blocked_for, blocker) = (blocked_for + length, pulse.job);
        let runs = link.runs();
        for (number, run) in &runs {
            match blocker == Some(*number) {
                true => run.blame(pulse.stack.as_deref()),
                false => run.excuse(length),
            }
        }
        if runs.iter().any(|(number, _)| blocker == Some(*number)) {
            continue;
        } else if link.retired.is_cancelled() {
            return "a job that will not stop blocks its event loop".into();
        } else if blocked_for
            > runs.iter().map(|(_, run)| run.timeout).max().unwrap_or(Duration::MAX)
        {
            return format!(
                "its event loop has not run for {blocked_for:.0?}, which is over its jobs' timeouts"
            );
        }
    }
}
