//! What each operation does.

use std::{
    collections::HashMap,
    num::NonZeroU16,
    time::{Duration, Instant},
};

use federation_sdk::{
    Batch, DeadLetters, EnqueueOptions, Jobs, PublishOptions, internal::Republisher,
};
use federation_tests::{Act, Database, Provider, QUEUE};
use lapin::message::Delivery;

use super::{
    Operation,
    promise::{Asked, History, Join, Orders, Violation},
    system::{Row, Run, SLOTS, System},
};

const PATIENCE: Duration = Duration::from_secs(90);
/// More crashes would make a job run alone, and leave a slot idle.
const MAX_CRASHES: u32 = 3;
/// The numbers of the follow-ups that jobs share, and of the batch's last step.
const SHARED: usize = 2;
const LAST_OF_BATCH: usize = SHARED;

pub struct Play {
    /// The operations so far, for a failure's message.
    pub log: Vec<String>,
    system: System,
    history: History,
    backup: Orders,
    random: fastrand::Rng,
    jobs: Jobs,
    provider: Provider,
    batch: Batch,
    runs: Vec<(Run, Asked)>,
    /// What each job's runs have asked for, so that the next may ask for it again.
    earlier: HashMap<usize, Asked>,
    /// The key of each submitted record.
    record_keys: HashMap<usize, String>,
    delayed: Option<Delivery>,
    numbers: usize,
    crashes: u32,
}

impl Play {
    pub async fn start(random: fastrand::Rng) -> Self {
        let system = System::start().await;
        let jobs = Jobs::new(&system.site.config()).unwrap();
        let batch = Batch::new(&system.site.config(), "b")
            .unwrap()
            .with_budget(1000.0)
            .with_window(NonZeroU16::new(4).unwrap());
        let (log, history, backup, runs, earlier, record_keys, delayed, crashes) = <_>::default();
        let numbers = LAST_OF_BATCH;
        Self {
            log,
            system,
            history,
            backup,
            random,
            jobs,
            provider: Provider::start(),
            batch,
            runs,
            earlier,
            record_keys,
            delayed,
            numbers,
            crashes,
        }
    }

    pub fn summary(&self) -> Vec<String> {
        let rows = &self.history.orders.rows;
        let number = |id| rows.iter().find(|it| Some(it.id) == id).map(|it| it.job);
        let line = |row: &Row| {
            let (parent, join, withdrawn) =
                (number(row.envelope.parent_id()), number(row.join), row.is_withdrawn);
            format!(
                "{} {}: parent {parent:?}, join {join:?}, withdrawn {withdrawn}",
                row.job, row.state
            )
        };
        rows.iter().map(line).collect()
    }

    /// Once the faults stop, willing workers and replays end every job.
    pub async fn finish_everything(&mut self) -> Result<(), Violation> {
        self.system.wrong_worker = None;
        for operation in [Operation::Resume, Operation::MakeDue] {
            self.step(operation).await?;
        }
        let mut replays = 0;
        while self
            .history
            .orders
            .rows
            .iter()
            .any(|row| !matches!(&*row.state, "done" | "cancelled"))
        {
            if !self.runs.is_empty() {
                self.step(Operation::Succeed).await?;
                continue;
            } else if replays == 5 {
                return Err(Violation::NothingMoves);
            }
            replays += 1;
            // A restore can bring back a dead row whose copy has left the DLQ.
            let ledger = Republisher::new(&self.system.site.config()).unwrap();
            for row in self.history.orders.rows.iter().filter(|row| row.state == "dead") {
                let answer = ledger
                    .offer(&row.envelope, &QUEUE.parse().unwrap(), Duration::ZERO)
                    .await
                    .unwrap();
                if matches!(answer, federation_sdk::internal::Restarted::Refused(_)) {
                    self.jobs.cancel(row.id).await.unwrap();
                    self.history
                        .orders
                        .cancelled
                        .extend(with_descendants(&self.history.orders.rows, row));
                }
            }
            self.log.push("Republish".into());
            self.settle().await?;
        }
        let began = Instant::now();
        while !self.system.has_no_reservation().await {
            if began.elapsed() > PATIENCE {
                return Err(Violation::ReservationStayed);
            }
            self.system.hurry().await;
        }
        Ok(())
    }

    fn new_job(&mut self) -> usize {
        self.numbers += 1;
        self.numbers
    }

    pub async fn step(&mut self, operation: Operation) -> Result<(), Violation> {
        use Operation::*;
        self.log.push(format!("{operation:?}"));
        let orders = &mut self.history.orders;
        let has_batch = orders.accepted.values().any(|is_in_batch| *is_in_batch);
        let is_open = !orders.is_batch_cancelled;
        match operation {
            Enqueue => self.enqueue().await?,
            Schedule | EnqueueInBatch if is_open => {
                let (job, options) = (self.new_job(), EnqueueOptions::new());
                let is_in_batch = operation == EnqueueInBatch;
                let options = if is_in_batch {
                    options.with_batch("b")
                } else {
                    options.with_delay(Duration::from_secs(86_400))
                };
                self.jobs.enqueue_with(&self.system.payload(job), options).await.unwrap();
                self.history.orders.accepted.insert(job, is_in_batch);
                self.history.orders.barred.extend((!is_in_batch).then_some(job));
            }
            EnqueueInPartition => {
                let (job, options) = (
                    self.new_job(),
                    EnqueueOptions::new().with_partition(self.random.u8(..2).to_string()),
                );
                self.jobs.enqueue_with(&self.system.payload(job), options).await.unwrap();
                self.history.orders.accepted.insert(job, false);
            }
            Call if self.runs.len() == SLOTS => self.contend().await?,
            MakeDue => {
                orders.barred.retain(|job| !orders.accepted.contains_key(job));
                orders.slept.extend(orders.sleeping.drain());
                // A job that is woken with no signal only finds that it must wait again.
                orders.awaiting_signal.clear();
                self.system
                    .execute(
                        "UPDATE federation.waits SET ends_at = now() WHERE ends_at IS NOT NULL;
                         UPDATE federation.jobs SET not_before = now() WHERE state = 'scheduled'",
                    )
                    .await;
            }
            Submit if is_open => self.submit(None).await,
            Update if is_open => {
                let records: Vec<_> = orders
                    .rows
                    .iter()
                    .map(|row| row.job)
                    .filter(|job| self.record_keys.contains_key(job))
                    .collect();
                let replaced = self.random.choice(records);
                self.submit(replaced).await;
            }
            Replay => {
                let pass =
                    DeadLetters::open(&self.system.site.config(), &"drill".parse().unwrap()).await;
                pass.unwrap().replay(|_, _| ()).await.unwrap();
            }
            Cancel if !orders.rows.is_empty() => {
                let row = self.random.choice(&orders.rows).unwrap();
                self.log.push(format!("of {}", row.job));
                self.jobs.cancel(row.id).await.unwrap();
                orders.cancelled.extend(with_descendants(&orders.rows, row));
            }
            Signal if !orders.rows.is_empty() => {
                let waiting =
                    orders.rows.iter().find(|row| row.awaits_signal).filter(|_| self.random.bool());
                let row = waiting.or(self.random.choice(&orders.rows)).unwrap();
                self.log.push(format!("to {}", row.job));
                if self.jobs.signal(row.id, "go", &true).await.is_ok() {
                    orders.signalled.insert(row.life());
                    orders.awaiting_signal.remove(&row.life());
                }
            }
            Step | Sleep | AwaitSignal if !self.runs.is_empty() => {
                self.direct_stored(operation).await?
            }
            Pause | Resume if is_open && has_batch => {
                orders.is_paused = operation == Pause;
                if orders.is_paused { self.batch.pause().await } else { self.batch.resume().await }
                    .unwrap();
            }
            CancelBatch if has_batch => {
                self.batch.cancel().await.unwrap();
                (orders.is_batch_cancelled, orders.is_paused) = (true, false);
            }
            Forget if has_batch => {
                self.batch.abandon().await.unwrap();
                let gone = orders.rows.iter().filter(|row| row.envelope.batch().is_some());
                orders.barred.extend(gone.map(|row| row.job).filter(|job| *job > LAST_OF_BATCH));
                orders.accepted.retain(|_, is_in_batch| !*is_in_batch);
                (orders.is_batch_cancelled, orders.is_paused, orders.has_budget) =
                    (false, false, false);
            }
            FollowUp | SharedFollowUp | FanOut | Succeed | Reject | Fail => {
                self.direct(operation).await
            }
            Kill if self.crashes < MAX_CRASHES => {
                self.crashes += 1;
                self.system.restart_worker().await;
                self.runs.clear();
            }
            LoseTickets => self.system.purge().await,
            DuplicateTicket => {
                self.system.read_messages().await;
                if let Some(message) = self.random.choice(&self.system.messages) {
                    self.system.deliver(message).await;
                }
            }
            DelayTicket => {
                if let Some(message) =
                    std::mem::replace(&mut self.delayed, self.system.take(QUEUE).await)
                {
                    self.system.deliver(&message).await;
                }
            }
            Backup => {
                self.system.backup().await;
                self.backup = orders.clone();
            }
            Restore if self.crashes < MAX_CRASHES => self.restore().await,
            ToggleWrongWorker if self.system.wrong_worker.take().is_none() => {
                let url =
                    if self.random.bool() { Database::shared().await.url() } else { String::new() };
                self.system.wrong_worker = Some(
                    self.system.site.with("FEDERATION_DATABASE_URL", &url).start("drill-worker"),
                );
            }
            _ => {}
        }
        self.settle().await
    }

    async fn restore(&mut self) {
        self.crashes += 1;
        let live: Vec<_> = self
            .history
            .orders
            .rows
            .iter()
            .filter(|row| row.state == "running")
            .map(|row| row.run)
            .collect();
        self.system.restore().await;
        self.history.orders = self.backup.clone();
        // The runs that were under way may act before they have learnt of the restore.
        if let Some(operation) =
            self.random.choice([Operation::Succeed, Operation::FollowUp, Operation::Backup])
        {
            self.direct(operation).await;
        }
        self.system
            .lapse(
                self.backup
                    .rows
                    .iter()
                    .filter(|row| !live.contains(&row.run))
                    .filter_map(|row| row.run)
                    .collect(),
            )
            .await;
    }

    async fn enqueue(&mut self) -> Result<(), Violation> {
        let (job, key) = (self.new_job(), self.random.u8(..3));
        // One key outlasts its job's success, and the others do not.
        let unique_for = Duration::from_secs(if key == 0 { 3600 } else { 0 });
        let options = EnqueueOptions::new().with_key(key.to_string()).with_unique_for(unique_for);
        let id = self.jobs.enqueue_with(&self.system.payload(job), options).await.unwrap();
        let orders = &mut self.history.orders;
        // A dead job takes its key back when it is replayed, so any job that had the key may hold it.
        let holds = |row: &&Row| {
            orders.keys.get(&row.job) == Some(&key)
                && match &*row.state {
                    "dead" | "cancelled" => false,
                    "done" => key == 0,
                    _ => true,
                }
        };
        let holders: Vec<_> = orders.rows.iter().filter(holds).map(|row| row.id).collect();
        if holders != Vec::from_iter(orders.rows.iter().map(|row| row.id).find(|it| *it == id)) {
            return Err(Violation::KeyGaveTheWrongJob(key));
        } else if holders.is_empty() {
            orders.keys.insert(job, key);
            orders.accepted.insert(job, false);
        }
        Ok(())
    }

    async fn submit(&mut self, replaced: Option<usize>) {
        let job = self.new_job();
        let key = replaced.map_or(job.to_string(), |old| self.record_keys[&old].clone());
        let mut manifest = self.batch.updating_manifest().await.unwrap();
        manifest.then(&self.system.payload(LAST_OF_BATCH)).unwrap();
        manifest
            .add_with(&self.system.payload(job), PublishOptions::new().with_key(&key))
            .await
            .unwrap();
        let submitted = manifest.submit().await.unwrap();
        self.record_keys.insert(job, key);
        let orders = &mut self.history.orders;
        orders.has_budget = true;
        orders.accepted.extend((submitted.differing == 0).then_some((job, true)));
        if let Some(old) = replaced.filter(|_| submitted.updated == 1) {
            orders.accepted.remove(&old);
            orders.barred.insert(old);
        }
    }

    /// Makes a run act. It is kept if it goes on.
    async fn direct(&mut self, operation: Operation) {
        if self.runs.is_empty() {
            return;
        }
        let (mut run, mut asked) = self.runs.swap_remove(self.random.usize(..self.runs.len()));
        self.log.push(format!("in {}", run.job));
        let earlier = self.earlier.get(&run.job).cloned().unwrap_or_default();
        // The numbers that come more than once must not make the same children twice.
        let may_add = run.job != LAST_OF_BATCH;
        let is_in_batch = self
            .history
            .orders
            .rows
            .iter()
            .any(|row| row.job == run.job && row.envelope.batch().is_some());
        let act = match operation {
            Operation::Succeed => {
                if run.perform(&Act::Succeed).await {
                    self.history.successes.entry(run.job).or_default().push(asked);
                }
                return;
            }
            Operation::Reject => Act::Reject("no".into()),
            Operation::Fail => Act::Fail("no".into()),
            Operation::FollowUp if may_add => {
                let again = earlier
                    .follow_ups
                    .iter()
                    .find(|job| **job > LAST_OF_BATCH && !asked.follow_ups.contains(job));
                let job = again
                    .copied()
                    .filter(|_| run.job > LAST_OF_BATCH)
                    .unwrap_or_else(|| self.new_job());
                asked.follow_ups.push(job);
                Act::FollowUp { queue: QUEUE.into(), act: self.system.payload(job).into() }
            }
            Operation::SharedFollowUp if may_add && is_in_batch => {
                let job = self.random.usize(..SHARED);
                asked.follow_ups.push(job);
                Act::KeyedFollowUp(format!("shared {job}"), self.system.payload(job).into())
            }
            Operation::FanOut if may_add && asked.join.is_none() => {
                let mut children = earlier
                    .join
                    .filter(|_| run.job > LAST_OF_BATCH)
                    .map(|join| join.children)
                    .unwrap_or_default();
                children.retain(|_| self.random.bool());
                children.extend((0..self.random.usize(..3)).map(|_| self.new_job()));
                self.random.shuffle(&mut children);
                let join = Join {
                    last_step: self.new_job(),
                    children,
                    despite_failures: self.random.bool(),
                };
                let children = join.children.iter().map(|job| self.system.payload(*job)).collect();
                let (last_step, despite_failures) =
                    (self.system.payload(join.last_step).into(), join.despite_failures);
                asked.join = Some(join);
                Act::Join { children, last_step, despite_failures }
            }
            _ => Act::Sleep(0),
        };
        if run.perform(&act).await {
            self.earlier.insert(run.job, asked.clone());
            self.runs.push((run, asked));
        }
    }

    /// Has both runs ask at once for the one permit, or for most of the batch's budget. The first
    /// to get it ends its call, or is killed in it.
    async fn contend(&mut self) -> Result<(), Violation> {
        let rows = &self.history.orders.rows;
        let is_in_batch = |run: &Run| {
            rows.iter().any(|row| {
                row.job == run.job && row.state == "running" && row.envelope.batch().is_some()
            })
        };
        let (mut call, flag) =
            (self.provider.call("contended"), format!("step {}", self.log.len()));
        match self.runs.iter().all(|(run, _)| is_in_batch(run))
            && self.history.orders.has_budget
            && self.random.bool()
        {
            true => call.estimate = Some(600.0),
            false => call.limit = Some("one".into()),
        }
        call.input.clone_from(&flag);
        let (act, calls) =
            (call.doing(Act::AwaitFlag(flag.clone())).into(), self.provider.bill().len());
        for (run, _) in &mut self.runs {
            run.begin(&act).await;
        }
        self.provider.until_called(calls + 1).await;
        // Nothing shows that the other has been refused, so it gets the time to go wrong.
        tokio::time::sleep(Duration::from_millis(100)).await;
        if self.provider.bill().len() > calls + 1 {
            return Err(Violation::TwoCallsAtOnce);
        }
        if self.crashes < MAX_CRASHES && self.random.u8(..3) == 0 {
            self.crashes += 1;
            self.system.restart_worker().await;
            self.runs.clear();
        }
        self.system.site.journal.raise(&flag);
        for (run, _) in &mut self.runs {
            run.goes_on().await;
        }
        Ok(())
    }

    /// Makes a run do something whose answer depends on what earlier runs have stored.
    async fn direct_stored(&mut self, operation: Operation) -> Result<(), Violation> {
        let (mut run, mut asked) = self.runs.swap_remove(self.random.usize(..self.runs.len()));
        self.log.push(format!("in {}", run.job));
        let orders = &mut self.history.orders;
        let life = orders
            .rows
            .iter()
            .find(|row| row.job == run.job && row.state == "running")
            .unwrap()
            .life();
        let (act, ended, waiting) = match operation {
            Operation::AwaitSignal => {
                (Act::wait_for("go"), &orders.signalled, &mut orders.awaiting_signal)
            }
            Operation::Sleep if !asked.has_slept => {
                (Act::Nap(3_600_000), &orders.slept, &mut orders.sleeping)
            }
            _ => {
                let (name, calls) = (self.random.u8(..2), self.provider.bill().len());
                if run.perform(&self.provider.call(name).into()).await {
                    if !orders.steps.insert((life, name)) && self.provider.bill().len() > calls {
                        return Err(Violation::StoredStepWasCalled(life.job));
                    }
                    self.runs.push((run, asked));
                }
                return Ok(());
            }
        };
        asked.has_slept |= operation == Operation::Sleep;
        match (run.perform(&act).await, ended.contains(&life)) {
            (true, true) => self.runs.push((run, asked)),
            (false, false) => _ = waiting.insert(life),
            (true, false) => return Err(Violation::WaitEndedEarly(life.job)),
            (false, true) => return Err(Violation::WaitDidNotEnd(life.job)),
        }
        Ok(())
    }

    /// Waits until every job that can run does, or the slots are full, and checks the ledger meanwhile.
    async fn settle(&mut self) -> Result<(), Violation> {
        let began = Instant::now();
        loop {
            let mut begun = Vec::new();
            while let Some(run) = self.system.next_run().await {
                begun.push(run);
            }
            // The rows are read after the runs, so that they show whatever let those begin.
            let rows = self.system.rows().await;
            let checked = self.history.check(&rows).and_then(|()| {
                begun.iter().try_for_each(|run| self.history.started(&rows, run.job))
            });
            if checked.is_err() || began.elapsed() > PATIENCE {
                self.history.orders.rows = rows;
                return checked.and(Err(Violation::NothingMoves));
            }
            self.runs.extend(begun.into_iter().map(|run| (run, Asked::default())));
            self.runs.retain_mut(|(run, _)| !run.has_ended());
            let mut running: Vec<_> =
                rows.iter().filter(|row| row.state == "running").map(|row| row.job).collect();
            let mut runs: Vec<_> = self.runs.iter().map(|(run, _)| run.job).collect();
            running.sort_unstable();
            runs.sort_unstable();
            if running == runs
                && rows.iter().all(|row| !(row.is_changing || row.is_due && runs.len() < SLOTS))
            {
                let is_done = self
                    .batch
                    .status()
                    .await
                    .is_ok_and(|it| it.done + it.withdrawn == it.total && !it.is_cancelled);
                let checked = if is_done { self.history.check_done_batch(&rows) } else { Ok(()) };
                self.history.orders.rows = rows;
                return checked;
            }
            tokio::time::sleep(Duration::from_millis(15) + began.elapsed() / 10).await;
            self.system.hurry().await;
        }
    }
}

/// The `seq` of `row` and of each job under it.
fn with_descendants(rows: &[Row], row: &Row) -> Vec<i64> {
    let children =
        rows.iter().filter(|it| it.envelope.parent_id() == Some(row.id) && it.seq > row.seq);
    children.flat_map(|child| with_descendants(rows, child)).chain([row.seq]).collect()
}
