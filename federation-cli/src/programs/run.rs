//! One run of a job in a program: its token, its time and its verdict.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use federation_sdk::{
    Context, JobError, JobResult,
    internal::{fresh_id, run_time},
};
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

pub(super) struct Run {
    /// Names this run in requests, so that a late one is never taken for the next job's.
    pub token: String,
    pub ctx: Context,
    pub calls: Calls,
    span: Span,
    began: Instant,
    timeout: Duration,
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
        while let Some(left) = self.deadline.checked_sub(run_time(&self.ctx)) {
            sleep(left.max(SHORTEST_LOOK)).await;
        }
        format!("timed out after {:?}", self.timeout)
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

    /// Waits for the program's verdict, and then for its open requests, so that a job is
    /// never done before its follow-ups are stored.
    pub(super) async fn verdict(&self) -> JobResult {
        let verdict = when_set(&self.verdict).await;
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
