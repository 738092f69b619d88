//! Retries or cancels all the jobs of a selection.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::{Restart, RestartAnswer, remove_old_copies, restart};
use crate::{
    error::Error,
    fleet::{FleetRecords, NewActivity},
    ledger::{
        read::{JobFilter, ListedState, Selection},
        state::{BatchId, Transition},
    },
    postgres::{Statements, ascii_only, row},
    process::identity,
};

/// So many jobs share a statement, and are locked at once.
const CHUNK: usize = 500;

row! {
    struct Hurried {
        batch_id: i64,
        queue: String,
        jobs: u64,
    }
}

impl Selection {
    /// Cancels those that have not ended, with the jobs under them, and returns how many they were.
    /// Dead jobs count only if the filter asked for them. A replay then no longer runs them.
    pub async fn cancel(&self) -> Result<u64, Error> {
        let mut cancelled = 0;
        for (batches, ids) in self.chunks() {
            let cancel = Transition::CancelListed.statement().bind(batches).bind(ids);
            cancelled += self
                .database
                .value::<u64>(cancel.bind(self.actor()).bind(self.is_of_dead()))
                .await?;
        }
        self.record("cancel jobs", cancelled).await
    }

    /// Ends the waits of those that wait for a retry, and returns how many they were. Their stages
    /// no longer count as failing. If the filter asked for dead jobs, it runs those again.
    pub async fn retry(&self) -> Result<u64, Error> {
        let (mut retried, mut stages) = (0, BTreeMap::<i64, BTreeSet<String>>::new());
        for (batches, ids) in self.chunks() {
            if self.is_of_dead() {
                let dead: Vec<_> = batches
                    .iter()
                    .zip(ids)
                    .map(|(batch, id)| Restart::of(BatchId(*batch), *id))
                    .collect();
                for job in restart(&self.database, &dead, &self.actor()).await? {
                    retried += u64::from(job.answer == RestartAnswer::Restarted);
                    stages.entry(job.batch_id.0).or_default().insert(job.queue);
                }
                continue;
            }
            let retry = Transition::RetryNow.statement().bind(batches).bind(ids).bind(self.actor());
            for Hurried { batch_id, queue, jobs } in self.database.all(retry).await? {
                retried += jobs;
                stages.entry(batch_id).or_default().insert(queue);
            }
        }
        self.record("retry", retried).await?;
        for (batch, queues) in &stages {
            for queue in queues {
                self.database
                    .execute(sql!("streaks/end").bind(batch).bind(queue).bind(false))
                    .await?;
            }
            let name =
                self.database.values::<String>(sql!("lists/batch_name").bind(batch)).await?.pop();
            if let Some(name) = name.filter(|_| self.is_of_dead()) {
                remove_old_copies(&self.config, &name, queues).await?;
            }
        }
        Ok(retried)
    }

    fn chunks(&self) -> impl Iterator<Item = (&[i64], &[Uuid])> {
        self.found.batches.chunks(CHUNK).zip(self.found.ids.chunks(CHUNK))
    }

    fn is_of_dead(&self) -> bool {
        self.filter.state == Some(ListedState::Dead)
    }

    fn actor(&self) -> String {
        ascii_only(identity::actor(&self.config))
    }

    /// The search is left out, since it may be part of a payload.
    async fn record(&self, action: &'static str, jobs: u64) -> Result<u64, Error> {
        let JobFilter { batch, queue, state, search } = &self.filter;
        let parts = [
            Some(format!("{jobs} in all")),
            state.map(|it| it.to_string()),
            queue.as_ref().map(|it| format!("in {it}")),
            search.as_ref().map(|_| "by a search".into()),
        ];
        let detail = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let activity = NewActivity {
            action,
            subject: batch.as_deref().unwrap_or("*"),
            reason: None,
            detail: Some(&detail),
        };
        if jobs > 0 {
            FleetRecords { database: self.database.clone() }
                .record(identity::actor(&self.config), activity)
                .await?;
        }
        Ok(jobs)
    }
}
