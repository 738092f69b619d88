//! Judges a chaos run. What ran, and when, comes from the handlers' journal alone.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
    time::{Duration, SystemTime},
};

use federation_sdk::{JobId, Reason};

use super::{
    bill::Totals,
    evidence::{Evidence, Row, State},
    work::CHILDREN,
};
use crate::Mark;

/// A job that was claimed just before an order, or before its worker froze, may still start
/// within this time.
const IN_FLIGHT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// It is neither done, nor in the dead-letter queue, nor cancelled by an order.
    Lost,
    /// The ledger says that it is done, and no handler finished it.
    FalseDone,
    JoinedEarly,
    JoinedTwice,
    RanAfterCancel,
    RanWhilePaused,
    InnocentCrashed,
    StoredStepWasCalled,
    /// Two runs of a job got different values from one step.
    ValueChanged,
    TooManyCalls,
    WrongCost,
    LimitBroken,
    BudgetBroken,
    RanBeforeSignal,
}

#[derive(Debug)]
pub struct Audit {
    pub jobs: usize,
    pub done: usize,
    pub dead: usize,
    pub cancelled: usize,
    /// How many jobs were cancelled after they had started.
    pub cancelled_late: usize,
    pub joins: usize,
    /// The jobs, or batches, that show each violation.
    pub violations: BTreeMap<Violation, Vec<String>>,
    /// How many extra times jobs ended as done or dead, beyond once each.
    pub duplicated: usize,
    /// The most duplicates that the faults can account for.
    pub explained: usize,
    bill: Option<Totals>,
}

/// When each job was first seen with `mark`.
fn first_times(evidence: &Evidence, mark: Mark) -> HashMap<JobId, SystemTime> {
    let mut times = HashMap::new();
    for line in evidence.journal.iter().filter(|line| line.mark == mark) {
        times.entry(line.id).and_modify(|at| *at = line.at.min(*at)).or_insert(line.at);
    }
    times
}

/// When the job, its parent or its batch was cancelled.
fn cancelled_at(evidence: &Evidence, id: JobId) -> Option<SystemTime> {
    let (row, orders) = (evidence.rows.get(&id)?, &evidence.orders);
    let of_batch = row.batch.as_ref().and_then(|name| orders.batch_cancels.get(name));
    orders.cancels.get(&row.parent.unwrap_or(id)).or(of_batch).copied()
}

pub(super) fn is_just_after_a_thaw(evidence: &Evidence, time: SystemTime) -> bool {
    evidence.orders.thaws.iter().any(|at| (*at..*at + IN_FLIGHT).contains(&time))
}

impl Audit {
    pub fn of(evidence: &Evidence) -> Self {
        let (started, done) =
            (first_times(evidence, Mark::Started), first_times(evidence, Mark::Done));
        let dead: HashSet<_> = evidence.dead_letters.iter().map(|it| it.id).collect();
        let all: HashSet<_> = evidence.confirmed.iter().chain(evidence.rows.keys()).collect();
        let only_dead = dead.iter().filter(|id| !done.contains_key(id)).count();
        let mut audit = Self {
            jobs: all.len(),
            done: done.len(),
            dead: only_dead,
            cancelled: 0,
            cancelled_late: 0,
            joins: 0,
            violations: BTreeMap::new(),
            duplicated: evidence.journal.iter().filter(|line| line.mark == Mark::Done).count()
                + evidence.dead_letters.len()
                - (done.len() + only_dead),
            explained: evidence.explained,
            bill: None,
        };
        for id in all {
            let (is_done, is_dead) =
                (done.contains_key(id), dead.contains(id) || evidence.wiped.contains(id));
            match evidence.rows.get(id).map(|row| row.state) {
                Some(State::Done) if !is_done => audit.note(Violation::FalseDone, id),
                Some(State::Done) => {}
                Some(State::Dead) if is_dead => {}
                Some(State::Cancelled) if cancelled_at(evidence, *id).is_some() => {
                    audit.cancelled += usize::from(!is_done && !is_dead);
                    audit.cancelled_late += usize::from(started.contains_key(id));
                }
                None if is_done || is_dead => {}
                _ => audit.note(Violation::Lost, id),
            }
        }
        for it in &evidence.dead_letters {
            if it.reason == Reason::Crashed && !it.kills_its_process {
                audit.note(Violation::InnocentCrashed, format!("{} ({})", it.id, it.cause));
            }
        }
        audit.check_batches(evidence);
        audit.check_joins(evidence, &started, &done);
        audit.check_orders(evidence);
        audit.bill = evidence
            .bill
            .as_ref()
            .map(|bill| bill.check(evidence, |violation, subject| audit.note(violation, subject)));
        audit
    }

    fn note(&mut self, violation: Violation, subject: impl ToString) {
        self.violations.entry(violation).or_default().push(subject.to_string());
    }

    fn check_batches(&mut self, evidence: &Evidence) {
        let mut records = HashMap::<_, usize>::new();
        for row in evidence.rows.values().filter(|row| row.parent.is_none()) {
            *records.entry(row.batch.as_ref()).or_default() += 1;
        }
        for (name, submitted) in &evidence.batches {
            if records.get(&Some(name)).unwrap_or(&0) != submitted {
                self.note(Violation::Lost, format!("records of batch {name}"));
            }
        }
    }

    fn check_joins(
        &mut self,
        evidence: &Evidence,
        started: &HashMap<JobId, SystemTime>,
        done: &HashMap<JobId, SystemTime>,
    ) {
        let mut families = HashMap::<_, Vec<(&JobId, &Row)>>::new();
        for (id, row) in &evidence.rows {
            families.entry(row.parent).or_default().push((id, row));
        }
        for (parent, row) in evidence.rows.iter().filter(|(_, row)| row.is_split) {
            let family = families.remove(&Some(*parent)).unwrap_or_default();
            let (steps, children): (Vec<_>, Vec<_>) =
                family.into_iter().partition(|(_, row)| row.releases.is_some());
            let is_owed = row.state == State::Done && cancelled_at(evidence, *parent).is_none();
            match steps[..] {
                [] if is_owed => self.note(Violation::Lost, format!("the join of {parent}")),
                [] => {}
                [(step, Row { releases: Some(0 | 1), .. })] => {
                    let Some(start) = started.get(step) else { continue };
                    let is_before = |id| done.get(id).is_some_and(|end| end <= start);
                    if children.iter().filter(|(id, _)| is_before(*id)).count() != CHILDREN {
                        self.note(Violation::JoinedEarly, step);
                    }
                    self.joins += 1;
                }
                _ => self.note(Violation::JoinedTwice, parent),
            }
        }
    }

    fn check_orders(&mut self, evidence: &Evidence) {
        let orders = &evidence.orders;
        for line in evidence.journal.iter().filter(|it| it.mark == Mark::Started) {
            if is_just_after_a_thaw(evidence, line.at) {
                continue;
            }
            if cancelled_at(evidence, line.id).is_some_and(|at| at + IN_FLIGHT < line.at) {
                self.note(Violation::RanAfterCancel, line.id);
            }
            let batch = evidence.rows.get(&line.id).and_then(|row| row.batch.as_ref());
            let of_batch = orders.batch_pauses.iter().filter(|(name, _)| Some(name) == batch);
            let of_batch = of_batch.map(|(_, span)| span.start + IN_FLIGHT..span.end);
            let mut pauses = orders.pauses.iter().cloned().chain(of_batch);
            if pauses.any(|span| span.contains(&line.at)) {
                self.note(Violation::RanWhilePaused, line.id);
            }
        }
    }

    pub fn passes(&self) -> bool {
        self.violations.is_empty() && self.duplicated <= self.explained
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { jobs, done, dead, cancelled, joins, duplicated, explained, .. } = self;
        write!(
            f,
            "{jobs} jobs: done {done}, dead {dead}, cancelled {cancelled}; {} cancelled after their \
             start; {joins} joins; duplicated {duplicated} (the \
             faults explain up to {explained})",
            self.cancelled_late
        )?;
        self.bill.iter().try_for_each(|bill| write!(f, "; {bill}"))?;
        self.violations.iter().try_for_each(|(violation, subjects)| {
            let first = subjects[..subjects.len().min(5)].join(", ");
            write!(f, "\n{violation:?}: {}, such as {first}", subjects.len())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Charge, Line, Stepped,
        chaos::{bill::Bill, evidence::DeadLetter, paid::Rulings},
        provider::Request,
    };

    const PARENT: u8 = 10;
    const LAST_STEP: u8 = 11;
    const PLAIN: u8 = 12;

    fn id(number: u8) -> JobId {
        JobId::from_bytes([number; 16])
    }

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    fn run(evidence: &mut Evidence, job: u8, second: u64) {
        for mark in [Mark::Started, Mark::Done] {
            let line =
                Line { mark, id: id(job), attempt: 1, at: at(second), parent: None, step: None };
            evidence.journal.push(line);
        }
    }

    /// A plain job, and a batch of one join.
    fn clean() -> Evidence {
        let (confirmed, batches) = ([id(PLAIN)].into(), [("b".into(), 1)].into());
        let mut evidence = Evidence { confirmed, batches, explained: 1, ..<_>::default() };
        let children = (0..CHILDREN as u8).map(|child| (child, 20));
        for (job, second) in children.chain([(PARENT, 10), (LAST_STEP, 30)]) {
            let row = Row {
                state: State::Done,
                batch: Some("b".into()),
                parent: (job != PARENT).then(|| id(PARENT)),
                releases: (job == LAST_STEP).then_some(1),
                is_split: job == PARENT,
            };
            evidence.rows.insert(id(job), row);
            run(&mut evidence, job, second);
        }
        run(&mut evidence, PLAIN, 40);
        let rulings = Rulings { raises: [("b".into(), (at(50), 1))].into(), ..<_>::default() };
        evidence.bill = Some(Bill {
            charges: Vec::new(),
            recorded: 1,
            in_flight: 1,
            rulings,
            rerun: <_>::default(),
        });
        charge(&mut evidence, 5);
        step(&mut evidence, "1");
        evidence
    }

    fn charge(evidence: &mut Evidence, second: u64) {
        let request =
            Request { job: id(PARENT), step: "a".into(), idempotency_key: String::new(), units: 0 };
        evidence.bill.as_mut().unwrap().charges.push(Charge {
            request,
            at: at(second),
            in_flight: 1,
        });
    }

    fn bill(evidence: &mut Evidence) -> &mut Bill {
        evidence.bill.as_mut().unwrap()
    }

    fn step(evidence: &mut Evidence, receipt: &str) {
        let step = Some(Stepped { name: "a".into(), receipt: receipt.into() });
        evidence.journal.push(Line {
            mark: Mark::Stepped,
            id: id(PARENT),
            attempt: 1,
            at: at(6),
            parent: None,
            step,
        });
    }

    fn row(evidence: &mut Evidence, job: u8) -> &mut Row {
        evidence.rows.get_mut(&id(job)).unwrap()
    }

    #[test]
    fn each_violation_fails_the_audit_under_its_own_name() {
        use Violation::*;
        let audit = Audit::of(&clean());
        assert!(audit.passes() && (audit.jobs, audit.done, audit.joins) == (8, 8, 1), "{audit}");
        let cases: [(_, fn(&mut Evidence)); _] = [
            (Lost, |it| _ = it.confirmed.insert(id(99))),
            (Lost, |it| row(it, 0).state = State::Pending),
            (Lost, |it| row(it, 0).state = State::Dead),
            (Lost, |it| row(it, 0).state = State::Cancelled),
            (Lost, |it| _ = it.batches.insert("b".into(), 2)),
            (Lost, |it| _ = it.rows.remove(&id(LAST_STEP))),
            (FalseDone, |it| {
                it.journal.retain(|line| line.id != id(PARENT) || line.step.is_some())
            }),
            (JoinedEarly, |it| run(it, LAST_STEP, 19)),
            (JoinedTwice, |it| row(it, LAST_STEP).releases = Some(2)),
            (JoinedTwice, |it| row(it, 0).releases = Some(1)),
            (RanAfterCancel, |it| _ = it.orders.cancels.insert(id(PARENT), at(25))),
            (RanAfterCancel, |it| _ = it.orders.batch_cancels.insert("b".into(), at(25))),
            (RanWhilePaused, |it| it.orders.pauses.push(at(39)..at(41))),
            (RanWhilePaused, |it| it.orders.batch_pauses.push(("b".into(), at(25)..at(35)))),
            (StoredStepWasCalled, |it| charge(it, 7)),
            (ValueChanged, |it| step(it, "2")),
            (TooManyCalls, |it| (3..5).for_each(|second| charge(it, second))),
            (WrongCost, |it| it.bill.as_mut().unwrap().recorded = 0),
            (WrongCost, |it| it.bill.as_mut().unwrap().recorded = 2),
            (LimitBroken, |it| bill(it).charges[0].in_flight = 7),
            (BudgetBroken, |it| bill(it).rulings.raises.clear()),
            (RanBeforeSignal, |it| _ = bill(it).rulings.signals.insert(id(PARENT), at(11))),
            (Lost, |it| _ = bill(it).rerun.rows.insert(id(PARENT), false)),
            (FalseDone, |it| _ = bill(it).rerun.rows.insert(id(PARENT), true)),
            (InnocentCrashed, |it| {
                let (id, reason, cause) = (id(PLAIN), Reason::Crashed, String::new());
                it.dead_letters.push(DeadLetter { id, reason, cause, kills_its_process: false });
            }),
        ];
        for (number, (expected, spoil)) in cases.into_iter().enumerate() {
            let mut evidence = clean();
            spoil(&mut evidence);
            let audit = Audit::of(&evidence);
            assert!(audit.violations.keys().eq([&expected]), "case {number}: {audit}");
            assert!(!audit.passes());
        }
    }

    #[test]
    fn more_duplicates_than_the_faults_explain_fail_the_audit() {
        let mut evidence = clean();
        for (duplicated, passes) in [(1, true), (2, false)] {
            run(&mut evidence, PLAIN, 50);
            let audit = Audit::of(&evidence);
            assert_eq!((audit.duplicated, audit.passes()), (duplicated, passes));
        }
    }
}
