//! The upkeep that one process at a time does for a queue, every few seconds. It
//! mends whatever a killed process or a worker of the first release has left undone.

use std::time::Duration;

use federation_core::QueueName;
use sqlx::query;
use tokio::time::Instant;
use uuid::Uuid;

use super::Upkeep;
use crate::{
    error::Error,
    ledger::{
        BatchId, BatchQueue,
        controls::{Rows, enforce_limits, mark_cancelled},
        joins, prune,
    },
    postgres::{Statements, ascii_only},
    process::identity,
};

/// How long one round may spend on deleting or marking rows, so that the
/// application's database stays free most of the time.
const BULK_TIME: Duration = Duration::from_millis(300);
/// The most last steps that one round looks at.
const JOINS: i64 = 500;

/// Returns a row to the one process that gets the turn. A gap of 20 s between turns may
/// have been an outage of Postgres, in which no worker could renew a lease.
const TAKE_TURN: &str = "
    INSERT INTO federation.upkeep AS last (queue)
    SELECT $1 FROM set_config('synchronous_commit', 'off', true)
    ON CONFLICT (queue) DO UPDATE
    SET ran_at = now(), steady_since = CASE WHEN last.ran_at < now() - interval '20 s' THEN now() ELSE last.steady_since END
    WHERE last.ran_at NOT BETWEEN now() - make_interval(secs => $2) AND now() + interval '10 s'
    RETURNING steady_since < now() - interval '30 s'";

/// A lease that lapsed without an outcome is a crash, and the job's next message must say so.
const END_LAPSED_LEASES: &str = "
    WITH lapsed AS MATERIALIZED (
        SELECT batch, id FROM federation.jobs
        WHERE state = 'queued' AND queue = $1 AND lease_until < now()
          AND (cancelled_at IS NOT NULL OR $2 AND lease_until < now() - interval '30 s')
        LIMIT 1000 FOR UPDATE SKIP LOCKED
    ), ended AS (
        UPDATE federation.jobs j
        SET state = CASE WHEN cancelled_at IS NULL THEN 'held' ELSE 'cancelled' END,
            finished_at = CASE WHEN cancelled_at IS NOT NULL THEN now() END,
            run = CASE WHEN cancelled_at IS NOT NULL THEN run END,
            epoch = epoch + 1, crashes = crashes + 1, lease_until = NULL
        FROM lapsed WHERE (j.batch, j.id) = (lapsed.batch, lapsed.id) RETURNING j.batch, j.id, state
    )
    INSERT INTO federation.events (batch, id, what, worker)
    SELECT batch, id, CASE state WHEN 'held' THEN 'resent' ELSE state END, $3 FROM ended";

impl Upkeep {
    pub(super) async fn chores(&self) {
        loop {
            for queue in self.chores_due.take().await {
                let turn = query(TAKE_TURN).bind(queue.as_str()).bind(self.turn.as_secs_f64());
                let Some(Some((is_steady,))) = self.warn_of(self.database.optional(turn).await)
                else {
                    continue;
                };
                // One chore's fault must not stop the others.
                self.warn_of(self.end_lapsed_leases(&queue, is_steady).await);
                self.warn_of(self.release_joins(&queue).await);
                self.warn_of(self.tend_batches(&queue).await);
                self.warn_of(self.prune(&queue).await);
                self.warn_of(self.compare_with_broker(&queue).await);
            }
        }
    }

    async fn end_lapsed_leases(&self, queue: &QueueName, is_steady: bool) -> Result<(), Error> {
        let end = query(END_LAPSED_LEASES).bind(queue.as_str()).bind(is_steady);
        self.database.execute(end.bind(ascii_only(&identity::PROCESS))).await
    }

    /// Starts at a random id, so that many blocked joins cannot hide the others.
    async fn release_joins(&self, queue: &QueueName) -> Result<(), Error> {
        let waiting = query(
            "(SELECT batch, id FROM federation.jobs WHERE queue = $1 AND state = 'waiting' AND id >= $2 ORDER BY id LIMIT $3)
             UNION ALL
             (SELECT batch, id FROM federation.jobs WHERE queue = $1 AND state = 'waiting' AND id < $2 ORDER BY id LIMIT $3)
             LIMIT $3",
        );
        let waiting = waiting.bind(queue.as_str()).bind(Uuid::new_v4()).bind(JOINS);
        let waiting = self.database.all(waiting).await?;
        let waiting: Vec<_> = waiting.into_iter().map(|(batch, id)| (BatchId(batch), id)).collect();
        if !waiting.is_empty() {
            for place in joins::release(&self.database, &waiting, joins::Search::Thorough).await? {
                self.to_feed.add(place);
            }
        }
        Ok(())
    }

    /// Feeds, pauses or cancels the batches that hold jobs for `queue`.
    async fn tend_batches(&self, queue: &QueueName) -> Result<(), Error> {
        let holding = query(
            "SELECT id, cancelled_at IS NOT NULL, max_dead IS NOT NULL FROM federation.batches b
             WHERE (paused IS NULL OR cancelled_at IS NOT NULL) AND (
                 SELECT seq FROM federation.jobs WHERE batch = b.id AND queue = $1 AND state = 'held' ORDER BY seq LIMIT 1
             ) IS NOT NULL",
        );
        let deadline = Instant::now() + BULK_TIME;
        for (id, is_cancelled, has_limit) in self.database.all(holding.bind(queue.as_str())).await?
        {
            let batch = BatchId(id);
            if is_cancelled {
                while Instant::now() < deadline
                    && mark_cancelled(&self.database, batch, Rows::Held).await?
                {}
                continue;
            } else if has_limit {
                enforce_limits(&self.database, batch).await?;
            }
            self.to_feed.add(BatchQueue { batch, queue: queue.clone() });
        }
        Ok(())
    }

    async fn prune(&self, queue: &QueueName) -> Result<(), Error> {
        let deadline = Instant::now() + BULK_TIME;
        while prune::step(&self.database, queue, self.config.retention).await?
            && Instant::now() < deadline
        {}
        Ok(())
    }
}
