//! The front page: what needs a person, and then what is going on.

use std::{sync::Arc, time::Duration};

use axum::{Router, response::Response, routing::get};
use serde_json::json;

use super::{batches, queues};
use crate::{
    doctor,
    ops::{doctor::Report, status::Fleet, workers::State},
    web::{
        app::App,
        cache::Wait,
        concerns::{self, Concern},
        failure::Failure,
        page::{Page, Section},
        view::View,
    },
};

const MAX_BATCHES: usize = 10;
/// How long the API waits for a dead-letter queue's first snapshot.
const SNAPSHOT_WAIT: Duration = Duration::from_secs(20);

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/overview", get(show)).route("/doctor", get(findings))
}

pub async fn show(view: View) -> Result<Response, Failure> {
    let (readings, wait) = (view.readings(), view.wait());
    // These two may take long, and the page is of use without them.
    let aside = if view.is_api() { wait } else { Wait::Never };
    let (fleet, batches, workers, schedules, findings, _) = tokio::join!(
        readings.fleet(wait),
        readings.batches(wait),
        readings.workers(wait),
        readings.schedules(wait),
        readings.findings(aside),
        readings.health(aside),
    );
    let reports: Vec<_> = batches.get().into_iter().flatten().map(|it| &it.report).collect();
    let mut found: Vec<_> = readings.outages().iter().map(concerns::of_server).collect();
    found.extend(reports.iter().flat_map(|report| concerns::of_batch(report)));
    if let Some(fleet) = fleet.get() {
        found.extend(concerns::of_queues(&fleet.queues, fleet, &reports));
        found.extend(dead_jobs(&view, fleet).await);
    }
    found.extend(workers.get().into_iter().flat_map(|it| concerns::of_workers(&it.workers)));
    found.extend(schedules.get().into_iter().flatten().filter_map(concerns::of_schedule));
    found.extend(findings.get().into_iter().flat_map(|it| concerns::of_findings(it)));
    found.sort_by_key(|concern| (concern.severity, concern.kind));

    let page = Page::new("overview.html", "Overview").section(Section::Overview);
    let page = page.fleet(&fleet).workers(&workers).reading(&batches).reading(&schedules);
    let page = page.aside(&findings);
    let is_complete = page.is_complete() && findings.get().is_some();
    if view.is_api() {
        return view.json(&json!({"concerns": found, "is_complete": is_complete}));
    }
    let going = batches.get().into_iter().flatten().rev().filter(|it| it.report.status.pending > 0);
    let rows = going.clone().take(MAX_BATCHES).map(|it| batches::row(it, fleet.get()));
    let is_present = |state: &State| *state != State::Silent;
    let values = json!({
        "concerns": found,
        "is_complete": is_complete,
        "batches": rows.collect::<Vec<_>>(),
        "batches_going": going.count(),
        "queues": fleet.get().map(queues::rows_in_use_first),
        "totals": fleet.get().map(queues::totals),
        "workers": workers.get().map(|it| it.workers.iter().map(|it| it.state).filter(is_present).count()),
    });
    page.command("fedctl status").command("fedctl doctor").render(&view, values)
}

async fn dead_jobs(view: &View, fleet: &Fleet) -> Vec<Concern> {
    let (snapshots, mut found) = (&view.app().snapshots, Vec::new());
    for row in &fleet.domains {
        let count = u64::from(row.dead.unwrap_or(0));
        let had_some = snapshots.all().iter().any(|(it, last)| *it == row.domain && last.total > 0);
        if count > 0 || had_some {
            let dlq = match view.is_api() {
                true => snapshots.first_view(&row.domain, SNAPSHOT_WAIT).await,
                false => snapshots.view(&row.domain),
            };
            found.extend(concerns::of_dead_jobs(&row.domain, count, dlq.snapshot.as_deref()));
        }
    }
    found
}

async fn findings(view: View) -> Result<Response, Failure> {
    let findings = view.readings().findings(view.wait()).await;
    if view.is_api() {
        return view.json(&Report::of(findings.current()?));
    }
    let groups = findings.get().map(|all| {
        let group = |(finding, objects)| json!({"finding": finding, "objects": objects});
        doctor::grouped(all).into_iter().map(group).collect::<Vec<_>>()
    });
    Page::new("doctor.html", "Doctor")
        .section(Section::Overview)
        .command("fedctl doctor")
        .aside(&findings)
        .render(&view, json!({"groups": groups, "age": findings.age.as_secs()}))
}
