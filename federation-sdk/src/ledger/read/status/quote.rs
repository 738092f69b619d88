//! What a pilot says of its whole batch.

use federation_core::internal::{Rate, estimate};
use serde::Serialize;

use crate::{
    error::Error,
    ledger::state::BatchId,
    limits::settings::{self, LimitStatus},
    postgres::{Statements, Transaction, row},
};

/// A quota with a longer period than this can be used at once.
const PACED_SECONDS: f64 = 60.0;

/// The likely cost, time and dead jobs of a whole batch, its pilot included.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quote {
    /// The likely cost.
    pub cost: f64,
    /// The start of a 90% interval. `None` if the sample is too small to say.
    pub cost_low: Option<f64>,
    /// Its end.
    pub cost_high: Option<f64>,
    /// How long the batch takes with the fleet's present slots and limits to itself.
    pub seconds: u64,
    /// The limit that sets that time, if the slots do not.
    pub limit: Option<String>,
    /// The likely number of dead jobs.
    pub dead: u64,
    /// The records that the pilot has run.
    pub sampled: u64,
    /// Those and the ones that wait.
    pub records: u64,
}

row! {
    struct Record {
        cost: f64,
        dead: u64,
    }
}

row! {
    struct Calls {
        name: String,
        calls: f64,
        units: f64,
        seconds: f64,
    }
}

impl Calls {
    /// The least time in which `limit` allows `scale` times these calls. A limit for each key is left out.
    fn seconds_under(&self, limit: &LimitStatus, scale: f64) -> f64 {
        if limit.name != self.name || limit.rule.per_key {
            return 0.0;
        }
        let at_rate = |rate: Option<Rate>, amount: f64| {
            rate.map_or(0.0, |Rate { count, seconds, .. }| {
                let periods = scale * amount / count.get() as f64;
                seconds
                    * if seconds > PACED_SECONDS {
                        (periods.ceil() - 1.0).max(0.0)
                    } else {
                        periods
                    }
            })
        };
        let at_once =
            limit.rule.concurrency.map(u32::from).into_iter().chain(limit.usage.level).min();
        let in_turn = at_once.map_or(0.0, |most| scale * self.seconds / f64::from(most.max(1)));
        in_turn
            .max(at_rate(limit.rule.calls, self.calls))
            .max(at_rate(limit.rule.units, self.units))
    }
}

/// `None` while the pilot still runs. `rest` records wait for its end, and the batch has cost `spent`.
pub(super) async fn quote(
    snapshot: &Transaction,
    batch: BatchId,
    rest: u64,
    spent: f64,
) -> Result<Option<Quote>, Error> {
    if !snapshot.value::<bool>(sql!("pilots/has_ended").bind(batch.0)).await? {
        return Ok(None);
    }
    let records: Vec<Record> = snapshot.all(sql!("pilots/records").bind(batch.0)).await?;
    let costs = estimate(&Vec::from_iter(records.iter().map(|it| it.cost)), rest);
    let sampled = records.len() as u64;
    let scale = (sampled + rest) as f64 / sampled.max(1) as f64;

    // The stages run side by side, so the slowest of them and of the limits sets the time.
    let stages: Vec<f64> = snapshot.values(sql!("pilots/stages").bind(batch.0)).await?;
    let mut slowest = (scale * stages.into_iter().fold(0.0, f64::max), None);
    let limits = settings::list(snapshot, false).await?;
    for calls in snapshot.all::<Calls>(sql!("pilots/calls").bind(batch.0)).await? {
        let seconds =
            limits.iter().map(|limit| calls.seconds_under(limit, scale)).fold(0.0, f64::max);
        if seconds > slowest.0 {
            slowest = (seconds, Some(calls.name));
        }
    }
    // Twelve digits leave out the noise of binary fractions.
    let total = |more: f64| format!("{:.11e}", spent + more).parse().unwrap_or(spent + more);
    Ok(Some(Quote {
        cost: total(costs.expected),
        cost_low: costs.interval.map(|(low, _)| total(low)),
        cost_high: costs.interval.map(|(_, high)| total(high)),
        seconds: slowest.0.ceil() as u64,
        limit: slowest.1,
        dead: (scale * records.iter().map(|it| it.dead).sum::<u64>() as f64).round() as u64,
        sampled,
        records: sampled + rest,
    }))
}
