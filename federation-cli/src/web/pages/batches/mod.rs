//! Batches: how far, how long, how costly, and why one is stalled.

mod charts;
mod controls;
mod reruns;

use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    response::Response,
    routing::{get, post},
};
use chrono::{DateTime, Utc};
use federation_sdk::admin::{JobFilter, JobOrder, ListedState};
use serde_json::{Value, json};

use super::jobs;
use crate::{
    ops::{
        batches::{BatchReport, BatchSummary, Stall},
        concerns,
        status::Fleet,
    },
    text::batch_command,
    web::{
        app::App,
        buttons,
        cache::{Reading, Wait},
        failure::Failure,
        fields::Fields,
        links::{name_in, path},
        page::{Page, Section},
        paging::Paging,
        view::View,
    },
};

/// How many of a batch's dearest jobs, or of a pilot's results, its page shows.
const SAMPLES: u32 = 5;
const BATCHES_A_PAGE: usize = 50;
const CAUSES_A_PAGE: usize = 20;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/batches", get(list))
        .route("/batches/{name}", get(show))
        .route("/batches/{name}/timeline", get(timeline))
        .route("/batches/{name}/spend", get(spend))
        .route("/batches/{name}/pause", post(controls::pause))
        .route("/batches/{name}/resume", post(controls::resume))
        .route("/batches/{name}/limits", post(controls::replace_limits))
        .route("/batches/{name}/cancel", get(controls::ask_cancel).post(controls::cancel))
        .route("/batches/{name}/rerun", post(reruns::start))
        .route("/batches/{name}/diff", get(reruns::diff))
}

pub(super) fn reports(batches: &Reading<Vec<BatchSummary>>) -> impl Iterator<Item = &BatchReport> {
    batches.get().into_iter().flatten().map(|it| &it.report)
}

/// The word on its badge.
fn state(report: &BatchReport) -> &'static str {
    match &report.status {
        status if status.quote.is_some() => "pilot done",
        status
            if report.stalls.iter().any(|it| matches!(it, Stall::Failing { .. }))
                && status.paused.is_none() =>
        {
            "failing"
        }
        _ => report.state().name(),
    }
}

/// A line of a table of batches.
pub(super) fn row(batch: &BatchSummary, fleet: Option<&Fleet>) -> Value {
    let report = batch.report.in_fleet(fleet);
    let BatchReport { name, status, .. } = &report;
    json!({
        "name": name, "state": state(&report),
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
            |it: &BatchSummary| BatchSummary { report: it.report.in_fleet(fleet.get()), ..*it };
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
        return view.json(&batch.current()?.in_fleet(fleet.get()));
    }
    let dearest = JobFilter::default().with_batch(name);
    let (batch, tallies, fleet, spend, dearest) = tokio::join!(
        readings.batch(name, wait),
        readings.timeline(name, wait),
        readings.fleet(wait),
        readings.spend(name, wait),
        jobs::first(&view, dearest, JobOrder::Cost, SAMPLES),
    );
    batch.unless_refused()?;
    let mut values = json!({"name": name});
    if let Some(report) = &batch.get().map(|it| it.in_fleet(fleet.get())) {
        let (status, mut found) = (&report.status, concerns::of_batch(report));
        if let Some(fleet) = fleet.get() {
            found.extend(concerns::of_queues(concerns::stopped_stages(report, fleet), fleet, &[]));
        }
        let (causes, paging) = Paging::of(&status.causes, CAUSES_A_PAGE, &fields)?;
        let mut samples = None;
        if let Some(last) = status.queues.iter().rfind(|it| it.done > 0 && status.quote.is_some()) {
            let mut done = JobFilter::default().with_batch(name).with_state(ListedState::Done);
            done.queue = last.queue.parse().ok();
            samples = jobs::first(&view, done, JobOrder::Oldest, SAMPLES).await;
        }
        let read_at = Utc::now() - batch.age;
        values = json!({
            "name": name, "batch": report, "state": state(report), "concerns": buttons::shown(&found),
            "path": path(&["batches", name]), "causes": causes, "paging": paging, "seen_limits": controls::seen_limits(status),
            "submitted_at": tallies.get().and_then(|it| it.first()).map(|it| it.at),
            "chart": tallies.get().and_then(|it| charts::progress(report, read_at, it)),
            "spend": spend.get().map(|it| &it.steps), "spend_age": spend.age.as_secs(),
            "spend_chart": spend.get().zip(tallies.get().and_then(|it| it.first())).and_then(|(spend, first)| charts::spend(status, first.at, spend)),
            "dearest": dearest, "samples": samples,
        });
    }
    let page = Page::new("batch.html", &format!("Batch {name}")).section(Section::Batches);
    let page = page.reading(&batch).aside(&tallies).aside(&spend);
    page.command(batch_command("status", name))
        .command(batch_command("spend", name))
        .render(&view, values)
}

async fn spend(view: View, Path(name): Path<String>) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Batches, "Batches");
    }
    view.json(view.readings().spend(name_in(&name), Wait::UntilRead).await.current()?)
}

async fn timeline(view: View, Path(name): Path<String>) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Batches, "Batches");
    }
    view.json(view.readings().timeline(name_in(&name), Wait::UntilRead).await.current()?)
}
