//! Batches: how far, how long, how costly, and why one is stalled.

use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    response::Response,
    routing::{get, post},
};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::{
    ops::{
        batches::{self, BatchReport, BatchState, BatchSummary, Limits, Tally},
        status::Fleet,
    },
    text::shell_word,
    web::{
        app::App,
        cache::Wait,
        chart::{Chart, Series, Stroke},
        concerns,
        failure::Failure,
        fields::{Fields, NoFields},
        filters::{counted, number},
        links::{name_in, path},
        page::{Page, Section},
        paging::Paging,
        view::{Confirmation, Done, View},
    },
};

const BATCHES_A_PAGE: usize = 50;
const CAUSES_A_PAGE: usize = 20;
/// A forecast is drawn for at most this many times the batch's age, so that the past stays legible.
const MAX_FORECAST: f64 = 3.0;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/batches", get(list))
        .route("/batches/{name}", get(show))
        .route("/batches/{name}/timeline", get(timeline))
        .route("/batches/{name}/pause", post(pause))
        .route("/batches/{name}/resume", post(resume))
        .route("/batches/{name}/cancel", get(ask_cancel).post(cancel))
}

/// The report with the stalls of its queues, from the reading of the fleet that all pages share.
fn explained(report: &BatchReport, fleet: Option<&Fleet>) -> BatchReport {
    report.clone().with_conditions(|queue| {
        fleet?.queues.iter().find(|row| row.queue == *queue).map(|row| &row.condition)
    })
}

/// A line of a table of batches.
pub(super) fn row(batch: &BatchSummary, fleet: Option<&Fleet>) -> Value {
    let report = explained(&batch.report, fleet);
    let BatchReport { name, status, .. } = &report;
    json!({
        "name": name, "state": report.state().name(),
        "created_at": DateTime::<Utc>::from(batch.created_at),
        "total": status.total, "done": status.done, "dead": status.dead,
        "cancelled": status.cancelled, "cost": status.cost, "budget": status.budget,
        "seconds_left": report.time_left().map(|left| left.as_secs()),
    })
}

async fn list(view: View, fields: Fields) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Batches, "Batches");
    }
    let (batches, fleet) =
        tokio::join!(view.readings().batches(view.wait()), view.readings().fleet(view.wait()));
    if view.is_api() {
        let summary =
            |it: &BatchSummary| BatchSummary { report: explained(&it.report, fleet.get()), ..*it };
        return view.json(&Vec::from_iter(batches.current()?.iter().map(summary)));
    }
    let mut all: Vec<_> = batches.get().into_iter().flatten().rev().collect();
    all.sort_by_key(|it| it.report.status.pending == 0);
    let (shown, paging) = Paging::of(&all, BATCHES_A_PAGE, &fields)?;
    let rows = batches.get().map(|_| Vec::from_iter(shown.iter().map(|it| row(it, fleet.get()))));
    Page::new("batches.html", "Batches")
        .section(Section::Batches)
        .command("fedctl batch list")
        .reading(&batches)
        .render(&view, json!({"batches": rows, "paging": paging}))
}

async fn show(view: View, Path(name): Path<String>, fields: Fields) -> Result<Response, Failure> {
    let (name, readings, wait) = (name_in(&name), view.readings(), view.wait());
    if !view.has_database() {
        return view.needs_database(Section::Batches, "Batches");
    } else if view.is_api() {
        let (batch, fleet) = tokio::join!(readings.batch(name, wait), readings.fleet(wait));
        return view.json(&explained(batch.current()?, fleet.get()));
    }
    let (batch, tallies, fleet) = tokio::join!(
        readings.batch(name, wait),
        readings.timeline(name, wait),
        readings.fleet(wait)
    );
    batch.unless_refused()?;
    let mut values = json!({"name": name});
    if let Some(report) = &batch.get().map(|it| explained(it, fleet.get())) {
        let (state, mut found) = (report.state(), concerns::of_batch(report));
        if let Some(fleet) = fleet.get() {
            let stages = concerns::stopped_stages(report, fleet);
            found.extend(concerns::of_queues(stages, fleet, &[]));
        }
        let (causes, paging) = Paging::of(&report.status.causes, CAUSES_A_PAGE, &fields)?;
        let read_at = Utc::now() - batch.age;
        values = json!({
            "name": name, "batch": report, "state": state.name(), "concerns": found,
            "path": path(&["batches", name]), "causes": causes, "paging": paging,
            "submitted_at": tallies.get().and_then(|it| it.first()).map(|it| it.at),
            "chart": tallies.get().and_then(|it| chart(report, state, read_at, it)),
        });
    }
    let page = Page::new("batch.html", &format!("Batch {name}")).section(Section::Batches);
    page.reading(&batch).aside(&tallies).command(command("status", name)).render(&view, values)
}

fn command(verb: &str, name: &str) -> String {
    let end_of_flags = if name.starts_with('-') { "-- " } else { "" };
    format!("fedctl batch {verb} {end_of_flags}{}", shell_word(name))
}

/// The tallies are read less often than the report, which therefore gives the last point.
fn chart(
    report: &BatchReport,
    state: BatchState,
    read_at: DateTime<Utc>,
    tallies: &[Tally],
) -> Option<Chart> {
    let (status, mut tallies) = (&report.status, tallies.to_vec());
    let (first, last) = (*tallies.first()?, *tallies.last()?);
    let now = Tally { at: read_at.max(last.at), done: status.done, dead: status.dead };
    if now.done + now.dead == 0 {
        return None;
    } else if status.pending > 0 || last.done + last.dead < now.done + now.dead {
        tallies.push(now);
    }
    let left = report.time_left().filter(|it| state.is_running() && !it.is_zero());
    let forecast = left.and_then(|left| {
        let age = (now.at - first.at).to_std().ok()?;
        let share = (MAX_FORECAST * age.div_duration_f64(left)).min(1.0);
        let done = now.done + (status.pending as f64 * share) as u64;
        Some(vec![(now.at, now.done), (now.at + left.mul_f64(share), done)])
    });
    let done = tallies.iter().map(|it| (it.at, it.done)).collect();
    let dead = tallies.iter().filter(|_| now.dead > 0).map(|it| (it.at, it.dead)).collect();
    let series = [
        Series { label: "Done", stroke: Stroke::Main, points: done },
        Series { label: "Dead", stroke: Stroke::Dead, points: dead },
        Series {
            label: "Expected",
            stroke: Stroke::Forecast,
            points: forecast.unwrap_or_default(),
        },
    ];
    let [done, total, dead] = [now.done, status.total, now.dead].map(number);
    let description = format!("Progress over time, up to {done} of {total} done and {dead} dead");
    Chart::new(description, status.total, &series)
}

async fn timeline(view: View, Path(name): Path<String>) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Batches, "Batches");
    }
    view.json(view.readings().timeline(name_in(&name), Wait::UntilRead).await.current()?)
}

async fn pause(view: View, Path(name): Path<String>, _: NoFields) -> Response {
    let name = name_in(&name);
    view.act(&path(&["batches", name]), async {
        let report = batches::pause(view.config(), view.actor(), name).await?;
        let (pending, running) = (counted(report.status.pending, "job"), report.status.running);
        let finishing = match running {
            0 => String::new(),
            _ => format!(" The {} running will finish.", number(running)),
        };
        Done::new(format!("Paused batch {name}, with {pending} pending.{finishing}"), &report)
    })
    .await
}

async fn resume(view: View, Path(name): Path<String>, fields: Fields) -> Response {
    let name = name_in(&name);
    view.act(&path(&["batches", name]), async {
        fields.only(&["budget", "max_dead", "pilot"])?;
        let budget = fields.text("budget").map(Limits::parse_budget).transpose();
        let budget =
            budget.map_err(|it| Failure::bad_request(format!("`budget` is not valid: {it}")))?;
        let limits = Limits {
            weight: None,
            pilot: fields.parse("pilot")?,
            budget,
            max_dead: fields.parse("max_dead")?,
        };
        let report = batches::resume(view.config(), view.actor(), name, limits).await?;
        let pending = counted(report.status.pending, "job");
        let budget = limits.budget.map(|amount| format!(" and budget {amount}"));
        let max_dead = limits.max_dead.map(|jobs| format!(" and at most {jobs} dead"));
        let text = match budget.into_iter().chain(max_dead).collect::<String>() {
            limits if limits.is_empty() => format!("Resumed batch {name}, with {pending} pending."),
            limits => format!("Batch {name} goes on, with {pending} pending{limits}."),
        };
        Done::new(text, &report)
    })
    .await
}

async fn ask_cancel(view: View, Path(name): Path<String>) -> Result<Response, Failure> {
    let name = name_in(&name);
    let batch = view.readings().batch(name, Wait::UntilRead).await;
    let status = &batch.current()?.status;
    let pending = counted(status.pending, "pending job");
    view.confirm(Confirmation {
        question: format!("Cancel batch {name}?"),
        consequence: format!(
            "This cancels its {pending} and their follow-ups, for good. Running jobs are told to \
             stop, and what is done stays."
        ),
        button: format!("Cancel {}", counted(status.pending, "job")),
        back: path(&["batches", name]),
        fields: Vec::new(),
        command: command("cancel", name),
    })
}

async fn cancel(view: View, Path(name): Path<String>, _: NoFields) -> Response {
    let name = name_in(&name);
    view.act(&path(&["batches", name]), async {
        let report = batches::cancel(view.config(), view.actor(), name).await?;
        let status = &report.status;
        let text = format!(
            "Cancelled batch {name}: {} cancelled, {} running and told to stop, {} done before.",
            counted(status.cancelled, "job"),
            number(status.running),
            number(status.done),
        );
        Done::new(text, &report)
    })
    .await
}
