//! Compares the provider's own bill with what the handlers were given and what the ledger recorded.

use std::{collections::HashMap, fmt};

use super::{
    Fault,
    audit::{Violation, is_just_after_a_thaw},
    evidence::Evidence,
    fleet::SLOTS,
};
use crate::{Charge, Database, PRICE, Provider};

pub struct Bill {
    pub charges: Vec<Charge>,
    /// What the ledger says that the batches have cost, in calls.
    pub recorded: usize,
    /// The most calls that were in flight in a worker that was killed or frozen.
    pub in_flight: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Totals {
    calls: usize,
    steps: usize,
    recorded: usize,
    in_flight: usize,
}

impl Bill {
    pub(super) async fn of(provider: &Provider, database: &Database, faults: &[Fault]) -> Self {
        let recorded =
            sqlx::query_scalar("SELECT (sum(cost) / $1::numeric)::bigint FROM federation.batches");
        let recorded: i64 =
            recorded.bind(PRICE).fetch_one(&mut database.connect().await).await.unwrap();
        // No fault of a server or a connection may cost a call.
        let lost_workers =
            faults.iter().filter(|it| matches!(it, Fault::KillWorker | Fault::FreezeWorker));
        Self {
            charges: provider.bill(),
            recorded: recorded as usize,
            in_flight: SLOTS * lost_workers.count(),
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
        for Charge { request, at } in &self.charges {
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
        let totals = Totals {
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
        let Self { calls, steps, recorded, in_flight } = self;
        write!(
            f,
            "{steps} steps, {calls} calls on the bill, {recorded} in the ledger (up to {in_flight} were in flight at the faults)"
        )
    }
}
