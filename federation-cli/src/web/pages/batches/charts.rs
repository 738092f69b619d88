//! A batch's progress and spend over time.

use chrono::{DateTime, Utc};
use federation_sdk::BatchStatus;

use crate::{
    ops::batches::{BatchReport, Spending, Tally},
    text::{amount, number},
    web::{
        chart::{Chart, Series, Stroke, Unit},
        readings::Spend,
    },
};

/// A forecast is drawn for at most this many times the batch's age, so that the past stays legible.
const MAX_FORECAST: f64 = 3.0;

/// The tallies are read less often than the report, which therefore gives the last point.
pub fn progress(report: &BatchReport, read_at: DateTime<Utc>, tallies: &[Tally]) -> Option<Chart> {
    let (status, mut tallies) = (&report.status, tallies.to_vec());
    let (first, last) = (*tallies.first()?, *tallies.last()?);
    let now = Tally { at: read_at.max(last.at), done: status.done, dead: status.dead };
    if now.done + now.dead == 0 {
        return None;
    } else if status.pending > 0 || last.done + last.dead < now.done + now.dead {
        tallies.push(now);
    }
    let left = report.time_left().filter(|it| report.state().is_running() && !it.is_zero());
    let forecast = left.and_then(|left| {
        let age = (now.at - first.at).to_std().ok()?;
        let share = (MAX_FORECAST * age.div_duration_f64(left)).min(1.0);
        let done = now.done + (status.pending as f64 * share) as u64;
        Some(vec![(now.at, now.done as f64), (now.at + left.mul_f64(share), done as f64)])
    });
    let done = tallies.iter().map(|it| (it.at, it.done as f64)).collect();
    let dead = tallies.iter().filter(|_| now.dead > 0).map(|it| (it.at, it.dead as f64)).collect();
    let series = [
        Series { label: "Done".into(), stroke: Stroke::Main, points: done },
        Series { label: "Dead".into(), stroke: Stroke::Dead, points: dead },
        Series {
            label: "Expected".into(),
            stroke: Stroke::Forecast,
            points: forecast.unwrap_or_default(),
        },
    ];
    let [done, total, dead] = [now.done, status.total, now.dead].map(number);
    let description = format!("Progress over time, up to {done} of {total} done and {dead} dead");
    Chart::new(description, Unit::Jobs, status.total as f64, &series)
}

/// The running total, that of each of the dearest steps, and the budget.
pub fn spend(
    status: &BatchStatus,
    began: DateTime<Utc>,
    Spend { steps, over_time }: &Spend,
) -> Option<Chart> {
    let end = over_time.last().filter(|_| status.cost > 0.0)?.at;
    let total = |counts: &dyn Fn(&Spending) -> bool| {
        let sums = over_time.iter().scan(0.0, |sum, it| {
            *sum += if counts(it) { it.cost } else { 0.0 };
            Some((it.at, *sum))
        });
        [(began, 0.0)].into_iter().chain(sums).collect()
    };
    let mut series =
        vec![Series { label: "All".into(), stroke: Stroke::Main, points: total(&|_| true) }];
    let mut dearest: Vec<_> = steps.iter().filter(|it| it.cost > 0.0 && steps.len() > 1).collect();
    dearest.sort_by(|a, b| b.cost.total_cmp(&a.cost));
    for (step, stroke) in dearest.into_iter().zip([Stroke::Second, Stroke::Third, Stroke::Fourth]) {
        let label =
            format!("{} in {}", step.step.as_deref().unwrap_or("Outside steps"), step.queue);
        series.push(Series {
            label,
            stroke,
            points: total(&|it| (&it.queue, &it.step) == (&step.queue, &step.step)),
        });
    }
    series.extend(status.budget.map(|budget| Series {
        label: "Budget".into(),
        stroke: Stroke::Dead,
        points: vec![(began, budget), (end, budget)],
    }));
    Chart::new(format!("Cost over time, up to {}", amount(status.cost)), Unit::Cost, 0.0, &series)
}
