//! The ledger as one run sees it: its checkpoint, its follow-ups and joins, and its outcome.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use federation_core::{
    JobId, Outcome, QueueName,
    internal::{id_from_uuid, uuid_of},
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use uuid::Uuid;

use super::{Lease, Shared, completer::Ending, end_joins, steps::RunSteps};
use crate::{
    config::KeptLogs,
    error::Error,
    handler::{
        CheckpointKey, Checkpoints, Child, Interruption, Joins, Members, NewJoin, Reply, RunReport,
        Steps,
    },
    ledger::{
        Recorded, RunStore,
        read::children,
        state::BatchId,
        submit::{self, Parent, interrupted},
    },
    postgres::{Statements, column},
    publish::{Outgoing, PublishOptions},
    runtime,
};

/// A run that took longer is worth a write of its own.
const QUICK_RUN: Duration = Duration::from_secs(1);

pub(super) struct Run {
    shared: Arc<Shared>,
    job: Uuid,
    steps: Arc<RunSteps>,
    /// `None` for a plain job.
    lease: Option<Arc<Lease>>,
    report: Arc<RunReport>,
    has_crashed: bool,
    trail: Mutex<Trail>,
}

/// What the run has done so far.
#[derive(Default, Clone)]
struct Trail {
    last_steps: Vec<Uuid>,
    /// How many of those were made before the latest checkpoint.
    checkpointed: usize,
    has_resumed: bool,
    has_used_database: bool,
    has_saved_checkpoint: bool,
}

impl Run {
    pub(super) fn plain(shared: Arc<Shared>, job: JobId, queue: &QueueName) -> Self {
        Self::new(shared, uuid_of(job), queue.clone(), None)
    }

    pub(super) fn claimed(shared: Arc<Shared>, lease: Arc<Lease>, has_crashed: bool) -> Self {
        Self { has_crashed, ..Self::new(shared, lease.job, lease.queue.clone(), Some(lease)) }
    }

    fn new(shared: Arc<Shared>, job: Uuid, queue: QueueName, lease: Option<Arc<Lease>>) -> Self {
        let (database, cache, (writes, is_used, is_at_budget)) =
            (shared.database.clone(), shared.cache.clone(), <_>::default());
        let steps = RunSteps {
            database,
            cache,
            job,
            queue,
            lease: lease.clone(),
            writes,
            is_used,
            is_at_budget,
        }
        .into();
        let report = lease.as_ref().map(|lease| lease.report.clone()).unwrap_or_default();
        Self { shared, job, steps, lease, report, has_crashed: false, trail: <_>::default() }
    }

    /// A cost must be as durable as what it bought.
    async fn store_new_cost(&self) -> Result<(), Error> {
        match &self.lease {
            Some(lease) => lease.store_new_cost(&self.shared.database).await,
            None => Ok(()),
        }
    }

    async fn store_log(&self, lease: &Lease, outcome: &Outcome) -> Result<(), Error> {
        let is_kept = match self.shared.config.kept_logs {
            KeptLogs::All => true,
            KeptLogs::Failed => outcome.error().is_some(),
            KeptLogs::None => false,
        };
        let Some(text) = is_kept.then(|| self.report.log.text()).filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        let store = sql!("store_log").bind(lease.batch.0).bind(lease.job).bind(lease.run);
        self.shared.database.execute(store.bind(outcome.name()).bind(text.into_bytes())).await
    }

    fn parent(&self) -> Parent<'_> {
        self.lease.as_deref().map_or(Parent::Plain(self.job), Parent::Claimed)
    }

    async fn complete(
        &self,
        lease: &Arc<Lease>,
        outcome: &Outcome,
        wait: Duration,
    ) -> Result<Recorded, Error> {
        let Shared { database, completer, .. } = &*self.shared;
        let Trail { last_steps: asked, has_resumed, has_saved_checkpoint, .. } =
            self.trail.lock().clone();
        let (is_done, has_cost) = (*outcome == Outcome::Done, !self.report.cost().is_zero());
        // The cost comes first, so that a batch at its budget is paused before this slot is free.
        if has_cost {
            lease.store_cost(database, outcome.error().is_some() && !has_saved_checkpoint).await?;
        }
        self.store_log(lease, outcome).await?;
        let last_steps = match is_done && !lease.is_first_run {
            true => submit::settle_joins(database, self.parent(), &asked, has_resumed).await?,
            false => asked,
        };
        let result = self.report.result().filter(|_| is_done);
        let ending =
            Ending { lease: lease.clone(), outcome: outcome.clone(), wait, result, last_steps };
        // A job that has seen a crash must not be blamed for another after it has ended.
        if is_done && !has_cost && !self.has_crashed && lease.began.elapsed() < QUICK_RUN {
            completer.write_soon(ending);
            return Ok(Recorded::AsGiven);
        }
        completer.write(ending).await
    }
}

/// Clears the checkpoint of a plain job that has succeeded, and lets its last steps run.
async fn end_plain_job(shared: &Shared, job: Uuid, trail: &Trail) -> Result<(), Error> {
    let (database, Trail { last_steps: asked, has_resumed, .. }) = (&shared.database, trail);
    let last_steps =
        submit::settle_joins(database, Parent::Plain(job), asked, *has_resumed).await?;
    database.execute(sql!("end_plain_job").bind(job).bind(&last_steps)).await?;
    let last_steps: Vec<_> = last_steps.into_iter().map(|step| (BatchId::TRACKED, step)).collect();
    end_joins(&shared.feeder, &last_steps).await
}

impl RunStore for Run {
    fn has_row(&self) -> bool {
        self.lease.is_some()
    }

    fn origin(&self) -> Option<String> {
        self.lease.as_ref()?.origin.clone()
    }

    fn report(&self) -> &Arc<RunReport> {
        &self.report
    }

    fn steps(&self) -> Arc<dyn Steps> {
        self.steps.clone()
    }

    fn acked(&self, outcome: &Outcome) {
        if *outcome == Outcome::Done && self.lease.is_none() && self.steps.is_used.load(Relaxed) {
            let (shared, forget) =
                (self.shared.clone(), sql!("steps/forget_plain").bind([self.job]));
            let forgetting =
                async move { shared.feeder.warn_of(shared.database.execute(forget).await) };
            self.shared.forgetting.spawn_on(forgetting, runtime::handle());
        }
    }

    fn add_follow_up<'a>(
        &'a self,
        job: &'a Outgoing,
        options: &'a PublishOptions,
    ) -> Reply<'a, ()> {
        Box::pin(async move {
            let Shared { database, feeder, .. } = &*self.shared;
            // A row for a queue that does not exist would stay pending forever.
            feeder.publishing.expect_queue(&job.queue).await?;
            self.store_new_cost().await?;
            submit::add_follow_up(database, self.parent(), job, options).await?;
            feeder.wake(&job.queue);
            Ok(())
        })
    }

    fn record<'a>(&'a self, outcome: &'a Outcome, wait: Duration) -> Reply<'a, Recorded> {
        Box::pin(async move {
            self.steps.writes.close();
            self.steps.writes.wait().await;
            if let Some(lease) = &self.lease {
                return self.complete(lease, outcome, wait).await;
            }
            let (shared, job, trail) = (self.shared.clone(), self.job, self.trail.lock().clone());
            if *outcome == Outcome::Done && trail.has_used_database {
                end_plain_job(&shared, job, &trail).await?;
            } else if *outcome == Outcome::Done
                && let Ok(permit) = shared.tidying.clone().try_acquire_owned()
            {
                // An earlier run may have left a checkpoint or a join. This run needed no
                // database, so no outage may hold it up.
                runtime::handle().spawn(async move {
                    let _ = end_plain_job(&shared, job, &trail).await;
                    drop(permit);
                });
            }
            Ok(Recorded::AsGiven)
        })
    }
}

impl Joins for Run {
    fn add<'a>(&'a self, join: &'a NewJoin) -> Reply<'a, JobId> {
        Box::pin(async move {
            let Shared { database, feeder, .. } = &*self.shared;
            let mut queues = HashSet::from([&join.last_step.queue]);
            queues.extend(column(&join.children, |child| &child.queue));
            for queue in &queues {
                feeder.publishing.expect_queue(queue).await?;
            }
            self.trail.lock().has_used_database = true;
            let has_resumed = self.trail.lock().has_resumed;
            self.store_new_cost().await?;
            let last_step = submit::add_join(database, self.parent(), join, has_resumed).await?;
            self.trail.lock().last_steps.push(last_step);
            queues.into_iter().for_each(|queue| feeder.wake(queue));
            Ok(id_from_uuid(last_step))
        })
    }

    fn members(&self, members: Members) -> Reply<'_, Vec<JobId>> {
        Box::pin(async move {
            let Some(lease) = &self.lease else { return Ok(Vec::new()) };
            children::ids(&self.shared.database, lease.batch, lease.job, members).await
        })
    }

    fn read<'a>(&'a self, ids: &'a [JobId]) -> Reply<'a, Vec<Child>> {
        children::read(&self.shared.database, self.parent().batch(), ids).boxed()
    }
}

impl Checkpoints for Run {
    fn load(&self, key: CheckpointKey) -> Reply<'_, Option<String>> {
        Box::pin(async move {
            let load = sql!("load_checkpoint").bind(self.lease.as_ref().map(|it| it.batch.0));
            let load = load.bind(self.job).bind(key.payload_digest);
            let saved = self.shared.database.values(load).await?.pop();
            let mut trail = self.trail.lock();
            trail.has_used_database = true;
            trail.has_resumed |= saved.is_some();
            Ok(saved)
        })
    }

    fn save<'a>(&'a self, key: CheckpointKey, json: &'a str) -> Reply<'a, ()> {
        Box::pin(async move {
            let (database, trail) = (&self.shared.database, self.trail.lock().clone());
            self.trail.lock().has_used_database = true;
            self.trail.lock().has_saved_checkpoint = true;
            self.store_new_cost().await?;
            if let made @ [_, ..] = &trail.last_steps[trail.checkpointed..] {
                let note = sql!("note_checkpointed_joins").bind(self.parent().batch().0);
                database.execute(note.bind(made)).await?;
                self.trail.lock().checkpointed = trail.last_steps.len();
            }
            let witness = self.lease.as_ref().and_then(|lease| *lease.witness.lock());
            let save = |text: fn(&str) -> String| match &self.lease {
                None => sql!("save_plain_checkpoint")
                    .bind(self.job)
                    .bind(key.payload_digest)
                    .bind(text(json)),
                Some(lease) => sql!("save_checkpoint")
                    .bind(lease.batch.0)
                    .bind(self.job)
                    .bind(key.payload_digest)
                    .bind(text(json))
                    .bind(lease.run)
                    .bind(lease.epoch)
                    .bind(witness.map(|it| it.id))
                    .bind(witness.map(|it| it.payload_epoch)),
            };
            match database.all_with_text::<()>(save).await?.is_empty() && self.has_row() {
                true => Err(interrupted(self.parent(), Interruption::LeaseLost)),
                false => Ok(()),
            }
        })
    }
}
