//! Who is running what, and evicting a worker that has vanished.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use axum::{Router, extract::Path, response::Response, routing::get};
use federation_sdk::QueueName;
use serde_json::{Value, json};

use crate::{
    ops::workers::{self, Eviction, State, Worker, Workers},
    text::shell_word,
    web::{
        app::App,
        cache::Wait,
        failure::Failure,
        fields::Fields,
        filters::counted,
        links::path,
        page::{Page, Section},
        paging::Paging,
        view::{Confirmation, Done, View},
    },
};

const LIST: &str = "/workers";
const WORKERS_A_PAGE: usize = 50;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route(LIST, get(list))
        .route("/workers/{id}", get(show))
        .route("/workers/{id}/evict", get(ask_evict).post(evict))
}

/// The silent ones first, and the others by name, so that rows stay where they are.
pub(super) fn by_urgency(found: Option<&Workers>) -> Vec<&Worker> {
    let mut workers: Vec<_> = found.into_iter().flat_map(|it| &it.workers).collect();
    workers.sort_by_key(|worker| worker.state != State::Silent);
    workers
}

/// A line of a table of workers, with the job that has run longest.
pub(super) fn row(worker: &Worker) -> Value {
    json!({
        "name": worker.name, "id": worker.id, "short_id": worker.short_id(),
        "state": worker.state, "reason": worker.reason, "cause": worker.cause, "queues": worker.queues,
        "slots": worker.slots, "busy": worker.jobs.len(), "job": worker.jobs.first(),
    })
}

async fn list(view: View, fields: Fields) -> Result<Response, Failure> {
    let (queue, state): (Option<QueueName>, Option<State>) =
        (fields.parse("queue")?, fields.parse("state")?);
    let is_of_queue = |it: &&Worker| queue.as_ref().is_none_or(|q| it.queues.contains(q.as_str()));
    let is_in_state = |it: &&Worker| state.is_none_or(|state| it.state == state);
    let found = view.readings().workers(view.wait()).await;
    if view.is_api() {
        let all = found.current()?.workers.iter();
        return view.json(&Vec::from_iter(all.filter(is_of_queue).filter(is_in_state)));
    }
    let mut workers = by_urgency(found.get());
    workers.retain(is_of_queue);
    let (total, mut states) = (workers.len(), BTreeMap::from_iter(state.map(|it| (it, 0))));
    workers.iter().for_each(|worker| *states.entry(worker.state).or_default() += 1);
    workers.retain(is_in_state);
    match fields.text("sort") {
        None => {}
        Some("name") => workers.sort_by_key(|it| &it.name),
        Some("state") => workers.sort_by_key(|it| it.state),
        Some("busy") => workers.sort_by_key(|it| Reverse(it.jobs.len())),
        Some("longest") => workers
            .sort_by_key(|it| (it.jobs.is_empty(), it.jobs.first().map(|job| job.started_at))),
        Some(_) => return Err(Failure::bad_request("`sort` is name, state, busy or longest")),
    }
    let (shown, paging) = Paging::of(&workers, WORKERS_A_PAGE, &fields)?;
    let values = json!({
        "workers": found.get().map(|_| Vec::from_iter(shown.iter().map(|it| row(it)))),
        "total": total, "states": Vec::from_iter(states), "state": state, "queue": queue,
        "paging": paging, "sort": fields.text("sort"),
    });
    Page::new("workers.html", "Workers")
        .section(Section::Workers)
        .command(queue.map_or("fedctl workers".into(), |queue| format!("fedctl workers {queue}")))
        .workers(&found)
        .render(&view, values)
}

fn find<'a>(found: &'a Workers, id: &str) -> Result<&'a Worker, Failure> {
    let worker = found.workers.iter().find(|worker| worker.id == id);
    // It has that id while its report cannot be read.
    let worker = worker.or_else(|| found.workers.iter().find(|worker| worker.process == id));
    worker.ok_or_else(|| Failure::not_found("there is no such worker, or it has stopped"))
}

async fn show(view: View, Path(id): Path<String>) -> Result<Response, Failure> {
    let found = view.readings().workers(view.wait()).await;
    if view.is_api() {
        return view.json(find(found.current()?, &id)?);
    }
    let worker = found.get().and_then(|it| find(it, &id).ok());
    let page = Page::new("worker.html", worker.map_or("Worker", |it| &it.name));
    let page = page.section(Section::Workers).command("fedctl workers").workers(&found);
    // A worker may be missing only because a server is away.
    if page.is_complete() {
        find(found.current()?, &id)?;
    }
    page.render(&view, json!({"worker": worker}))
}

async fn ask_evict(view: View, Path(id): Path<String>) -> Result<Response, Failure> {
    let found = view.readings().workers(Wait::UntilRead).await;
    let worker = find(found.current()?, &id)?;
    let jobs = counted(worker.jobs.len() as u64, "job");
    let consequence = match worker.state {
        State::Silent if worker.is_gone => {
            "The broker has taken its jobs back. This only takes it off the list.".to_owned()
        }
        State::Silent => format!(
            "It has stopped reporting, with {jobs} running. This closes its connections, and the \
             broker gives its jobs to others. If it is alive after all, they may run twice."
        ),
        State::Unknown => "It does not report, so it may be alive. This closes its connections, \
                           and any jobs that it has may run twice."
            .to_owned(),
        _ => format!(
            "It is alive, with {jobs} running. This closes its connections, so its jobs may run \
             twice, and it will connect again. It is safer to stop its process."
        ),
    };
    let force = (worker.state != State::Silent).then(|| ("force", "true".to_owned()));
    let flag = if force.is_some() { " --force" } else { "" };
    view.confirm(Confirmation {
        question: format!("Evict {}?", worker.name),
        consequence,
        button: "Evict 1 worker".into(),
        back: path(&["workers", &id]),
        fields: force.into_iter().collect(),
        command: format!("fedctl workers evict {}{flag}", shell_word(worker.short_id())),
    })
}

async fn evict(view: View, Path(id): Path<String>, fields: Fields) -> Response {
    view.act(LIST, async {
        fields.only(&["force"])?;
        let force = fields.flag("force")?;
        let evictions = workers::evict(view.config(), view.actor(), &id, force).await?;
        let sentences: Vec<_> = evictions.iter().map(Eviction::to_string).collect();
        Done::new(sentences.join(" "), &evictions)
    })
    .await
}
