//! Queues: their depth over time, and pausing them.

use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    response::Response,
    routing::{get, post},
};
use federation_sdk::QueueName;
use serde_json::{Value, json};

use super::{batches, workers};
use crate::{
    ops::{
        concerns::{self, Overview},
        conditions::Condition,
        pauses::{self, PauseRequest, Paused, Scope, Until},
        status::{DepthSample, Fleet, Period, QueueRow},
    },
    text::span,
    web::{
        app::App,
        buttons,
        cache::Wait,
        chart::{Chart, Series, Stroke, Unit},
        failure::Failure,
        fields::Fields,
        filters::{counted, number},
        links::path,
        page::{Page, Section},
        view::{Done, View},
    },
};

const LIST: &str = "/queues";
const MAX_WORKERS: usize = 10;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route(LIST, get(list))
        .route("/pause", post(pause))
        .route("/resume", post(resume))
        .route("/queues/{name}", get(show))
        .route("/queues/{name}/history", get(history))
        .route("/queues/{name}/pause", post(pause))
        .route("/queues/{name}/resume", post(resume))
}

fn row(queue: &QueueRow) -> Value {
    let mut row = json!(queue);
    row["state"] = match &queue.condition {
        Condition::Working if queue.wrong_workers.is_some() => "wrong workers",
        Condition::Working if queue.retries.is_some() => "failing",
        condition => condition.name(),
    }
    .into();
    row["backlog"] = json!(queue.ready.is_some().then(|| queue.backlog()).or(queue.held));
    row
}

pub(super) fn rows(fleet: &Fleet) -> Vec<Value> {
    fleet.queues.iter().map(row).collect()
}

/// As `rows`, with the queues that have neither jobs nor workers last.
pub(super) fn rows_in_use_first(fleet: &Fleet) -> Vec<Value> {
    let mut queues: Vec<_> = fleet.queues.iter().collect();
    queues.sort_by_key(|it| (it.ready, it.held.unwrap_or(0), it.workers) == (Some(0), 0, Some(0)));
    queues.into_iter().map(row).collect()
}

/// Sums over the fleet. A new queue has no rate or running count yet, and adds nothing to those.
pub(super) fn totals(fleet: &Fleet) -> Value {
    let (queues, domains) = (fleet.queues.iter(), fleet.domains.iter());
    let backlog = |row: &QueueRow| Some(u64::from(row.ready?) + row.held.unwrap_or(0));
    json!({
        "backlog": queues.clone().map(backlog).sum::<Option<u64>>(),
        "running": queues.clone().filter_map(|row| row.running).reduce(|a, b| a + b),
        "rate": queues.filter_map(|row| row.rate).reduce(|a, b| a + b),
        "dead": domains.filter_map(|row| row.dead.map(u64::from)).reduce(|a, b| a + b),
    })
}

async fn list(view: View) -> Result<Response, Failure> {
    let fleet = view.readings().fleet(view.wait()).await;
    if view.is_api() {
        return status(&view, fleet.current()?, &[]).await;
    }
    let values = json!({
        "queues": fleet.get().map(rows), "domains": fleet.get().map(|it| &it.domains),
        "pause": fleet.get().and_then(|it| it.pause_of_all),
    });
    let page = Page::new("queues.html", "Queues").section(Section::Queues);
    page.command("fedctl status").fleet(&fleet).render(&view, values)
}

/// What `fedctl status --json` prints.
async fn status(view: &View, fleet: &Fleet, only: &[QueueName]) -> Result<Response, Failure> {
    let batches = view.readings().batches(view.wait()).await;
    view.json(&Overview::new(fleet, batches::reports(&batches), only))
}

fn missing(queue: &QueueName) -> Failure {
    Failure::not_found(format!("queue {queue} does not exist"))
}

async fn show(view: View, Path(name): Path<String>, fields: Fields) -> Result<Response, Failure> {
    let (queue, readings, wait): (QueueName, _, _) = (name.parse()?, view.readings(), view.wait());
    if view.is_api() {
        let fleet = readings.fleet(wait).await;
        return status(
            &view,
            &fleet.current()?.only(&queue).ok_or_else(|| missing(&queue))?,
            &[queue],
        )
        .await;
    }
    let period: Period = fields.parse("period")?.unwrap_or_default();
    let (fleet, samples, workers) = tokio::join!(
        readings.fleet(wait),
        readings.history(&queue, period, wait),
        readings.workers(wait)
    );
    let own = fleet.get().and_then(|it| it.only(&queue));
    if own.is_none() && fleet.current().is_ok_and(|it| it.management_error.is_none()) {
        return Err(missing(&queue));
    }
    let mut serving = workers::by_urgency(workers.get());
    serving.retain(|worker| worker.queues.contains(queue.as_str()));
    let values = json!({
        "name": queue, "period": period,
        "queue": own.as_ref().and_then(|it| it.queues.first()).map(row),
        "domain": own.as_ref().and_then(|it| it.domains.first()),
        "concerns": own.as_ref().map(|it| buttons::shown(&concerns::of_queues(&it.queues, it, &[]))),
        "chart": samples.get().and_then(|it| chart(it)),
        "workers": Vec::from_iter(serving.iter().take(MAX_WORKERS).map(|it| workers::row(it))),
        "worker_count": workers.get().map(|_| serving.len()),
    });
    let page = Page::new("queue.html", &format!("Queue {queue}")).section(Section::Queues);
    page.fleet(&fleet)
        .workers(&workers)
        .aside(&samples)
        .command(format!("fedctl status {queue}"))
        .render(&view, values)
}

fn chart(samples: &[DepthSample]) -> Option<Chart> {
    let line = |label: &str, stroke, count: fn(&DepthSample) -> u64| Series {
        label: label.into(),
        stroke,
        points: samples.iter().map(|it| (it.at, count(it) as f64)).collect(),
    };
    let most = samples.iter().map(|it| it.ready).max()?;
    let [first, most, last] = [samples.first()?.ready, most, samples.last()?.ready].map(number);
    Chart::new(
        format!("Waiting jobs over time: {first} at first, {most} at most, and {last} at last"),
        Unit::Jobs,
        0.0,
        &[
            line("Waiting", Stroke::Main, |it| it.ready),
            line("Running", Stroke::Second, |it| it.running),
        ],
    )
}

async fn history(
    view: View,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<Response, Failure> {
    let (queue, period) = (name.parse()?, fields.parse("period")?.unwrap_or_default());
    view.json(view.readings().history(&queue, period, Wait::UntilRead).await.current()?)
}

/// What an action's path names: one queue, or with no name all of them.
struct Target(Option<String>);

impl Target {
    fn page(&self) -> String {
        self.0.as_ref().map_or(LIST.to_owned(), |name| path(&["queues", name]))
    }

    fn scope(&self) -> Result<Scope, Failure> {
        Ok(match &self.0 {
            Some(name) => Scope::Queues(vec![name.parse()?]),
            None => Scope::All,
        })
    }

    async fn expect_seen(&self, view: &View, fields: &Fields) -> Result<(), Failure> {
        if fields.exact("seen").is_none() {
            return Ok(());
        }
        let pause = pauses::in_force(view.config(), self.0.as_deref()).await?;
        fields.expect_seen(
            &pause.map_or("none".into(), |id| id.to_string()),
            &format!("the pause of {}", self.words()),
        )
    }

    fn words(&self) -> &str {
        self.0.as_deref().unwrap_or("all queues")
    }
}

async fn pause(view: View, name: Option<Path<String>>, fields: Fields) -> Response {
    let target = Target(name.map(|Path(name)| name));
    view.act(&target.page(), async {
        fields.only(&["reason", "for"])?;
        target.expect_seen(&view, &fields).await?;
        let request = PauseRequest {
            scope: target.scope()?,
            reason: fields.text("reason").map(str::to_owned),
            length: fields.parse::<humantime::Duration>("for")?.map(Into::into),
            wait_until: Until::NoJobStarts,
        };
        let paused = pauses::pause(view.config(), view.actor(), &request, |_| ()).await?;
        let Paused { obedience, .. } = &paused;
        let text = format!(
            "Paused {}{}. {} obeyed, with {} still running.",
            target.words(),
            request.length.map(|it| format!(" for {}", span(it))).unwrap_or_default(),
            counted(obedience.obeyed as u64, "worker"),
            counted(obedience.running as u64, "job"),
        );
        let others: Vec<_> = obedience.disobeying.iter().map(|it| &*it.name).collect();
        let gap = match &obedience.doubt {
            _ if !others.is_empty() => format!("these did not obey: {}", others.join(", ")),
            Some(doubt) => doubt.clone(),
            None => return Done::new(text, &paused),
        };
        Ok(Done::new(format!("{text} The pause stays in force, but {gap}"), &paused)?.warning())
    })
    .await
}

async fn resume(view: View, name: Option<Path<String>>, fields: Fields) -> Response {
    let target = Target(name.map(|Path(name)| name));
    view.act(&target.page(), async {
        fields.only(&[])?;
        target.expect_seen(&view, &fields).await?;
        let resume = pauses::Resume::Only(target.scope()?);
        let report = pauses::resume(view.config(), view.actor(), &resume).await?;
        match (&report.resumed[..], report.still_paused.join(", ")) {
            ([], _) => Ok(Done::new("There was no pause to lift.", &report)?.warning()),
            (_, others) if others.is_empty() => {
                Done::new(format!("Resumed {}.", target.words()), &report)
            }
            (_, others) => {
                let text =
                    format!("Lifted the pause of all queues. These keep their own: {others}.");
                Ok(Done::new(text, &report)?.warning())
            }
        }
    })
    .await
}
