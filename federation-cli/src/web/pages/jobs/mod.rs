//! Jobs. This file has the page of one: what the ledger, the workers' reports and the dead-letter queues know of it.

mod list;
mod timeline;

use std::sync::Arc;

use axum::{Router, extract::Path, http::StatusCode, response::Response, routing::get};
use federation_sdk::{Domain, Envelope, JobId, JobState, QueueName};
use serde::Serialize;
use serde_json::{Value, json};

pub(super) use self::list::first;
use super::dead;
use crate::{
    ops::{
        dlq::{self, Filter, Listed},
        jobs::{self, JobHistory},
        workers::{RunningJob, Workers},
    },
    text::shell_word,
    web::{
        app::App,
        cache::Reading,
        failure::Failure,
        fields::Fields,
        filters::counted,
        json_text::indented,
        links::{path, with_query},
        page::{Page, Section},
        view::{Confirmation, Done, View},
    },
};

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/jobs", get(list::show))
        .route("/jobs/cancel", get(list::ask_cancel).post(list::cancel))
        .route("/jobs/retry", get(list::ask_retry).post(list::retry))
        .route("/jobs/{id}", get(show))
        .route("/jobs/{id}/cancel", get(ask_cancel).post(cancel))
}

#[derive(Serialize)]
pub(super) struct DeadLetter {
    domain: Domain,
    snapshot: u64,
    #[serde(flatten)]
    pub job: Listed,
}

#[derive(Serialize)]
pub(super) struct Run<'a> {
    worker: &'a str,
    #[serde(flatten)]
    pub job: &'a RunningJob,
}

/// For a job of the ledger, it has the fields of `fedctl job --json`.
#[derive(Serialize)]
struct Found<'a> {
    #[serde(flatten)]
    known: Known<'a>,
    /// Every batch that has a job with this id.
    batches: Vec<&'a str>,
    run: Option<Run<'a>>,
    dead_letter: Option<DeadLetter>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Known<'a> {
    Ledger(&'a JobHistory),
    Plain { id: JobId, queue: Option<String>, state: JobState },
}

pub(super) fn dead_letter(dlqs: &[(Domain, dlq::View)], filter: &Filter) -> Option<DeadLetter> {
    dlqs.iter().find_map(|(domain, dlq)| {
        let snapshot = dlq.snapshot.as_ref()?;
        let job = snapshot.jobs(filter, 0, 1).pop()?;
        Some(DeadLetter { domain: domain.clone(), snapshot: snapshot.version, job })
    })
}

pub(super) fn run_of(workers: &Reading<Workers>, id: JobId) -> Option<Run<'_>> {
    workers.get()?.workers.iter().find_map(|worker| {
        Some(Run { worker: &worker.name, job: worker.jobs.iter().find(|job| job.id == id)? })
    })
}

async fn histories(view: &View, id: JobId) -> Reading<Vec<JobHistory>> {
    if !view.has_database() {
        return Reading::of(Vec::new());
    }
    let config = view.config().clone();
    let read = move || async move {
        let mut histories = jobs::job_histories(&config, id).await?;
        for history in &mut histories {
            history.logs = jobs::job_logs(&config, history).await?;
            history.calls = jobs::job_calls(&config, history).await?;
        }
        Ok(histories)
    };
    view.app().jobs.get(id, view.wait(), read).await
}

/// The dead-letter queues that may hold the job.
async fn dlqs(view: &View, history: Option<&JobHistory>) -> Vec<(Domain, dlq::View)> {
    let Some(history) = history else {
        return dead::look_at_all(view, view.readings().fleet(view.wait()).await.get()).await;
    };
    match history.queue.parse::<QueueName>() {
        Ok(queue) if history.state == JobState::Dead.name() => {
            vec![(queue.domain(), dead::look(view, &queue.domain()).await)]
        }
        _ => Vec::new(),
    }
}

/// Of the batches that have a job, the page opens the one in which it most needs a look.
fn interest(state: &str) -> u8 {
    match state {
        "running" => 3,
        "dead" => 2,
        "done" | "cancelled" | "sent" => 0,
        _ => 1,
    }
}

async fn show(view: View, Path(id): Path<String>, fields: Fields) -> Result<Response, Failure> {
    let id: JobId = id.parse()?;
    let (histories, workers) =
        tokio::join!(histories(&view, id), view.readings().workers(view.wait()));
    let all = histories.get().map_or(&[][..], Vec::as_slice);
    let named = fields.exact("batch");
    let history = all.iter().find(|it| it.batch.as_deref() == named);
    if let (None, Some(named), [_, ..]) = (history, named, all) {
        return Err(Failure::not_found(format!("job {id} is not in batch {named}")));
    }
    let history = history.or_else(|| all.iter().max_by_key(|it| interest(&it.state)));
    let dlqs = dlqs(&view, history).await;
    let batch = history.and_then(|it| it.batch.clone());
    let dead_letter = dead_letter(&dlqs, &Filter { id: Some(id), batch, group: None });
    let run = run_of(&workers, id).filter(|_| history.is_none_or(|it| it.state == "running"));
    let plain = |queue, state| Known::Plain { id, queue, state };
    let known = history
        .map(Known::Ledger)
        .or_else(|| Some(plain(Some(run.as_ref()?.job.queue.clone()), JobState::Running)))
        .or_else(|| Some(plain(dead_letter.as_ref()?.job.queue.clone(), JobState::Dead)));
    let batches = all.iter().filter_map(|it| it.batch.as_deref()).collect();
    let found = known.map(|known| Found { known, batches, run, dead_letter });
    let troubles: Vec<_> = dlqs.iter().filter_map(|(_, dlq)| dead::trouble(dlq)).collect();
    if view.is_api() {
        histories.current()?;
        let absent =
            || Failure::not_found(format!("job {id} is not in the ledger, running or dead"));
        return view.json(&found.ok_or_else(|| troubles.first().cloned().unwrap_or_else(absent))?);
    }
    let page =
        Page::new("job.html", &format!("Job {id}")).section(Section::Jobs).reading(&histories);
    let page = troubles.iter().fold(page, Page::trouble);
    let is_unread =
        histories.current().is_err() || dlqs.iter().any(|(_, it)| it.snapshot.is_none());
    let Some(found) = found else {
        let page = page.status(if is_unread { StatusCode::OK } else { StatusCode::NOT_FOUND });
        let data = json!({"id": id, "is_unread": is_unread});
        return page.command(format!("fedctl job {id}")).render(&view, data);
    };
    let command = match (&found.known, &found.dead_letter) {
        (Known::Ledger(_), _) => format!("fedctl job {id}"),
        (_, Some(dead)) => format!("fedctl dlq show {} --id {id}", dead.domain),
        (_, None) => "fedctl workers".to_owned(),
    };
    let domain = dlqs.first().map(|(domain, _)| domain);
    let data =
        json!({"id": id, "job": readable(&found)?, "domain": domain, "is_unread": is_unread});
    page.command(command).render(&view, data)
}

/// The job with its JSON as text, since a template would round large numbers.
fn readable(found: &Found<'_>) -> Result<Value, Failure> {
    let Found { known, batches, run, dead_letter } = found;
    let mut job = match known {
        Known::Ledger(it) => {
            let envelope = Envelope::decode(it.body.as_bytes()).ok();
            let state = match &*it.state {
                _ if it.is_retrying => "retrying",
                "held" | "queued" => "pending",
                state => state,
            };
            json!({
                "is_in_ledger": true, "batch": it.batch, "queue": it.queue, "state": state, "is_batch_cancelled": it.is_batch_cancelled,
                "waiting_for": it.waiting_for, "reason": it.reason, "error": it.error, "key": it.key,
                "priority": it.priority, "run_at": it.run_at, "cancelled_at": it.cancelled_at,
                "progress": it.progress, "cost": it.cost, "parent_id": it.parent_id,
                "last_step": it.last_step, "children": it.children, "joins": it.joins,
                "timeline": timeline::of(it),
                "waits": it.waits, "logs": it.logs,
                "payload": indented(envelope.as_ref().map_or(&it.body, |it| it.payload_json())),
                "result": it.result.as_ref().map(|result| indented(result.get())),
                "checkpoint": it.checkpoint.as_deref().map(indented),
            })
        }
        Known::Plain { queue, state, .. } => {
            let dead = dead_letter.as_ref().map(|it| &it.job).filter(|_| run.is_none());
            let details = dead.and_then(|it| it.details.as_ref());
            json!({
                "queue": queue, "state": state, "reason": dead.and_then(|it| it.reason),
                "error": details.map(|it| &it.error), "payload": dead.and_then(dead::payload_text),
                "parent_id": details.and_then(|it| it.parent_id),
                "progress": run.as_ref().and_then(|run| run.job.progress.as_ref()),
            })
        }
    };
    job["batches"] = json!(batches);
    job["run"] = serde_json::to_value(run)?;
    if let (Some(letter), None) = (dead_letter, run) {
        job["dead_letter"] = dead::shown_job(&letter.job);
        job["dead_letter"]["domain"] = json!(letter.domain);
        job["dead_letter"]["snapshot"] = letter.snapshot.into();
    }
    Ok(job)
}

pub(super) fn page(id: &str, batch: Option<&str>) -> String {
    with_query(&path(&["jobs", id]), &[("batch", batch.map(Into::into))])
}

async fn ask_cancel(
    view: View,
    Path(id): Path<String>,
    fields: Fields,
) -> Result<Response, Failure> {
    let id: JobId = id.parse()?;
    let batch = fields.filter("batch")?;
    let jobs = counted(jobs::cancellable_jobs(view.config(), id, batch.as_deref()).await?, "job");
    let flag = batch.as_ref().map(|it| format!(" --batch={}", shell_word(it))).unwrap_or_default();
    view.confirm(Confirmation {
        question: format!("Cancel {jobs}?"),
        consequence: "This covers the job and all under it that have not ended. One that has \
                      not started never runs, and one that is running is told to stop."
            .into(),
        button: format!("Cancel {jobs}"),
        back: page(&id.to_string(), batch.as_deref()),
        fields: batch.map(|it| ("batch", it)).into_iter().collect(),
        command: format!("fedctl cancel {id}{flag}"),
    })
}

async fn cancel(view: View, Path(id): Path<String>, fields: Fields) -> Response {
    view.act(&page(&id, fields.exact("batch")), async {
        fields.only(&["batch"])?;
        let (id, batch) = (id.parse()?, fields.filter("batch")?);
        let cancelled = jobs::cancel(view.config(), view.actor(), id, batch.as_deref()).await?;
        let jobs = counted(cancelled.jobs, "job");
        match (cancelled.state, cancelled.jobs) {
            (None, _) => Err(Failure::not_found("only a job of the ledger can be cancelled")),
            (Some(JobState::Running), 0) => {
                Done::new("It had been told to stop already.", &cancelled).map(Done::warning)
            }
            (Some(JobState::Dead), 0) => {
                Done::new("It stays dead, and a replay will not run it.", &cancelled)
            }
            (Some(state), 0) => {
                Done::new(format!("Nothing was left to cancel: it is {state}."), &cancelled)
                    .map(Done::warning)
            }
            (Some(JobState::Running), _) => {
                Done::new(format!("Cancelled {jobs}. Its run has been told to stop."), &cancelled)
            }
            (Some(_), _) => Done::new(format!("Cancelled {jobs}."), &cancelled),
        }
    })
    .await
}
