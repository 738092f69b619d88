//! The statements by which the processes of a fleet share an outage and take turns to probe it.
//!
//! Their commits are asynchronous. Losing one in a crash costs a few calls at most.

use std::time::Duration;

use federation_core::{QueueName, internal::uuid_of};
use sqlx::query;
use uuid::Uuid;

use super::{
    Holds,
    hold_state::{News, Outage, PROBE_TURN},
};
use crate::{
    error::Error,
    postgres::{Database, Statements},
};

/// The least and the most that one handler's `unavailable_for` delays the fleet's next probe.
/// Its own process holds for as long as it asked.
const ASKED_WAIT: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// A new witness starts the waits between probes afresh. Each failed probe doubles them, up to
/// 10 s. They are jittered, so that the same process is not always the first to ask.
const FAIL: &str = "
    INSERT INTO federation.outages AS o (queue, witnesses, worker, job, cause, failure_seconds, next_probe)
    SELECT $1, $2::int, $3, $4, $5, $6, now() + make_interval(secs => $7)
    FROM set_config('synchronous_commit', 'off', true)
    ON CONFLICT (queue) DO UPDATE
    SET (witnesses, worker, job, began_at, cause, failed_probes, failure_seconds, next_probe) = (
        SELECT o.witnesses + (is_first OR is_second)::int,
               CASE WHEN is_first THEN $3 ELSE o.worker END,
               CASE WHEN is_first THEN $4 ELSE o.job END,
               CASE WHEN is_first THEN now() ELSE o.began_at END,
               $5,
               CASE WHEN is_first OR is_second THEN 0 ELSE least(o.failed_probes + $8::int, 30) END,
               CASE WHEN is_first OR $8 THEN $6 ELSE least(o.failure_seconds, $6) END,
               greatest(excluded.next_probe, CASE
                   WHEN is_first OR is_second THEN now()
                   WHEN $8 THEN now() + make_interval(secs => least(2 ^ (o.failed_probes + 1), 10) - random())
                   ELSE o.next_probe
               END)
        FROM (
            SELECT $2 AND o.witnesses = 0 AS is_first,
                   $2 AND o.witnesses = 1 AND o.worker <> $3 AND coalesce(o.job <> $4, true) AS is_second
        ) AS witness
    )
    RETURNING id";

const RECOVER: &str = "
    DELETE FROM federation.outages USING set_config('synchronous_commit', 'off', true)
    WHERE queue = $1 AND id = $2";

const TAKE_TURN: &str = "
    UPDATE federation.outages SET prober = $3, next_probe = now() + make_interval(secs => $4)
    FROM set_config('synchronous_commit', 'off', true)
    WHERE queue = $1 AND id = $2 AND next_probe <= now()
    RETURNING id";

/// One process's part in the outages of one queue.
pub(super) struct Outages<'a> {
    pub database: &'a Database,
    pub worker: Uuid,
    pub queue: &'a QueueName,
    pub holds: &'a Holds,
}

impl Outages<'_> {
    /// Tells the fleet of a failure or a recovery. If that fails, the news is kept.
    pub(super) async fn send_news(&self) -> Result<(), Error> {
        let Some(news) = self.holds.update(|state, _| state.news.take()) else { return Ok(()) };
        let sent = super::exchange::promptly(self.send(&news)).await;
        if sent.is_err() {
            self.holds.update(|state, now| {
                state.set_attached(false, now);
                state.keep_news(news);
            });
        }
        sent
    }

    async fn send(&self, news: &News) -> Result<(), Error> {
        let queue = self.queue.as_str();
        let (failure, is_probe, is_witness) = match news {
            News::Failure { failure, is_probe, is_witness } => (failure, is_probe, is_witness),
            News::Recovery { outage } => {
                return self.database.execute(query(RECOVER).bind(queue).bind(outage)).await;
            }
        };
        let fail = |text: fn(&str) -> String| {
            query(FAIL)
                .bind(queue)
                .bind(is_witness)
                .bind(self.worker)
                .bind(failure.job.map(uuid_of))
                .bind(text(&failure.cause))
                .bind(failure.took.as_secs_f64())
                .bind(failure.asked.clamp(ASKED_WAIT.0, ASKED_WAIT.1).as_secs_f64())
                .bind(is_probe)
        };
        for (outage,) in self.database.all_with_text(fail).await? {
            self.holds.update(|state, _| state.joined(outage));
        }
        Ok(())
    }

    /// Applies the queue's `outage`, and takes the turn to probe it if that is due.
    pub(super) async fn follow(&self, outage: Option<&Outage>) -> Result<(), Error> {
        let wanted = self.holds.update(|state, now| {
            state.observe(outage, now);
            outage.filter(|outage| state.wants_turn(outage, now))
        });
        let Some(outage) = wanted.filter(|_| self.holds.has_free_slot()) else { return Ok(()) };
        let turn = query(TAKE_TURN).bind(self.queue.as_str()).bind(outage.id).bind(self.worker);
        let taking = self.database.rows(turn.bind(PROBE_TURN.as_secs_f64()));
        if !super::exchange::promptly(taking).await?.is_empty() {
            self.holds.update(|state, now| state.grant_turn(now));
        }
        Ok(())
    }
}
