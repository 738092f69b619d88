//! Tracked jobs that leave their queue with no claim: a worker without a database took
//! them, or they expired or were purged. They must not fill the window for good.

use std::time::Duration;

use federation_core::QueueName;
use sqlx::query;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::Upkeep;
use crate::{
    error::Error,
    ledger::{
        BatchId, BatchQueue, dead_letters,
        feed::{Refill, feed},
    },
    postgres::Statements,
};

/// The chores go on without the broker's count after this long.
const COUNT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a worker gets to claim a job that has just left the queue.
const CLAIMING_TIME: Duration = Duration::from_millis(500);

/// The sent jobs that are not running, and not in a wait queue as far as the ledger knows.
macro_rules! unleased {
    () => {
        "batch = 0 AND queue = $1 AND state = 'queued' AND lease_until IS NULL
         AND NOT coalesce(not_before > now() - interval '5 s', false)"
    };
}

impl Upkeep {
    pub(super) async fn compare_with_broker(&self, queue: &QueueName) -> Result<(), Error> {
        let sent = query(concat!(
            "SELECT ARRAY(SELECT id FROM federation.jobs WHERE ",
            unleased!(),
            " LIMIT 5000), feed_window::bigint,
             (SELECT seq FROM federation.jobs WHERE batch = 0 AND queue = $1 AND state = 'held' ORDER BY seq LIMIT 1) IS NOT NULL,
             coalesce((SELECT max(finished_at) FROM federation.jobs WHERE queue = $1 AND state = 'unclaimed') > now() - interval '1 hour', false)
             FROM federation.batches WHERE id = 0"
        ));
        let (sent, window, has_held, may_be_dead): (Vec<Uuid>, i64, bool, bool) =
            self.database.one(sent.bind(queue.as_str())).await?;
        // The count comes after the ids, so an empty queue has none of them.
        if !sent.is_empty() && self.ready_jobs(queue.as_str()).await? == Some(0) {
            self.mark_unclaimed(queue, &sent).await?;
        }
        if has_held {
            self.top_up(queue, window).await?;
        }
        let domain = queue.domain();
        if may_be_dead && let Some(length) = self.ready_jobs(&domain.dlq()).await? {
            dead_letters::search_if_due(&self.database, &self.config, &domain, length).await?;
        }
        Ok(())
    }

    /// `None` if the queue is missing or the broker is slow.
    async fn ready_jobs(&self, queue: &str) -> Result<Option<u32>, Error> {
        timeout(COUNT_TIMEOUT, self.publishing.ready_jobs(queue)).await.unwrap_or(Ok(None))
    }

    async fn mark_unclaimed(&self, queue: &QueueName, sent: &[Uuid]) -> Result<(), Error> {
        sleep(CLAIMING_TIME).await;
        let mark = query(concat!(
            "UPDATE federation.jobs SET state = 'unclaimed', finished_at = now()
             WHERE batch = 0 AND id = ANY(ARRAY(SELECT id FROM federation.jobs WHERE id = ANY($2) AND ",
            unleased!(),
            " FOR UPDATE SKIP LOCKED))"
        ));
        self.database.execute(mark.bind(queue.as_str()).bind(sent)).await
    }

    /// The window may be full of jobs that are running, waiting to retry or gone. So a queue
    /// that runs short gets more, whatever the ledger counts.
    async fn top_up(&self, queue: &QueueName, window: i64) -> Result<(), Error> {
        let place = BatchQueue { batch: BatchId::TRACKED, queue: queue.clone() };
        let deadline = Instant::now() + self.turn / 2;
        while Instant::now() < deadline
            && let Some(ready) = self.ready_jobs(queue.as_str()).await?.map(i64::from)
            && ready < window / 4
            && feed(&self.database, &self.publishing, &place, Refill::Extra(window / 4)).await?.sent
                > 0
        {}
        Ok(())
    }
}
