//! What each operation does, and what must hold after it.
#![allow(clippy::result_large_err, reason = "a violation ends the test, so its size costs nothing")]

use std::collections::{HashMap, HashSet};

use federation_tests::QUEUE;
use serde_json::{Value, json};

use super::{
    Operation,
    system::{self, Payload, Row, Run, System},
};

const BATCHES: [&str; 2] = ["a", "b"];
const MAX_CRASHES: u32 = 5;
/// A probe can overtake a message that is still inside the broker, so one is not proof of a loss.
const EXTRA_PROBES: u32 = 20;

#[derive(Debug)]
#[allow(dead_code, reason = "the fields are read by whoever reads the failure")]
pub enum Violation {
    ForgottenBatchClaimedARow { ran: Payload, row: Row },
    RowHoldsAnotherPayloadThanRan { ran: Payload, row: Row },
    RanWithoutALease(Payload),
    EarlierPayloadCameBack(Row),
    DoneWithoutASuccess(Row),
    DoneWasNotFinal(Payload),
    PendingJobIsNowhere(Row),
    CrashesWereNotCounted(Payload),
    SubmitMiscounted { said: Value, expected: Value },
    NotDoneAtTheEnd(Row),
}

pub struct Model {
    /// The operations so far, for a failure's message.
    pub log: Vec<String>,
    system: System,
    random: fastrand::Rng,
    /// The run that the worker is in.
    running: Option<(Payload, Run)>,
    generations: HashMap<&'static str, u32>,
    versions: u32,
    edits: HashSet<Payload>,
    /// The submitted payloads that an edit has replaced in the ledger.
    replaced: HashSet<Payload>,
    succeeded: HashSet<Payload>,
    /// The ledger after the last step.
    rows: Vec<Row>,
    poisoned: HashSet<Payload>,
    crashes: HashMap<Payload, u32>,
    /// How often an operator or a duplicate has given a payload a new count of crashes.
    fresh_counts: HashMap<Payload, u32>,
    /// The batches that a purge may have taken jobs from, until they are finished.
    purged: HashSet<&'static str>,
    /// The spy's messages before this index were there before the last purge.
    first_unpurged: usize,
}

impl Model {
    pub async fn start(random: fastrand::Rng) -> Self {
        let (log, generations, edits, replaced, succeeded, rows) = <_>::default();
        let (poisoned, crashes, fresh_counts, purged) = <_>::default();
        let system = System::start().await;
        Self {
            log,
            system,
            random,
            running: None,
            generations,
            versions: 0,
            edits,
            replaced,
            succeeded,
            rows,
            poisoned,
            crashes,
            fresh_counts,
            purged,
            first_unpurged: 0,
        }
    }

    pub async fn step(&mut self, operation: Operation) -> Result<(), Violation> {
        let batch = BATCHES[self.random.usize(..BATCHES.len())];
        self.apply(operation, batch).await
    }

    /// Whatever happened, one `finish` of each batch and willing workers complete it.
    pub async fn finish_everything(&mut self) -> Result<(), Violation> {
        self.apply(Operation::Drain, BATCHES[0]).await?;
        self.poisoned.clear();
        for batch in BATCHES {
            self.apply(Operation::Finish, batch).await?;
        }
        self.apply(Operation::Drain, BATCHES[0]).await?;
        self.rows
            .iter()
            .find(|row| row.state != "done")
            .map_or(Ok(()), |row| Err(Violation::NotDoneAtTheEnd(row.clone())))
    }

    async fn apply(&mut self, operation: Operation, batch: &'static str) -> Result<(), Violation> {
        let takes_batch =
            matches!(operation, Operation::Submit | Operation::Forget | Operation::Finish);
        self.log.push(if takes_batch {
            format!("{operation:?} {batch}")
        } else {
            format!("{operation:?}")
        });
        let exists = self.rows.iter().any(|row| row.batch == batch);
        match operation {
            Operation::Submit => self.submit(batch).await?,
            Operation::Forget if exists => {
                self.system.site.fedctl(&format!("batch forget {batch} --yes")).await.exits(0);
                *self.generations.entry(batch).or_default() += 1;
                self.rows.retain(|row| row.batch != batch);
            }
            Operation::Finish if exists => self.finish(batch).await?,
            Operation::Forget | Operation::Finish => {}
            Operation::Purge => {
                self.system.spy.purge().await;
                self.purged.extend(BATCHES);
                self.first_unpurged = self.system.spy.messages.len();
            }
            Operation::Duplicate => {
                if let Some(message) = self.random.choice(&self.system.spy.messages) {
                    *self.fresh_counts.entry(system::read(message).0).or_default() += 1;
                    self.system.spy.publish("", &message.data, message.properties.clone()).await;
                }
            }
            Operation::Edit => self.edit().await,
            Operation::Replay => {
                self.count_afresh(self.dead_letters().await.iter().map(payload_of));
                self.system.site.fedctl("replay-dlq drill").await;
            }
            Operation::Succeed => self.exit(0).await,
            Operation::Reject => self.exit(65).await,
            Operation::Fail => self.exit(1).await,
            Operation::Kill => self.kill().await?,
            Operation::Poison => {
                self.poisoned.extend(self.running.as_ref().map(|run| run.0.clone()))
            }
            Operation::Drain => {
                while self.running.is_some() {
                    self.exit(0).await;
                    self.settle().await?;
                }
            }
        }
        self.settle().await
    }

    async fn submit(&mut self, batch: &'static str) -> Result<(), Violation> {
        self.versions += 1;
        let (generation, version) = (*self.generations.entry(batch).or_default(), self.versions);
        let count = self.random.u32(1..=4);
        let jobs: Vec<_> = (0..count)
            .map(|key| Payload { batch: batch.into(), generation, key, version })
            .collect();
        self.system.site.write("jobs.json", json!(jobs).to_string());
        let submit = format!("batch submit {batch} {QUEUE} jobs.json --key key --window 2 --json");
        let said = self.system.site.fedctl(&submit).await.exits(0).json();
        let known =
            self.rows.iter().filter(|row| row.batch == batch && row.payload.key < count).count();
        let (said, expected) =
            (json!([said["added"], said["known"]]), json!([count as usize - known, known]));
        if said == expected { Ok(()) } else { Err(Violation::SubmitMiscounted { said, expected }) }
    }

    async fn finish(&mut self, batch: &'static str) -> Result<(), Violation> {
        let dead: Vec<_> = self
            .rows
            .iter()
            .filter(|row| row.batch == batch && row.state == "dead")
            .cloned()
            .collect();
        self.count_afresh(dead.into_iter().map(|row| row.payload));
        self.system.finish(batch).await;
        self.purged.remove(batch);
        if self.running.is_none() {
            // An idle worker takes the jobs at once, and `settle` checks that none is left.
            return Ok(());
        }
        self.system.spy.observe().await;
        let sent: Vec<_> =
            self.system.spy.messages[self.first_unpurged..].iter().map(system::read).collect();
        let is_nowhere = |row: &Row| {
            row.batch == batch
                && row.state == "queued"
                && !row.is_leased
                && !sent.contains(&(row.payload.clone(), Some(row.epoch)))
        };
        self.system
            .rows()
            .await
            .into_iter()
            .find(is_nowhere)
            .map_or(Ok(()), |row| Err(Violation::PendingJobIsNowhere(row)))
    }

    async fn dead_letters(&self) -> Vec<Value> {
        self.system.site.fedctl("dlq export drill").await.exits(0).lines()
    }

    async fn edit(&mut self) {
        let dead = self.dead_letters().await;
        let Some(mut envelope) = self.random.choice(dead) else { return };
        self.versions += 1;
        envelope["payload"]["version"] = self.versions.into();
        self.edits.insert(payload_of(&envelope));
        self.system.site.write("edited.jsonl", envelope.to_string());
        self.system.site.fedctl("publish --envelopes edited.jsonl").await.exits(0);
    }

    fn count_afresh(&mut self, payloads: impl Iterator<Item = Payload>) {
        payloads.for_each(|payload| *self.fresh_counts.entry(payload).or_default() += 1);
    }

    async fn exit(&mut self, status: u8) {
        if let Some((payload, run)) = self.running.take() {
            self.succeeded.extend((status == 0).then_some(payload));
            run.exit(status).await;
        }
    }

    async fn kill(&mut self) -> Result<(), Violation> {
        let Some((payload, _run)) = self.running.take() else { return Ok(()) };
        let crashes = self.crashes.entry(payload.clone()).or_default();
        *crashes += 1;
        if *crashes > MAX_CRASHES * (1 + self.fresh_counts.get(&payload).unwrap_or(&0)) {
            return Err(Violation::CrashesWereNotCounted(payload));
        }
        let next = self.system.kill_worker(self.random.u8(..4) > 0).await;
        self.started(next).await
    }

    /// Lets the worker go on until it is in a run or idle, then checks the ledger.
    async fn settle(&mut self) -> Result<(), Violation> {
        let mut probes_left = EXTRA_PROBES;
        loop {
            if self.running.is_none() {
                let next = self.system.next_run().await;
                self.started(next).await?;
            }
            match &self.running {
                Some((payload, _)) if self.poisoned.contains(payload) => self.kill().await?,
                None if probes_left > 0 && self.has_job_to_run().await => probes_left -= 1,
                _ => break,
            }
        }
        self.system.spy.observe().await;
        let rows = self.system.rows().await;
        for row in &rows {
            self.check(row)?;
        }
        self.rows = rows;
        Ok(())
    }

    async fn has_job_to_run(&self) -> bool {
        self.system.rows().await.iter().any(|row| self.must_run(row))
    }

    fn must_run(&self, row: &Row) -> bool {
        matches!(&*row.state, "held" | "queued") && !self.purged.contains(&*row.batch)
    }

    /// A run holds the lease of the row that has its payload, or belongs to no batch.
    async fn started(&mut self, run: Option<(Payload, Run)>) -> Result<(), Violation> {
        self.running = run;
        let Some(ran) = self.running.as_ref().map(|run| run.0.clone()) else { return Ok(()) };
        let is_current = self.generations[&*ran.batch] == ran.generation;
        let rows = self.system.rows().await;
        let holds_it = rows.iter().any(|row| row.payload == ran);
        match rows.into_iter().find(|row| row.is_leased) {
            Some(row) if row.payload == ran => Ok(()),
            Some(row) if row.payload.generation != ran.generation => {
                Err(Violation::ForgottenBatchClaimedARow { ran, row })
            }
            Some(row) => Err(Violation::RowHoldsAnotherPayloadThanRan { ran, row }),
            None if is_current && (holds_it || !self.edits.contains(&ran)) => {
                Err(Violation::RanWithoutALease(ran))
            }
            None => Ok(()),
        }
    }

    fn check(&mut self, row: &Row) -> Result<(), Violation> {
        let before =
            self.rows.iter().find(|it| it.batch == row.batch && it.payload.key == row.payload.key);
        let replaced =
            before.filter(|it| it.payload != row.payload && !self.edits.contains(&it.payload));
        self.replaced.extend(replaced.map(|it| it.payload.clone()));
        if row.state == "done" && !self.succeeded.contains(&row.payload) {
            Err(Violation::DoneWithoutASuccess(row.clone()))
        } else if before.is_some_and(|it| {
            it.state == "done" && (row.state != "done" || it.payload != row.payload)
        }) {
            Err(Violation::DoneWasNotFinal(row.payload.clone()))
        } else if self.replaced.contains(&row.payload) {
            Err(Violation::EarlierPayloadCameBack(row.clone()))
        } else if self.running.is_none() && self.must_run(row) {
            // The worker is idle, so the broker has nothing, and nobody will send this job.
            Err(Violation::PendingJobIsNowhere(row.clone()))
        } else {
            Ok(())
        }
    }
}

fn payload_of(envelope: &Value) -> Payload {
    serde_json::from_value(envelope["payload"].clone()).unwrap()
}
