//! A job's attempts, steps and other events, each with its place on one line of time.

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::{
    ops::jobs::{JobEvent, JobHistory, StepCall},
    web::json_text::indented,
};

/// A job that snoozes can have any number of events.
const SHOWN: usize = 400;
/// The least width of a mark, in percent.
const NARROWEST: f64 = 0.8;

#[derive(Serialize)]
pub struct Timeline<'a> {
    entries: Vec<Entry<'a>>,
    left_out: usize,
}

#[derive(Serialize)]
struct Entry<'a> {
    at: DateTime<Utc>,
    seconds: Option<f64>,
    #[serde(flatten)]
    kind: Kind<'a>,
    /// Its mark's start and width, in percent.
    x: f64,
    width: f64,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Kind<'a> {
    /// `what` is how it ended, or `running`.
    Attempt {
        attempt: Option<i64>,
        worker: Option<&'a str>,
        what: &'a str,
        error: Option<&'a str>,
    },
    Step {
        call: &'a StepCall,
    },
    Event {
        what: &'a str,
        by: Option<&'a str>,
        error: Option<&'a str>,
        old_payload: Option<String>,
    },
}

pub fn of(job: &JobHistory) -> Timeline<'_> {
    let entry = |at, seconds, kind| Entry { at, seconds, kind, x: 0.0, width: 0.0 };
    let (mut entries, mut started): (Vec<_>, Option<&JobEvent>) = <_>::default();
    for event in &job.events {
        let JobEvent { at, what, worker, attempt, error, .. } = event;
        let (worker, error) = (worker.as_deref(), error.as_deref());
        match started {
            _ if what == "started" => started = Some(event),
            Some(start) if start.attempt == *attempt => {
                let seconds = (*at - start.at).as_seconds_f64();
                entries.push(entry(
                    start.at,
                    Some(seconds),
                    Kind::Attempt { attempt: *attempt, worker, what, error },
                ));
                started = None;
            }
            _ => {
                let old_payload = event.old_payload.as_ref().map(|it| indented(it.get()));
                entries.push(entry(
                    *at,
                    None,
                    Kind::Event { what, by: worker, error, old_payload },
                ));
            }
        }
    }
    entries.extend(started.map(|JobEvent { at, attempt, worker, .. }| {
        let is_running = job.state == "running";
        let kind = Kind::Attempt {
            attempt: *attempt,
            worker: worker.as_deref(),
            what: if is_running { "running" } else { "lapsed" },
            error: None,
        };
        entry(*at, is_running.then(|| (Utc::now() - *at).as_seconds_f64()), kind)
    }));
    entries.extend(
        job.calls.iter().map(|call| entry(call.started_at, call.seconds, Kind::Step { call })),
    );
    entries.sort_by_key(|it| it.at);
    let left_out = entries.drain(..entries.len().saturating_sub(SHOWN)).len();

    let origin = entries.first().map(|it| it.at).unwrap_or_default();
    let start = |it: &Entry| (it.at - origin).as_seconds_f64();
    let length =
        entries.iter().map(|it| start(it) + it.seconds.unwrap_or(0.0)).fold(0.001, f64::max);
    for it in &mut entries {
        it.width = (100.0 * it.seconds.unwrap_or(0.0) / length).max(NARROWEST);
        it.x = (100.0 * start(it) / length).min(100.0 - it.width);
    }
    Timeline { entries, left_out }
}
