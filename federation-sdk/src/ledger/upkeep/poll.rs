//! Asks the ledger what is due. An idle worker makes this one statement a second.
//!
//! It looks at states and remembers no position, because transactions commit out of order.

use std::time::Duration;

use federation_core::QueueName;
use sqlx::query;
use tokio::time::{sleep, timeout};

use super::{Upkeep, listen::lock_name};
use crate::{
    error::Error,
    ledger::{BatchId, BatchQueue, schedules::fire_due},
    postgres::Statements,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// Keeps a stream of notifications from making the poll spin.
const LEAST_GAP: Duration = Duration::from_millis(10);

const POLL: &str = "
    SELECT (SELECT seq FROM federation.jobs WHERE batch = 0 AND queue = mine.queue AND state = 'held' ORDER BY seq LIMIT 1) IS NOT NULL,
           (SELECT date_part('epoch', not_before - clock_timestamp()) FROM federation.jobs
            WHERE queue = mine.queue AND state = 'scheduled' ORDER BY not_before LIMIT 1),
           (SELECT date_part('epoch', min(greatest(next_at, retry_at)) - clock_timestamp()) FROM federation.schedules
            WHERE queue = mine.queue AND NOT paused),
           NOT EXISTS (SELECT FROM federation.upkeep WHERE queue = mine.queue
                       AND ran_at BETWEEN now() - make_interval(secs => $3) AND now() + interval '10 s'),
           pg_try_advisory_xact_lock_shared(hashtextextended(listener_lock, 0))
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS mine (queue, listener_lock, n) ORDER BY n";

/// Whether jobs are held, the seconds until the next one's time and until the next tick,
/// whether the chores are due, and whether nobody listens.
type Due = (bool, Option<f64>, Option<f64>, bool, bool);

impl Upkeep {
    pub(super) async fn poll(&self) {
        loop {
            let wait = self.warn_of(self.poll_once().await).unwrap_or(INTERVAL);
            sleep(LEAST_GAP).await;
            let _ = timeout(wait.saturating_sub(LEAST_GAP), self.hurry.notified()).await;
        }
    }

    /// Returns the time until the next poll.
    async fn poll_once(&self) -> Result<Duration, Error> {
        let queues = self.queues.lock().clone();
        let poll = query(POLL)
            .bind(queues.iter().map(QueueName::as_str).collect::<Vec<_>>())
            .bind(queues.iter().map(lock_name).collect::<Vec<_>>())
            .bind(self.turn.as_secs_f64());
        let mut wait = INTERVAL;
        for (queue, due) in queues.iter().zip(self.database.all::<Due>(poll).await?) {
            let (has_held, next_job, next_tick, are_chores_due, is_unheard) = due;
            if has_held {
                self.to_feed.add(BatchQueue { batch: BatchId::TRACKED, queue: queue.clone() });
            }
            if are_chores_due {
                self.chores_due.add(queue.clone());
            }
            if is_unheard {
                self.unheard.notify_one();
            }
            match next_job.map(Duration::try_from_secs_f64) {
                Some(Ok(left)) => wait = wait.min(left),
                Some(Err(_)) if self.release_scheduled(queue).await? => wait = Duration::ZERO,
                _ => {}
            }
            match next_tick.map(Duration::try_from_secs_f64) {
                Some(Ok(left)) => wait = wait.min(left),
                Some(Err(_)) if fire_due(&self.database, queue).await? => wait = Duration::ZERO,
                _ => {}
            }
        }
        Ok(wait)
    }

    /// Makes held the next jobs whose time has come. Returns whether there were any.
    async fn release_scheduled(&self, queue: &QueueName) -> Result<bool, Error> {
        let release = query(
            "WITH due AS MATERIALIZED (
                 SELECT batch, id FROM federation.jobs
                 WHERE queue = $1 AND state = 'scheduled' AND not_before <= now()
                 ORDER BY not_before LIMIT 1000 FOR UPDATE SKIP LOCKED
             ), released AS (
                 UPDATE federation.jobs j SET state = 'held' FROM due WHERE (j.batch, j.id) = (due.batch, due.id)
             )
             SELECT DISTINCT batch FROM due",
        );
        let batches: Vec<(i64,)> = self.database.all(release.bind(queue.as_str())).await?;
        for (batch,) in &batches {
            self.to_feed.add(BatchQueue { batch: BatchId(*batch), queue: queue.clone() });
        }
        Ok(!batches.is_empty())
    }
}
