//! Runs a batch's dead jobs again, after canaries if asked.

use std::{collections::BTreeSet, num::NonZeroU16, time::Duration};

use chrono::{DateTime, Utc};
use federation_core::{JobId, JobState, internal::id_from_uuid};
use serde::Serialize;
use tokio::time::sleep;
use uuid::Uuid;

use super::{Restart, RestartAnswer, remove_old_copies, restart};
use crate::{
    error::Error,
    ledger::{
        Batch, Cause, PauseReason,
        read::{standings, status},
        state::{BatchId, Transition},
    },
    postgres::{Statements, column},
    process::identity,
};

const POLL: Duration = Duration::from_millis(250);
/// The most dead jobs that one statement restarts, so that it ends within its deadline.
const STEP: i64 = 10_000;

/// What finishing a batch did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finished {
    /// Dead jobs that were sent again, canaries included.
    pub replayed: u64,
    /// Jobs that were in their queue, and were sent to it again.
    pub republished: u64,
    /// The causes whose canaries failed. Their other jobs stay dead.
    pub still_failing: Vec<Cause>,
    /// Jobs that stay dead, because a later job has taken their key.
    pub key_taken: Vec<JobId>,
}

struct Finishing<'a> {
    batch: &'a Batch,
    id: BatchId,
    /// A job that dies again after this is left, so that the finish ends.
    died_by: DateTime<Utc>,
    queues: BTreeSet<String>,
    finished: Finished,
}

impl Batch {
    /// Sends its dead jobs again, and does not wait for them.
    pub async fn finish(&self) -> Result<Finished, Error> {
        self.finish_after(None).await
    }

    /// As [`finish`](Self::finish), but first runs `canaries` dead jobs of each
    /// cause to their end. The rest of a cause go only if all of those succeed.
    pub async fn finish_with_canaries(&self, canaries: NonZeroU16) -> Result<Finished, Error> {
        self.expect_running().await?;
        self.finish_after(Some(canaries)).await
    }

    async fn finish_after(&self, canaries: Option<NonZeroU16>) -> Result<Finished, Error> {
        let (database, id) = (&self.database, self.open_settings(&self.database).await?.id);
        let died_by = database.value(sql!("now")).await?;
        let (queues, finished) = <_>::default();
        let mut finishing = Finishing { batch: self, id, died_by, queues, finished };
        finishing.resend_tickets().await?;
        let mut causes = status::causes(database, id).await?;
        if let Some(canaries) = canaries {
            let mut trials = Vec::new();
            for cause in causes.drain(..) {
                trials.push((finishing.restart(&cause, canaries.get().into()).await?, cause));
            }
            self.feeder.feed_batch(id).await?;
            for (jobs, cause) in trials {
                match self.all_succeed(&jobs.unwrap_or_default()).await? {
                    true => causes.push(cause),
                    false => finishing.finished.still_failing.push(cause),
                }
            }
        }
        for cause in &causes {
            while finishing.restart(cause, STEP).await?.is_some() {}
        }
        let detail = format!("{} replayed", finishing.finished.replayed);
        self.record("batch finish", Some(&detail)).await?;
        self.feeder.feed_batch(id).await?;
        remove_old_copies(&self.config, &self.name, &finishing.queues)
            .await
            .map(|()| finishing.finished)
    }

    /// Canaries would wait for ever in a batch that is paused, except at its limit of dead jobs.
    async fn expect_running(&self) -> Result<(), Error> {
        let paused = self.open_settings(&self.database).await?.paused;
        paused.filter(|reason| *reason != PauseReason::MaxDead).map_or(Ok(()), |reason| {
            let name = &self.name;
            Err(Error::conflict(format!(
                "batch {name:?} runs no canaries, since {reason}: resume it first"
            )))
        })
    }

    /// Waits for `jobs` to end, which needs a worker.
    async fn all_succeed(&self, jobs: &[Uuid]) -> Result<bool, Error> {
        let jobs = column(jobs, |id| (self.name.as_str(), id_from_uuid(*id)));
        loop {
            let rows = standings::read(&self.database, &jobs).await?;
            if rows.iter().all(|row| row.state.is_none_or(JobState::has_ended)) {
                return Ok(rows.iter().all(|row| row.state != Some(JobState::Dead)));
            }
            sleep(POLL).await;
            self.expect_running().await?;
        }
    }
}

impl Finishing<'_> {
    /// Workers find lost tickets by themselves. This only spares an operator the wait.
    async fn resend_tickets(&mut self) -> Result<(), Error> {
        let database = &self.batch.database;
        for queue in database.values::<String>(sql!("queued_queues").bind(self.id.0)).await? {
            let resend =
                Transition::Resend.statement().bind(queue).bind(self.died_by).bind(self.died_by);
            let resend = resend.bind(self.id.0).bind(None::<&str>).bind(None::<&str>).bind(0i16);
            self.finished.republished += database.value::<u64>(resend).await?;
        }
        Ok(())
    }

    /// Returns the jobs that it restarted, or `None` if the cause has no more.
    async fn restart(&mut self, cause: &Cause, limit: i64) -> Result<Option<Vec<Uuid>>, Error> {
        let (database, finished) = (&self.batch.database, &mut self.finished);
        let dead = sql!("dead_of_cause").bind(self.id.0).bind(&cause.stored_as).bind(self.died_by);
        let dead = dead
            .bind(limit)
            .bind(column(&finished.key_taken, |id| federation_core::internal::uuid_of(*id)));
        let dead: Vec<Uuid> = database.values(dead).await?;
        let mut restarted = Vec::new();
        for job in restart(
            database,
            &column(&dead, |job| Restart::of(self.id, *job)),
            identity::actor(&self.batch.config),
        )
        .await?
        {
            match job.answer {
                RestartAnswer::Restarted => restarted.push(job.id),
                RestartAnswer::KeyTaken => finished.key_taken.push(id_from_uuid(job.id)),
                RestartAnswer::BatchCancelled => return Ok(None),
                _ => {}
            }
            self.queues.insert(job.queue);
        }
        finished.replayed += restarted.len() as u64;
        Ok((!dead.is_empty()).then_some(restarted))
    }
}
