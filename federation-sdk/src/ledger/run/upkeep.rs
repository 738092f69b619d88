//! Upkeep, which takes the place of a daemon. Every worker with a database does it for
//! its own queues, and any number may try at once.
//!
//! | Loop | Does |
//! |---|---|
//! | `poll` | finds what is due, in one statement a second |
//! | `chores` | leases, joins, cancels and pruning, in one process at a time |
//! | `rescue` | lost tickets |
//! | `listen` | hurries the poll, in one process for each queue |
//!
//! It looks at states and remembers no position, because transactions commit out of order.

use std::{collections::HashMap, sync::Arc, time::Duration};

use federation_core::QueueName;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use uuid::Uuid;

use super::{
    Feeder, end_joins,
    leases::LEASE,
    rescue::{self, Sightings},
};
use crate::{
    config::Config,
    error::Error,
    ledger::{
        WorkedQueue,
        schedules::fire_due,
        settings::enforce_limits,
        state::{BatchId, Transition},
        steer::prune,
        submit::last_step,
    },
    postgres::{Database, Statements, column, row},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Keeps a stream of notifications from making the poll spin.
const LEAST_GAP: Duration = Duration::from_millis(20);
const CHORES_INTERVAL: Duration = Duration::from_secs(2);
/// How long one chore may spend on deleting or marking rows, so that the
/// application's database stays free most of the time.
const BULK_TIME: Duration = Duration::from_millis(300);
/// The most last steps that one round of chores looks at.
const JOINS: i64 = 500;

pub(super) struct Upkeep {
    config: Config,
    pub database: Database,
    pub feeder: Arc<Feeder>,
    sightings: Arc<Sightings>,
    pub queues: Mutex<Vec<Arc<WorkedQueue>>>,
    pub hurry: Notify,
    chores_due: Notify,
    /// Told when a queue has no listener in any process.
    pub unheard: Notify,
}

row! {
    struct Due {
        has_ready_jobs: bool,
        next_job_in: Option<f64>,
        next_tick_in: Option<f64>,
        are_chores_due: bool,
        is_unheard: bool,
    }
}

row! {
    struct Tended {
        id: BatchId,
        name: String,
        is_cancelled: bool,
        has_changes: bool,
    }
}

row! {
    struct Waiting {
        batch_id: BatchId,
        id: Uuid,
    }
}

impl Upkeep {
    pub(super) fn new(
        config: &Config,
        feeder: Arc<Feeder>,
        sightings: Arc<Sightings>,
        queues: Vec<WorkedQueue>,
    ) -> Self {
        let (config, database) = (config.clone(), feeder.database.clone());
        feeder.slots.lock().extend(queues.iter().map(|queue| (queue.name.clone(), queue.slots)));
        let queues = Mutex::new(queues.into_iter().map(Arc::new).collect());
        let (hurry, chores_due, unheard) = <_>::default();
        Self { config, database, feeder, sightings, queues, hurry, chores_due, unheard }
    }

    /// Runs until it is dropped. The loops are apart so that a slow one delays no other.
    pub(super) async fn run(&self) {
        tokio::join!(self.poll(), self.chores(), self.rescue(), self.listen());
    }

    pub(super) fn names(&self) -> Vec<QueueName> {
        self.queues.lock().iter().map(|queue| queue.name.clone()).collect()
    }

    /// Of enqueues that overlap only one notifies, so the polls after a notification are closer.
    async fn poll(&self) {
        let mut interval = POLL_INTERVAL;
        loop {
            let wait = self.feeder.warn_of(self.poll_once().await).unwrap_or(POLL_INTERVAL);
            let pause = wait.min(interval).saturating_sub(LEAST_GAP);
            interval = match timeout(pause, self.hurry.notified()).await {
                Ok(()) => LEAST_GAP,
                Err(_) => POLL_INTERVAL.min(2 * interval),
            };
            // A notification has woken the feeder, which should not have to share the database.
            sleep(LEAST_GAP).await;
        }
    }

    /// Returns the time until the next poll.
    async fn poll_once(&self) -> Result<Duration, Error> {
        let (database, queues) = (&self.database, self.names());
        let poll = sql!("poll").bind(column(&queues, QueueName::as_str));
        let poll = poll.bind(column(&queues, lock_name)).bind(CHORES_INTERVAL.as_secs_f64());
        let mut wait = POLL_INTERVAL;
        for (queue, due) in queues.iter().zip(database.all::<Due>(poll).await?) {
            let come_due = || Transition::ComeDue.statement().bind(queue.as_str());
            let is_past = |seconds: Option<f64>| seconds.is_some_and(|it| it <= 0.0);
            let has_new_jobs = (is_past(due.next_job_in) && database.value(come_due()).await?)
                | (is_past(due.next_tick_in) && fire_due(database, queue).await?);
            let coming = [due.next_job_in, due.next_tick_in].into_iter().flatten();
            wait = coming.flat_map(Duration::try_from_secs_f64).fold(wait, Duration::min);
            if has_new_jobs {
                wait = Duration::ZERO;
            }
            if has_new_jobs || due.has_ready_jobs {
                self.feeder.wake(queue);
            }
            if due.are_chores_due {
                self.chores_due.notify_one();
            }
            if due.is_unheard {
                self.unheard.notify_one();
            }
        }
        Ok(wait)
    }

    async fn chores(&self) {
        let feeder = &self.feeder;
        loop {
            self.chores_due.notified().await;
            let mut has_had_turn = false;
            for queue in self.names() {
                let turn = sql!("take_chores_turn").bind(queue.as_str());
                let turn = turn.bind(CHORES_INTERVAL.as_secs_f64()).bind(LEASE.as_secs_f64());
                let turn = feeder.warn_of(self.database.values(turn.bind(feeder.hands_off)).await);
                let Some(&[is_steady]) = turn.as_deref() else { continue };
                // One chore's fault must not stop the others.
                if !std::mem::replace(&mut has_had_turn, true) {
                    feeder.warn_of(self.repeat(|| Transition::PassDownCancels.statement()).await);
                    feeder.warn_of(self.tend_batches().await);
                    feeder.warn_of(self.repeat(|| sql!("steps/prune_cache")).await);
                    feeder.warn_of(self.database.execute(sql!("tidy_limits")).await);
                }
                feeder.warn_of(
                    self.database.execute(sql!("find_shortcuts").bind(queue.as_str())).await,
                );
                let needs_copies = self.database.value(sql!("needs_copies").bind(queue.as_str()));
                if feeder.warn_of(needs_copies.await) == Some(true) {
                    feeder.wake_for_dead(&queue);
                }
                feeder.warn_of(self.end_lapsed_runs(&queue, is_steady).await);
                feeder.warn_of(self.end_joins(&queue).await);
                feeder
                    .warn_of(prune(&self.database, &queue, self.config.retention, BULK_TIME).await);
            }
        }
    }

    /// Runs a statement for as long as it says that there is more, and there is time.
    async fn repeat(&self, statement: impl Fn() -> crate::postgres::Query) -> Result<(), Error> {
        let deadline = Instant::now() + BULK_TIME;
        while self.database.value(statement()).await? && Instant::now() < deadline {}
        Ok(())
    }

    /// A worker that is only cut off from Postgres gets the time of one more lease to come back.
    async fn end_lapsed_runs(&self, queue: &QueueName, is_steady: bool) -> Result<(), Error> {
        let end = Transition::EndLapsed.statement().bind(queue.as_str());
        let end = end.bind(is_steady.then_some(LEASE.as_secs_f64())).bind(None::<Uuid>);
        if !self.database.rows(end).await?.is_empty() {
            self.feeder.wake(queue);
        }
        Ok(())
    }

    async fn end_joins(&self, queue: &QueueName) -> Result<(), Error> {
        let waiting = sql!("waiting_last_steps").bind(queue.as_str()).bind(Uuid::new_v4());
        let waiting: Vec<Waiting> = self.database.all(waiting.bind(JOINS)).await?;
        end_joins(&self.feeder, &column(&waiting, |step| (step.batch_id, step.id))).await
    }

    async fn tend_batches(&self) -> Result<(), Error> {
        let database = &self.database;
        for batch in database.all::<Tended>(sql!("batches_to_tend")).await? {
            if batch.has_changes {
                let transaction = database.begin().await?;
                last_step::arrange(&transaction, batch.id, &batch.name, None).await?;
                transaction.commit().await?;
            }
            match batch.is_cancelled {
                true => {
                    self.repeat(|| Transition::CancelBatchRows.statement().bind(batch.id.0)).await?
                }
                false => _ = enforce_limits(database, batch.id).await?,
            }
        }
        Ok(())
    }

    async fn rescue(&self) {
        let (feeder, mut looks) = (&self.feeder, HashMap::new());
        loop {
            let (queues, mut pause) = (self.queues.lock().clone(), self.config.rescue_interval);
            for queue in queues {
                if feeder.hands_off {
                    let end = Transition::EndHandOff.statement().bind(queue.name.as_str());
                    feeder.warn_of(self.database.execute(end).await);
                    continue;
                }
                let last = looks.remove(&queue.name).unwrap_or_default();
                let look = rescue::look(&self.config, feeder, &self.sightings, &queue, last).await;
                let look = feeder.warn_of(look);
                // Every process looks, so together they must not keep a slow database busy.
                pause = look.iter().fold(pause, |pause, look| pause.max(100 * look.took));
                looks.extend(look.map(|look| (queue.name.clone(), look)));
            }
            sleep(pause).await;
        }
    }
}

pub(super) fn lock_name(queue: &QueueName) -> String {
    format!("federation:listen:{queue}")
}
