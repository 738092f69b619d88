//! The front page: what needs a person, and then what is going on.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::{
    Router,
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;

use super::{batches, queues};
use crate::{
    doctor::{self, Condition},
    ops::{
        batches::BatchSummary,
        concerns::{self, Concern},
        doctor::Report,
        status::Fleet,
        workers::{State, Workers},
    },
    text::plain,
    web::{
        app::App,
        buttons,
        cache::{Reading, Wait},
        failure::{Failure, Server},
        page::{Page, Section},
        view::View,
    },
};

/// For how long the doctor's findings vouch for the present.
const FINDINGS_LAST: Duration = Duration::from_secs(90);
const MAX_BATCHES: usize = 10;
/// How long the API waits for a dead-letter queue's first snapshot.
const SNAPSHOT_WAIT: Duration = Duration::from_secs(20);

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/overview", get(show)).route("/doctor", get(findings))
}

/// All that the front page is judged from.
struct Verdict {
    concerns: Vec<Concern>,
    is_complete: bool,
    page: Page,
    fleet: Reading<Fleet>,
    batches: Reading<Vec<BatchSummary>>,
    workers: Reading<Workers>,
}

async fn judge(view: &View, wait: Wait) -> Verdict {
    let readings = view.readings();
    // These two may take long, and the page is of use without them.
    let aside = if wait == Wait::UntilRead { wait } else { Wait::Never };
    let (fleet, batches, workers, schedules, findings, _) = tokio::join!(
        readings.fleet(wait),
        readings.batches(wait),
        readings.workers(wait),
        readings.schedules(wait),
        readings.findings(aside),
        readings.health(aside),
    );
    let mut found = concerns::of_work(fleet.get(), batches::reports(&batches));
    found.extend(readings.outages().iter().map(|outage| match outage.server {
        Some(Server::Database) => concerns::of_server("database", "Postgres", &outage.text),
        _ => concerns::of_server("broker", "The broker", &outage.text),
    }));
    if let Some(fleet) = fleet.get() {
        found.extend(dead_jobs(view, fleet, wait).await);
    }
    found.extend(workers.get().into_iter().flat_map(|it| concerns::of_workers(&it.workers)));
    found.extend(schedules.get().into_iter().flatten().filter_map(concerns::of_schedule));
    found.extend(findings.get().into_iter().flat_map(|it| concerns::of_findings(it)));
    concerns::sort(&mut found);

    let page = Page::new("overview.html", "Overview").section(Section::Overview);
    let page = page.fleet(&fleet).workers(&workers).reading(&batches).reading(&schedules);
    let page = page.aside(&findings);
    // A queue that does not answer may hide any stall.
    let is_answered = fleet
        .get()
        .is_some_and(|it| it.queues.iter().all(|row| row.condition != Condition::Unknown));
    let is_complete = page.is_complete()
        && is_answered
        && findings.get().is_some()
        && findings.age < FINDINGS_LAST;
    Verdict { concerns: found, is_complete, page, fleet, batches, workers }
}

/// The front page's verdict, for Prometheus.
pub async fn metrics(view: View) -> impl IntoResponse {
    let Verdict { concerns, is_complete, .. } = judge(&view, Wait::UntilRead).await;
    // JSON and Prometheus quote alike, since no name has a control character.
    let labels = |it: &Concern| {
        format!(
            "severity={},kind={},subject={}",
            json!(it.severity),
            json!(it.kind),
            json!(plain(&it.subject))
        )
    };
    let series: BTreeSet<_> =
        concerns.iter().map(|it| format!("federation_concern{{{}}} 1\n", labels(it))).collect();
    let text = format!(
        "# HELP federation_concern Something that the dashboard's front page lists.\n# TYPE federation_concern gauge\n{}\
         # HELP federation_checked Whether everything could be checked.\n# TYPE federation_checked gauge\nfederation_checked {}\n",
        String::from_iter(series),
        u8::from(is_complete),
    );
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}

pub async fn show(view: View) -> Result<Response, Failure> {
    let Verdict { concerns: found, is_complete, page, fleet, batches, workers } =
        judge(&view, view.wait()).await;
    let is_well = is_complete && concerns::are_none(&found);
    if view.is_api() {
        return view
            .json(&json!({"concerns": found, "is_complete": is_complete, "is_well": is_well}));
    }
    let going = batches.get().into_iter().flatten().rev().filter(|it| it.report.status.pending > 0);
    let rows = going.clone().take(MAX_BATCHES).map(|it| batches::row(it, fleet.get()));
    let is_present = |state: &State| *state != State::Silent;
    let values = json!({
        "concerns": buttons::shown(&found),
        "is_well": is_well,
        "is_complete": is_complete,
        "batches": rows.collect::<Vec<_>>(),
        "batches_going": going.count(),
        "queues": fleet.get().map(queues::rows_in_use_first),
        "totals": fleet.get().map(queues::totals),
        "workers": workers.get().map(|it| it.workers.iter().map(|it| it.state).filter(is_present).count()),
    });
    page.command("fedctl status").command("fedctl doctor").render(&view, values)
}

async fn dead_jobs(view: &View, fleet: &Fleet, wait: Wait) -> Vec<Concern> {
    let (snapshots, mut found) = (&view.app().snapshots, Vec::new());
    for row in &fleet.domains {
        let count = u64::from(row.dead.unwrap_or(0));
        let had_some = snapshots.all().iter().any(|(it, last)| *it == row.domain && last.total > 0);
        if count > 0 || had_some {
            let dlq = match wait == Wait::UntilRead {
                true => snapshots.first_view(&row.domain, SNAPSHOT_WAIT).await,
                false => snapshots.view(&row.domain),
            };
            found.extend(concerns::of_dead_jobs(&row.domain, count, dlq.snapshot.as_deref()));
        }
    }
    found
}

async fn findings(view: View) -> Result<Response, Failure> {
    let (readings, wait) = (view.readings(), view.wait());
    let (findings, fleet, batches) =
        tokio::join!(readings.findings(wait), readings.fleet(wait), readings.batches(wait));
    let work = concerns::of_work(fleet.get(), batches::reports(&batches));
    let with_work = |own: &Vec<_>| {
        Vec::from_iter(own.iter().cloned().chain(work.iter().filter_map(Concern::finding)))
    };
    if view.is_api() {
        return view.json(&Report::of(&with_work(findings.current()?)));
    }
    let groups = findings.get().map(with_work).map(|all| {
        let group = |(finding, objects)| json!({"finding": finding, "objects": objects});
        doctor::grouped(&all).into_iter().map(group).collect::<Vec<_>>()
    });
    Page::new("doctor.html", "Doctor")
        .section(Section::Overview)
        .command("fedctl doctor")
        .aside(&findings)
        .reading(&batches)
        .render(&view, json!({"groups": groups, "age": findings.age.as_secs()}))
}
