//! The arguments of `federation.enqueue`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::DateTime;
use federation_core::{Job, Priority};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    error::Error,
    ledger::submit::milliseconds,
    publish::{Outgoing, PublishError, PublishOptions},
};

const MAX_KEY_BYTES: usize = 1024;

/// How one tracked job is enqueued.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct EnqueueOptions {
    queue: Option<String>,
    key: Option<String>,
    unique_for: Option<Duration>,
    start: Option<Start>,
    priority: Priority,
    batch: Option<String>,
    partition: Option<String>,
}

#[derive(Debug, Clone, Copy)]
enum Start {
    At(SystemTime),
    After(Duration),
}

/// What the statement in `Jobs::ENQUEUE_SQL` reads.
#[derive(Serialize)]
struct Arguments<'a> {
    queue: &'a str,
    payload: &'a RawValue,
    key: Option<&'a str>,
    run_at: Option<String>,
    delay: Option<String>,
    priority: Priority,
    batch: Option<&'a str>,
    partition: Option<&'a str>,
    unique_for: Option<String>,
}

impl EnqueueOptions {
    /// The defaults: no key, at once, normal priority, and the job type's own queue.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes at most one job in the queue under `key`, of 1 to 1024 bytes. The key holds
    /// until 24 hours after that job is done, and is free once it is dead or cancelled.
    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// How long the key holds after the job is done. It may be zero.
    pub fn with_unique_for(self, time: Duration) -> Self {
        Self { unique_for: Some(time), ..self }
    }

    /// Keeps the job in Postgres until `time`, by Postgres's clock.
    pub fn with_run_at(self, time: SystemTime) -> Self {
        Self { start: Some(Start::At(time)), ..self }
    }

    /// As [`with_run_at`](Self::with_run_at), for `delay` after the enqueue.
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { start: Some(Start::After(delay)), ..self }
    }

    /// As [`PublishOptions::with_priority`]. An urgent job also leaves the ledger first.
    pub fn with_priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Adds the job to this batch, which is made if it is new.
    pub fn with_batch(self, name: impl Into<String>) -> Self {
        Self { batch: Some(name.into()), ..self }
    }

    /// Says whose job it is, such as a tenant's, in 1 to 200 bytes. A queue serves its partitions in
    /// turn. The job's follow-ups have the same one.
    pub fn with_partition(self, name: impl Into<String>) -> Self {
        Self { partition: Some(name.into()), ..self }
    }

    /// Sends the job to `queue` instead of [`Job::QUEUE`].
    pub fn with_queue(self, queue: impl Into<String>) -> Self {
        Self { queue: Some(queue.into()), ..self }
    }

    /// The queue in which the job takes a key, if it has one.
    pub(super) fn keyed_queue<J: Job>(&self) -> Option<&str> {
        self.key.as_ref().map(|_| self.queue.as_deref().unwrap_or(J::QUEUE))
    }

    pub(in crate::ledger) fn encode<J: Job>(&self, job: &J) -> Result<String, Error> {
        let invalid =
            |error| Error::invalid(format!("the payload cannot be written as JSON: {error}"));
        let (queue, payload) = (self.queue.as_deref().unwrap_or(J::QUEUE), to_raw_value(job));
        let payload = payload.map_err(invalid)?;
        // Postgres checks these too, but its error would end the caller's transaction.
        Outgoing::with_id(
            federation_core::internal::fresh_id(),
            <_>::default(),
            queue,
            &payload,
            &PublishOptions::new(),
        )
        .map_err(PublishError::into_error)?;
        if self.key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            return Err(Error::invalid(format!("a key is 1 to {MAX_KEY_BYTES} bytes")));
        } else if self.partition.as_ref().is_some_and(|name| !(1..=200).contains(&name.len())) {
            return Err(Error::invalid("a partition is 1 to 200 bytes"));
        }
        let (run_at, delay) = match self.start {
            Some(Start::At(time)) => {
                let since_epoch = milliseconds(time.duration_since(UNIX_EPOCH).unwrap_or_default());
                (DateTime::from_timestamp_millis(since_epoch).map(|at| at.to_rfc3339()), None)
            }
            Some(Start::After(delay)) => (None, Some(interval(delay))),
            None => (None, None),
        };
        let arguments = Arguments {
            queue,
            payload: &payload,
            key: self.key.as_deref(),
            run_at,
            delay,
            priority: self.priority,
            batch: self.batch.as_deref(),
            partition: self.partition.as_deref(),
            unique_for: self.unique_for.map(interval),
        };
        let json = serde_json::to_string(&arguments).map_err(invalid)?;
        match has_nul(&json) {
            true => Err(Error::invalid(
                "a tracked job cannot have a NUL character, which Postgres cannot store",
            )),
            false => Ok(json),
        }
    }
}

/// Whether JSON text has the escape for NUL. An escaped backslash starts no escape.
fn has_nul(json: &str) -> bool {
    json.split(r"\\").any(|part| part.contains(r"\u0000"))
}

/// An interval as text. Before version 15, Postgres takes no field that overflows 32 bits,
/// so whole hours stand apart.
fn interval(time: Duration) -> String {
    let ms = milliseconds(time);
    format!("{} hours {} milliseconds", ms / 3_600_000, ms % 3_600_000)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn only_a_real_nul_is_found(text in r"(\\|\x00|u0000|a){0,6}") {
            let json = serde_json::to_string(&text).unwrap();
            prop_assert_eq!(super::has_nul(&json), text.contains('\0'));
        }
    }
}
