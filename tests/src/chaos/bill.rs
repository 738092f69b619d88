//! Compares the provider's own bill with what the handlers were given and what the ledger recorded.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    time::{Duration, SystemTime},
};

use federation_sdk::JobId;
use uuid::Uuid;

use super::{
    Fault,
    audit::{Violation, is_just_after_a_thaw},
    evidence::Evidence,
    fleet::SLOTS,
    paid::{AT_ONCE, RERUN, Rulings},
};
use crate::{Charge, Database, Line, Mark, PRICE, Provider};

/// A freeze can outlast its time while another fault keeps the run busy.
const LONGEST_FREEZE: Duration = Duration::from_secs(120);

pub struct Bill {
    pub charges: Vec<Charge>,
    /// What the ledger says that the batches have cost, in calls.
    pub recorded: usize,
    /// The most calls that were in flight in a worker that was killed or frozen.
    pub in_flight: usize,
    pub rulings: Rulings,
    pub rerun: Rerun,
}

/// A rerun's jobs have the ids of the old batch's, so they are audited apart.
#[derive(Default)]
pub struct Rerun {
    /// Each job, and whether the ledger says that it is done.
    pub rows: HashMap<JobId, bool>,
    /// The jobs that a handler finished.
    pub finished: HashSet<JobId>,
}

impl Rerun {
    /// Takes its runs out of `journal`. What their steps returned stays, since that must be as before.
    pub(super) async fn take(
        database: &Database,
        began: Option<SystemTime>,
        journal: &mut Vec<Line>,
    ) -> Self {
        let rows = sqlx::query_as::<_, (Uuid, bool)>(
            "SELECT id, state = 'done' FROM federation.job_status WHERE batch = $1",
        );
        let rows = rows.bind(RERUN).fetch_all(&mut database.connect().await).await.unwrap();
        let rows: HashMap<_, _> = rows
            .into_iter()
            .map(|(id, is_done)| (JobId::from_bytes(id.into_bytes()), is_done))
            .collect();
        let is_ours = |line: &mut Line| {
            began.is_some_and(|at| at <= line.at)
                && line.step.is_none()
                && rows.contains_key(&line.id)
        };
        let finished = journal
            .extract_if(.., is_ours)
            .filter(|line| line.mark == Mark::Done)
            .map(|line| line.id)
            .collect();
        Self { rows, finished }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Totals {
    calls: usize,
    steps: usize,
    recorded: usize,
    in_flight: usize,
    most_at_once: usize,
    budgets: usize,
    signals: usize,
    rerun: usize,
}

impl Bill {
    pub(super) async fn of(
        provider: &Provider,
        database: &Database,
        faults: &[Fault],
        rulings: Rulings,
        rerun: Rerun,
    ) -> Self {
        let recorded =
            sqlx::query_scalar("SELECT (sum(cost) / $1::numeric)::bigint FROM federation.batches");
        let recorded: i64 =
            recorded.bind(PRICE).fetch_one(&mut database.connect().await).await.unwrap();
        // No fault of a server or a connection may cost a call.
        let lost_workers =
            faults.iter().filter(|it| matches!(it, Fault::KillWorker | Fault::FreezeWorker));
        // Each such job kills five processes, or six.
        let crashes = 6 * faults.iter().filter(|it| **it == Fault::CrashingJob).count();
        Self {
            rulings,
            rerun,
            charges: provider.bill(),
            recorded: recorded as usize,
            in_flight: SLOTS * (lost_workers.count() + crashes),
        }
    }

    pub(super) fn check(
        &self,
        evidence: &Evidence,
        mut note: impl FnMut(Violation, String),
    ) -> Totals {
        let mut given = HashMap::new();
        for (line, step) in
            evidence.journal.iter().filter_map(|line| Some((line, line.step.as_ref()?)))
        {
            let (_, receipt) =
                given.entry((line.id, &step.name)).or_insert((line.at, &step.receipt));
            if *receipt != &step.receipt {
                note(Violation::ValueChanged, format!("{} of {}", step.name, line.id));
            }
        }
        let mut before_raise: HashMap<&str, (usize, SystemTime)> = HashMap::new();
        for (Charge { request, at, in_flight }, receipt) in self.charges.iter().zip(1usize..) {
            if *in_flight > AT_ONCE && !is_just_after_a_thaw(evidence, *at) {
                note(Violation::LimitBroken, format!("{in_flight} at call {receipt}"));
            }
            // What a killed worker's call had cost is unknown to the ledger, so only stored calls count.
            let is_stored = given
                .get(&(request.job, &request.step))
                .is_some_and(|(_, stored)| **stored == receipt.to_string());
            let batch = evidence
                .rows
                .get(&request.job)
                .and_then(|row| row.batch.as_deref())
                .unwrap_or_default();
            if is_stored
                && self.rulings.raises.get(batch).is_none_or(|(raised_at, _)| at < raised_at)
            {
                before_raise.entry(batch).or_insert((0, *at)).0 += 1;
            }
            let is_late = given
                .get(&(request.job, &request.step))
                .is_some_and(|(stored_at, _)| stored_at < at);
            if is_late && !is_just_after_a_thaw(evidence, *at) {
                note(
                    Violation::StoredStepWasCalled,
                    format!("{} of {}", request.step, request.job),
                );
            }
        }
        for (batch, (calls, began)) in before_raise {
            let (raised_at, covered) =
                self.rulings.raises.get(batch).copied().unwrap_or((began, 0));
            // A frozen worker loses its reservations, and stores its calls when it goes on.
            let thaws = evidence
                .orders
                .thaws
                .iter()
                .filter(|at| (began..raised_at + LONGEST_FREEZE).contains(*at));
            if calls > covered + SLOTS * thaws.count() {
                note(Violation::BudgetBroken, format!("{batch}: {calls} calls of {covered}"));
            }
        }
        for line in evidence.journal.iter().filter(|line| line.mark == Mark::Done) {
            if self.rulings.signals.get(&line.id).is_some_and(|sent_at| line.at < *sent_at) {
                note(Violation::RanBeforeSignal, line.id.to_string());
            }
        }
        for (id, is_done) in &self.rerun.rows {
            match (is_done, self.rerun.finished.contains(id)) {
                (false, _) => note(Violation::Lost, format!("{id} of the rerun")),
                (true, false) => note(Violation::FalseDone, format!("{id} of the rerun")),
                (true, true) => {}
            }
        }
        let totals = Totals {
            most_at_once: self.charges.iter().map(|it| it.in_flight).max().unwrap_or(0),
            budgets: self.rulings.raises.len(),
            signals: self.rulings.signals.len(),
            rerun: self.rerun.rows.len(),
            calls: self.charges.len(),
            steps: given.len(),
            recorded: self.recorded,
            in_flight: self.in_flight,
        };
        if totals.calls > totals.steps + totals.in_flight {
            note(Violation::TooManyCalls, totals.calls.to_string());
        }
        // Only a call whose value was lost may be missing from the ledger.
        if !(totals.steps..=totals.calls).contains(&totals.recorded) {
            note(Violation::WrongCost, totals.recorded.to_string());
        }
        totals
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls, steps, recorded, in_flight, most_at_once, budgets, signals, rerun } =
            self;
        write!(
            f,
            "{steps} steps, {calls} calls on the bill, {recorded} in the ledger (up to {in_flight} were in flight at the faults); \
             at most {most_at_once} calls at once, {budgets} budgets reached, {signals} signals, {rerun} jobs rerun"
        )
    }
}
