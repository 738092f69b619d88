//! What each operation does.

use std::{
    collections::HashMap,
    future::ready,
    num::NonZeroU16,
    time::{Duration, Instant},
};

use federation_sdk::{Batch, EnqueueOptions, Jobs};
use federation_tests::Act;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::{
    Operation,
    expected::{Expected, Kind, Violation},
    system::{Row, Run, SLOTS, System, job_of},
};

const PATIENCE: Duration = Duration::from_secs(90);

pub struct Play {
    /// The operations so far, for a failure's message.
    pub log: Vec<String>,
    system: System,
    expected: Expected,
    random: fastrand::Rng,
    jobs: Jobs,
    batch: Batch,
    runs: Vec<Run>,
    rows: Vec<Row>,
    key_holders: HashMap<u8, usize>,
    /// A second crash would make jobs run alone, and leave a slot idle.
    has_killed: bool,
}

impl Play {
    pub async fn start(random: fastrand::Rng) -> Self {
        let system = System::start().await;
        let jobs = Jobs::new(&system.site.config()).unwrap();
        let batch = Batch::new(&system.site.config(), "b").unwrap();
        let batch = batch.with_window(NonZeroU16::new(4).unwrap());
        let (log, expected, runs, rows, key_holders, has_killed) = <_>::default();
        Self { log, system, expected, random, jobs, batch, runs, rows, key_holders, has_killed }
    }

    /// Whatever happened, willing workers and replays end every job.
    pub async fn finish_everything(&mut self) -> Result<(), Violation> {
        let intercepted = |job: &usize| self.expected.jobs[*job].is_intercepted;
        for job in (0..self.expected.jobs.len()).filter(intercepted).collect::<Vec<_>>() {
            let messages = &self.system.spy.messages;
            self.deliver_again(messages.iter().position(|it| job_of(&it.data) == job).unwrap())
                .await;
        }
        for operation in [Operation::Resume, Operation::MakeDue] {
            self.step(operation).await?;
        }
        let mut replays = 0;
        while self.rows.iter().any(|row| !matches!(&*row.state, "done" | "cancelled")) {
            replays += u32::from(self.runs.is_empty());
            if replays > 5 {
                return Err(Violation::NothingMoves(self.rows.clone()));
            }
            self.step(if self.runs.is_empty() { Operation::Replay } else { Operation::Succeed })
                .await?;
        }
        Ok(())
    }

    pub async fn step(&mut self, operation: Operation) -> Result<(), Violation> {
        self.log.push(format!("{operation:?}"));
        let is_batch_open = !self.expected.is_batch_cancelled;
        match operation {
            Operation::Enqueue => self.enqueue().await?,
            Operation::Intercept if !self.has_backlog() => self.intercept().await?,
            Operation::Schedule => {
                let later = EnqueueOptions::new().with_delay(Duration::from_secs(86_400));
                self.jobs.enqueue_with(&self.next_payload(0), later).await.unwrap();
                self.expected.add(Kind::Job, false, None).is_early = true;
            }
            Operation::MakeDue => {
                self.expected.jobs.iter_mut().for_each(|job| job.is_early = false);
                self.system.make_due().await;
            }
            Operation::Submit if is_batch_open => self.submit().await,
            Operation::Kill if !self.has_killed => {
                self.has_killed = true;
                self.system.restart_worker().await;
                self.runs.clear();
            }
            Operation::Duplicate if !self.system.spy.messages.is_empty() => {
                let message = self.random.usize(..self.system.spy.messages.len());
                self.deliver_again(message).await;
            }
            Operation::Replay => _ = self.system.site.fedctl("replay-dlq drill").await,
            Operation::Cancel => {
                let Row { job, id, .. } = *self.random.choice(&self.rows).unwrap();
                self.log.push(format!("of {job}"));
                self.jobs.cancel(id).await.unwrap();
                self.stop(true, |expected, at| expected.descends_from(at, job)).await;
            }
            Operation::Pause if is_batch_open => {
                self.batch.pause().await.unwrap();
                self.expected.is_paused = true;
                self.stop(false, |expected, at| expected.jobs[at].is_in_batch).await;
            }
            Operation::Resume if is_batch_open => {
                self.expected.is_paused = false;
                let paused = self.expected.jobs.iter_mut().filter(|job| !job.is_cancelled);
                paused.for_each(|job| job.allowed_runs = None);
                self.batch.resume().await.unwrap();
            }
            Operation::CancelBatch => {
                self.batch.cancel().await.unwrap();
                (self.expected.is_batch_cancelled, self.expected.is_paused) = (true, false);
                self.stop(true, |expected, at| expected.jobs[at].is_in_batch).await;
            }
            Operation::FollowUp
            | Operation::FanOut
            | Operation::Succeed
            | Operation::Reject
            | Operation::Fail
                if !self.runs.is_empty() =>
            {
                let run = self.runs.swap_remove(self.random.usize(..self.runs.len()));
                self.log.push(format!("in {}", run.job));
                self.direct(run, operation).await;
            }
            _ => {}
        }
        self.settle().await
    }

    /// The payload of the job that will be added after `skipped` others.
    fn next_payload(&self, skipped: usize) -> Act {
        self.system.payload(self.expected.jobs.len() + skipped)
    }

    async fn enqueue(&mut self) -> Result<(), Violation> {
        let key = self.random.u8(..3);
        // One key outlasts its job's success, and the others do not.
        let unique_for = Duration::from_secs(if key == 0 { 3600 } else { 0 });
        let options = EnqueueOptions::new().with_key(key.to_string()).with_unique_for(unique_for);
        let id = self.jobs.enqueue_with(&self.next_payload(0), options).await.unwrap();
        let holder = self.key_holders.get(&key).copied();
        let holder = holder.filter(|job| match &*self.expected.jobs[*job].state {
            "dead" | "cancelled" => false,
            "done" | "unclaimed" => key == 0,
            _ => true,
        });
        let given = self.rows.iter().find(|row| row.id == id).map(|row| row.job);
        // A duplicate can revive a dead job at any moment, which then holds its key again.
        if given != holder && !given.is_some_and(|job| self.expected.jobs[job].was_duplicated) {
            return Err(Violation::KeyGaveTheWrongJob { holder });
        } else if given.is_none() {
            self.key_holders.insert(key, self.expected.jobs.len());
            self.expected.add(Kind::Job, false, None);
        }
        Ok(())
    }

    /// Whether a job waits for a slot, so that its message must not be taken.
    fn has_backlog(&self) -> bool {
        let is_sent = |row: &Row| row.state == "queued" && !row.is_leased;
        self.rows.iter().any(|row| is_sent(row) || self.expected.must_move(row, true))
    }

    async fn intercept(&mut self) -> Result<(), Violation> {
        let at = self.expected.jobs.len();
        let mut consumer = self.system.spy.intercept().await;
        self.enqueue().await?;
        // No job is made if its key is taken.
        if let Some(job) = self.expected.jobs.get_mut(at) {
            job.is_intercepted = true;
            let taken = consumer.by_ref().any(|it| ready(job_of(&it.unwrap().data) == at));
            assert!(timeout(PATIENCE, taken).await.expect("the job was not sent"));
        }
        self.system.spy.stop_intercepting(consumer).await;
        Ok(())
    }

    async fn submit(&mut self) {
        let last_step = self.expected.jobs.iter().rfind(|job| job.kind == Kind::LastOfBatch);
        let needs_last_step = last_step.is_none_or(|job| job.state != "waiting");
        let mut manifest = self.batch.manifest().await.unwrap();
        manifest.then(&self.next_payload(0)).unwrap();
        manifest.add(&self.next_payload(needs_last_step.into())).await.unwrap();
        manifest.submit().await.unwrap();
        if needs_last_step {
            self.expected.add(Kind::LastOfBatch, true, None);
        }
        self.expected.add(Kind::Job, true, None);
    }

    async fn deliver_again(&mut self, message: usize) {
        let message = &self.system.spy.messages[message];
        let job = &mut self.expected.jobs[job_of(&message.data)];
        job.is_intercepted = false;
        // A job that is stopped already meets no race, so it stays under the check.
        job.was_duplicated |= job.allowed_runs.is_none();
        self.system.spy.publish("", &message.data, message.properties.clone()).await;
    }

    /// Notes that the jobs which `is_covered` selects may start no further run.
    async fn stop(&mut self, is_cancel: bool, is_covered: impl Fn(&Expected, usize) -> bool) {
        for row in self.system.rows().await {
            if is_covered(&self.expected, row.job) {
                let job = &mut self.expected.jobs[row.job];
                job.allowed_runs.get_or_insert(row.runs);
                job.is_cancelled |= is_cancel;
            }
        }
    }

    /// Makes a run act. It is kept if it goes on.
    async fn direct(&mut self, mut run: Run, operation: Operation) {
        let (parent, is_in_batch) = (Some(run.job), self.expected.jobs[run.job].is_in_batch);
        match operation {
            Operation::Succeed => {
                self.expected.jobs[run.job].has_succeeded |= run.perform(&Act::Succeed).await;
                return;
            }
            Operation::Reject | Operation::Fail => {
                let fail = if operation == Operation::Fail { Act::Fail } else { Act::Reject };
                run.perform(&fail("no".into())).await;
                return;
            }
            Operation::FollowUp => {
                let act = self.next_payload(0).into();
                if run.perform(&Act::FollowUp { queue: federation_tests::QUEUE.into(), act }).await
                {
                    self.expected.add(Kind::Job, is_in_batch, parent);
                }
            }
            _ if run.has_fanned_out => {}
            _ => {
                run.has_fanned_out = true;
                let (count, despite_failures) = (self.random.usize(..3), self.random.bool());
                let children = (1..=count).map(|skipped| self.next_payload(skipped)).collect();
                let last_step = self.next_payload(0).into();
                if run.perform(&Act::Join { children, last_step, despite_failures }).await
                    && !std::mem::replace(&mut self.expected.jobs[run.job].has_join, true)
                {
                    let step = self.expected.jobs.len();
                    self.expected.add(Kind::LastStep { despite_failures }, is_in_batch, parent);
                    for _ in 0..count {
                        self.expected.add(Kind::Job, is_in_batch, parent).join = Some(step);
                    }
                }
            }
        }
        self.runs.push(run);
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
            self.rows = self.system.rows().await;
            self.expected.observe(&self.rows)?;
            for run in begun {
                self.expected.started(run.job)?;
                self.runs.push(run);
            }
            self.runs.retain_mut(|run| !run.has_ended());
            let is_running = |row: &Row| self.runs.iter().any(|run| run.job == row.job);
            let is_still = |row: &Row| {
                row.is_leased == is_running(row)
                    && !self.expected.must_move(row, self.runs.len() < SLOTS)
            };
            if self.rows.iter().all(is_still) {
                return Ok(());
            } else if began.elapsed() > PATIENCE {
                return Err(Violation::NothingMoves(self.rows.clone()));
            }
            tokio::time::sleep(Duration::from_millis(10) + began.elapsed() / 10).await;
            self.system.hurry().await;
        }
    }
}
