//! What the test knows has happened, and what the ledger may therefore say and do.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::system::{Life, Row};

#[derive(Debug)]
#[allow(dead_code, reason = "the fields are read by whoever reads the failure")]
pub enum Violation {
    AcceptedJobHasNoRow(usize),
    JobHasTwoRows(usize),
    /// No run of it succeeded whose follow-ups and join the ledger has.
    FalseDone(usize),
    BatchIsFalselyDone {
        lacks: usize,
    },
    CancelledWithoutACause(usize),
    EndWasNotFinal(usize),
    StartedWithoutItsRow(usize),
    StartedThoughBarred(usize),
    LastStepWasEarly {
        step: usize,
        member: usize,
    },
    KeyGaveTheWrongJob(u8),
    StoredStepWasCalled(usize),
    WaitEndedEarly(usize),
    WaitDidNotEnd(usize),
    OutOfOrder(usize),
    TwoCallsAtOnce,
    ReservationStayed,
    NothingMoves,
}

/// What one run has asked for.
#[derive(Debug, Clone, Default)]
pub struct Asked {
    pub follow_ups: Vec<usize>,
    pub join: Option<Join>,
    pub has_slept: bool,
}

#[derive(Debug, Clone)]
pub struct Join {
    pub last_step: usize,
    pub children: Vec<usize>,
    pub despite_failures: bool,
}

/// What users have been told. A restore takes it back too.
#[derive(Clone, Default)]
pub struct Orders {
    /// The submitted and enqueued jobs, and whether each is in the batch.
    pub accepted: HashMap<usize, bool>,
    /// The key that each tracked job was enqueued with.
    pub keys: HashMap<usize, u8>,
    /// The rows that a cancel has reached, by their `seq`.
    pub cancelled: HashSet<i64>,
    /// Replaced, forgotten, or waiting for a time.
    pub barred: HashSet<usize>,
    /// The steps that have returned a value.
    pub steps: HashSet<(Life, u8)>,
    pub signalled: HashSet<Life>,
    pub awaiting_signal: HashSet<Life>,
    pub sleeping: HashSet<Life>,
    pub slept: HashSet<Life>,
    /// Only a submit gives the batch its budget.
    pub has_budget: bool,
    pub is_paused: bool,
    pub is_batch_cancelled: bool,
    /// The records that there were when the batch's last step last started.
    pub seen_by_last_step: HashSet<usize>,
    /// The ledger after the last step.
    pub rows: Vec<Row>,
}

#[derive(Default)]
pub struct History {
    pub orders: Orders,
    /// What each run that succeeded had asked for, by its job.
    pub successes: HashMap<usize, Vec<Asked>>,
}

fn is_last_of_batch(row: &Row) -> bool {
    row.is_last_step && row.envelope.parent_id().is_none()
}

fn find(rows: &[Row], job: usize) -> Option<&Row> {
    rows.iter().filter(|row| row.job == job).max_by_key(|row| !row.is_withdrawn)
}

impl History {
    /// The success that made `row` done: the ledger has its follow-ups, and its join and no other.
    fn success(&self, rows: &[Row], row: &Row) -> Option<&Asked> {
        let is_there = |job: &usize| find(rows, *job).is_some();
        let own = || {
            rows.iter().filter(|it| {
                it.envelope.parent_id() == Some(row.id) && it.is_withdrawn == row.is_withdrawn
            })
        };
        let step = own().find(|it| it.is_last_step);
        let children: BTreeSet<_> = own()
            .filter(|it| step.is_some_and(|step| it.join == Some(step.id)))
            .map(|it| it.job)
            .collect();
        let has_join = |asked: &Asked| match (&asked.join, step) {
            _ if row.is_withdrawn => true,
            // A last step that was cancelled by an order takes no other children.
            (_, Some(step)) if self.orders.cancelled.contains(&step.seq) => true,
            (Some(join), Some(step)) => {
                step.job == join.last_step && children == join.children.iter().copied().collect()
            }
            (join, step) => join.is_none() && step.is_none(),
        };
        self.successes
            .get(&row.job)?
            .iter()
            .rev()
            .find(|asked| asked.follow_ups.iter().all(is_there) && has_join(asked))
    }

    /// `jobs`, their follow-ups and their last steps, and so on.
    fn with_sequels(&self, rows: &[Row], mut jobs: Vec<usize>) -> BTreeSet<usize> {
        let mut all = BTreeSet::new();
        while let Some(job) = jobs.pop() {
            let asked = find(rows, job)
                .filter(|row| row.state == "done")
                .and_then(|row| self.success(rows, row));
            if let (true, Some(asked)) = (all.insert(job), asked) {
                jobs.extend(
                    asked.follow_ups.iter().chain(asked.join.iter().map(|join| &join.last_step)),
                );
            }
        }
        all
    }

    /// Checks a run that has just begun, against `rows` that were read after that.
    pub fn started(&mut self, rows: &[Row], job: usize) -> Result<(), Violation> {
        let orders = &self.orders;
        let row = rows.iter().find(|row| row.job == job && row.state == "running");
        let row = row.ok_or(Violation::StartedWithoutItsRow(job))?;
        let is_stopped =
            row.envelope.batch().is_some() && (orders.is_paused || orders.is_batch_cancelled);
        if is_stopped || orders.barred.contains(&job) || orders.cancelled.contains(&row.seq) {
            return Err(Violation::StartedThoughBarred(job));
        }
        if orders.sleeping.contains(&row.life()) || orders.awaiting_signal.contains(&row.life()) {
            return Err(Violation::WaitEndedEarly(job));
        }
        // A job that had begun to wait before this one was sent, or was running, comes first.
        let is_before = |it: &Row| match &*it.state {
            "running" => true,
            "scheduled" => it.seq < row.seq && it.runs > 0,
            "ready" => {
                it.seq < row.seq
                    && orders.rows.iter().any(|old| old.seq == it.seq && old.state == "ready")
                    && !orders.rows.iter().any(|old| old.seq == row.seq && old.state != "ready")
            }
            _ => false,
        };
        if !row.partition.is_empty()
            && rows
                .iter()
                .any(|it| it.partition == row.partition && it.seq != row.seq && is_before(it))
        {
            return Err(Violation::OutOfOrder(job));
        }
        let is_first_start = !orders.rows.iter().any(|it| it.seq == row.seq && it.run.is_some());
        let early = |member| Violation::LastStepWasEarly { step: job, member };
        let state = |job: &usize| find(rows, *job).map_or("", |row| &row.state);
        if is_last_of_batch(row) {
            let records: HashSet<_> =
                orders.accepted.iter().filter(|it| *it.1).map(|it| *it.0).collect();
            let all = self.with_sequels(rows, records.iter().copied().collect());
            // One that has a successor may still be retried.
            if rows.iter().rfind(|it| is_last_of_batch(it)).is_some_and(|it| it.seq == row.seq) {
                all.into_iter()
                    .find(|job| state(job) != "done")
                    .map_or(Ok(()), |job| Err(early(job)))?;
                self.orders.seen_by_last_step = records;
            }
        } else if row.is_last_step && is_first_start {
            let parent =
                rows.iter().find(|it| Some(it.id) == row.envelope.parent_id()).ok_or(early(job))?;
            let asked = self.success(rows, parent).filter(|_| parent.state == "done");
            let join = asked.and_then(|asked| asked.join.as_ref()).ok_or(early(parent.job))?;
            let lets_it_run = |job: &usize| match state(job) {
                "done" => true,
                "dead" | "cancelled" => join.despite_failures,
                // An inner last step that is blocked, or that would wait for this one through a key.
                "waiting" => {
                    join.despite_failures || find(rows, *job).is_some_and(|it| it.seq <= row.seq)
                }
                _ => *job == row.job,
            };
            let members = self.with_sequels(rows, join.children.clone());
            members
                .into_iter()
                .find(|job| !lets_it_run(job))
                .map_or(Ok(()), |job| Err(early(job)))?;
        }
        Ok(())
    }

    pub fn check(&self, rows: &[Row]) -> Result<(), Violation> {
        let orders = &self.orders;
        if let Some(job) = orders.accepted.keys().find(|job| find(rows, **job).is_none()) {
            return Err(Violation::AcceptedJobHasNoRow(*job));
        }
        let has_any_cancel = orders.is_batch_cancelled || !orders.cancelled.is_empty();
        for row in rows {
            let before = orders.rows.iter().find(|it| it.seq == row.seq).map(|it| &*it.state);
            let is_twin = |it: &Row| it.job == row.job && it.seq != row.seq && !it.is_withdrawn;
            let is_ordered = orders.cancelled.contains(&row.seq)
                || orders.is_batch_cancelled && row.envelope.batch().is_some();
            return Err(match (before, &*row.state) {
                _ if !row.is_withdrawn && !is_last_of_batch(row) && rows.iter().any(is_twin) => {
                    Violation::JobHasTwoRows(row.job)
                }
                _ if row.awaits_signal && orders.signalled.contains(&row.life()) => {
                    Violation::WaitDidNotEnd(row.job)
                }
                (Some(end @ ("done" | "cancelled")), now) if end != now => {
                    Violation::EndWasNotFinal(row.job)
                }
                (_, "done") if self.success(rows, row).is_none() => Violation::FalseDone(row.job),
                (_, "cancelled")
                    if !(is_ordered || row.is_withdrawn || row.is_last_step && has_any_cancel) =>
                {
                    Violation::CancelledWithoutACause(row.job)
                }
                _ => continue,
            });
        }
        Ok(())
    }

    /// For a batch that says that it is done.
    pub fn check_done_batch(&self, rows: &[Row]) -> Result<(), Violation> {
        let records: Vec<_> =
            self.orders.accepted.iter().filter(|it| *it.1).map(|it| *it.0).collect();
        let has_last_step = rows.iter().any(is_last_of_batch);
        let unseen = records
            .iter()
            .find(|job| has_last_step && !self.orders.seen_by_last_step.contains(job))
            .copied();
        let is_undone = |job: &usize| find(rows, *job).is_none_or(|row| row.state != "done");
        let undone = self.with_sequels(rows, records).into_iter().find(is_undone);
        unseen.or(undone).map_or(Ok(()), |lacks| Err(Violation::BatchIsFalselyDone { lacks }))
    }
}
