//! One run of a job in a program: its token, its time and its verdict.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use federation_sdk::{
    Context, JobError, JobResult,
    internal::{force_verdict, fresh_id, run_time},
};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::{sync::watch, time::sleep};
use tracing::{Instrument, Span};

use super::{
    calls::Calls,
    protocol::{FEATURES, JobFacts},
};

/// A run's clock may stand still just before its end, so it is not read more often than this.
const SHORTEST_LOOK: Duration = Duration::from_millis(10);

/// Why a program must give up its job.
pub(super) enum Interruption {
    TimedOut { cause: String },
    Cancelled,
}

/// A run's part in the blocks of an app's event loop.
#[derive(Default)]
struct Blocks {
    /// For how long others have kept it from running.
    suffered: Duration,
    has_caused_one: bool,
}

pub(super) struct Run {
    /// Names this run in requests, so that a late one is never taken for the next job's.
    pub token: String,
    pub ctx: Context,
    pub calls: Calls,
    span: Span,
    began: Instant,
    pub timeout: Duration,
    blocks: Mutex<Blocks>,
    /// The run time at which the program's time is up. The handler may first have waited for the program.
    deadline: Duration,
    /// How many of the program's requests are waiting for the broker or the database.
    open_requests: watch::Sender<usize>,
    verdict: watch::Sender<Option<JobResult>>,
}

impl Run {
    pub(super) fn begin(ctx: &Context, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            token: fresh_id().to_string(),
            ctx: ctx.clone(),
            calls: <_>::default(),
            span: Span::current(),
            began: Instant::now(),
            timeout,
            blocks: <_>::default(),
            deadline: run_time(ctx).saturating_add(timeout),
            open_requests: <_>::default(),
            verdict: <_>::default(),
        })
    }

    pub(super) fn facts(&self) -> Result<JobFacts, JobError> {
        Ok(JobFacts {
            run: self.token.clone(),
            attempt: self.ctx.attempt(),
            is_last_attempt: self.ctx.is_last_attempt(),
            keeps_checkpoints: self.ctx.keeps_checkpoints(),
            features: FEATURES,
            envelope: RawValue::from_string(self.ctx.envelope().as_json().into())?,
        })
    }

    /// Makes a call for the program, in the job's span.
    pub(super) async fn call<T>(&self, call: impl Future<Output = T>) -> T {
        self.open_requests.send_modify(|count| *count += 1);
        let result = call.instrument(self.span.clone()).await;
        self.open_requests.send_modify(|count| *count -= 1);
        result
    }

    pub(super) async fn interrupted(&self) -> Interruption {
        tokio::select! {
            cause = self.timed_out() => Interruption::TimedOut { cause },
            () = self.ctx.cancelled() => Interruption::Cancelled,
        }
    }

    /// Resolves with the cause once the program has used up its time.
    async fn timed_out(&self) -> String {
        let used = || run_time(&self.ctx).saturating_sub(self.blocks.lock().suffered);
        while let Some(left) = self.deadline.checked_sub(used()) {
            sleep(left.max(SHORTEST_LOOK)).await;
        }
        format!("timed out after {:?}", self.timeout)
    }

    /// Takes time that another job has blocked off this run's clock.
    pub(super) fn excuse(&self, time: Duration) {
        self.blocks.lock().suffered += time;
    }

    /// Names this run in the log, once, as the one that blocks the others.
    pub(super) fn blame(&self, stack: Option<&str>) {
        if !std::mem::replace(&mut self.blocks.lock().has_caused_one, true) {
            tracing::warn!(parent: &self.span, stack, "this job blocks the event loop, so no other job of its process can run");
        }
    }

    pub(super) fn was_only_blocked_by_others(&self) -> bool {
        matches!(*self.blocks.lock(), Blocks { suffered, has_caused_one: false } if !suffered.is_zero())
    }

    /// Parks the job, whatever its verdict, for a wrong request whose answer nobody reads.
    pub(super) fn refuse(&self, fault: &str) {
        force_verdict(&self.ctx, JobError::dead_letter(fault.to_owned()));
    }

    /// A slow reader of the worker's output must not use up the run's time.
    pub(super) fn may_be_slowed(&self) -> bool {
        self.began.elapsed() < self.timeout / 2
    }

    pub(super) fn finish(&self, verdict: JobResult) {
        self.verdict.send_replace(Some(verdict));
    }

    pub(super) fn given_verdict(&self) -> Option<JobResult> {
        self.verdict.borrow().clone()
    }

    pub(super) async fn finished(&self) -> JobResult {
        when_set(&self.verdict).await
    }

    /// Waits for the program's verdict, and then for its open requests, so that a job is
    /// never done before its follow-ups are stored.
    pub(super) async fn verdict(&self) -> JobResult {
        let verdict = self.finished().await;
        _ = self.open_requests.subscribe().wait_for(|count| *count == 0).await;
        verdict
    }
}

/// Waits until the channel holds a value.
pub(super) async fn when_set<T: Clone>(channel: &watch::Sender<Option<T>>) -> T {
    let value = channel.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
    match value {
        Some(value) => value,
        None => pending().await,
    }
}
