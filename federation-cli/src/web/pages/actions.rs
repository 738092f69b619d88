//! How far a replay or a deletion has come, and how its jobs ended.

use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use federation_sdk::PauseReason;
use serde_json::json;

use super::dead::Scope;
use crate::{
    ops::{batches::BatchReport, concerns, dlq::Signal},
    text::shell_word,
    web::{
        app::App,
        buttons,
        failure::Failure,
        fields::NoFields,
        links::path,
        page::{Page, Section},
        view::{Done, View},
    },
};

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/actions", get(list))
        .route("/actions/{id}", get(show))
        .route("/actions/{id}/{signal}", post(signal))
}

fn unknown() -> Failure {
    Failure::not_found(
        "there is no such action: the dashboard remembers its last 100, until it is restarted",
    )
}

async fn list(view: View) -> Result<Response, Failure> {
    match view.is_api() {
        true => view.json(&view.app().actions.list()),
        false => Ok(view.redirect("/dead").into_response()),
    }
}

async fn show(view: View, Path(id): Path<String>) -> Result<Response, Failure> {
    let action = view.app().actions.get(&id).ok_or_else(unknown)?;
    if view.is_api() {
        return view.json(&action);
    }
    let scope = Scope { domain: action.domain.clone(), filter: action.filter.clone() };
    let (noun, words) = match action.rate {
        Some(rate) => {
            // A shell refuses these placeholders, so a pasted command cannot store them.
            let whole = action.replaces_payload.then(|| "<field>".to_owned());
            let fields = action.set.iter().map(|it| shell_word(it).to_string()).chain(whole);
            let set = fields.map(|field| format!(" --set {field}=<value>"));
            ("Replay", format!("replay-dlq{} --rate {rate}", set.collect::<String>()))
        }
        None => ("Deletion", "dlq purge".to_owned()),
    };
    // Its jobs end only while their batches and queues go on.
    let (fleet, batches) =
        tokio::join!(view.readings().fleet(view.wait()), view.readings().batches(view.wait()));
    let is_involved = |it: &&BatchReport| {
        let has_stage = it
            .status
            .queues
            .iter()
            .any(|stage| stage.queue.split('.').next() == Some(action.domain.as_str()));
        let is_stopped = it.status.paused.is_some_and(|reason| reason != PauseReason::MaxDead);
        is_stopped && action.filter.batch.as_ref().map_or(has_stage, |name| *name == it.name)
    };
    let mut obstacles: Vec<_> = super::batches::reports(&batches)
        .filter(is_involved)
        .flat_map(concerns::of_batch)
        .collect();
    if let Some(fleet) = fleet.get() {
        obstacles.extend(concerns::of_queues(
            fleet.queues.iter().filter(|it| it.queue.domain() == action.domain),
            fleet,
            &[],
        ));
    }
    Page::new("action.html", &format!("{noun} in {}", action.domain))
        .section(Section::Dead)
        .command(scope.command(&words))
        .render(&view, json!({"action": action, "concerns": buttons::shown(&obstacles)}))
}

async fn signal(view: View, Path((id, signal)): Path<(String, String)>, _: NoFields) -> Response {
    view.act(&path(&["actions", &id]), async {
        let (signal, text) = match &*signal {
            "stop" => {
                (Signal::Stop, "Stopping. The jobs that it has not taken stay where they are.")
            }
            "proceed" => (Signal::Proceed, "Sending the rest without waiting for the trial."),
            "dismiss" => (Signal::Dismiss, "Stopped watching. The jobs that were sent go on."),
            _ => return Err(Failure::not_found("an action takes stop, proceed or dismiss")),
        };
        let action = view.app().actions.signal(&id, signal).ok_or_else(unknown)?;
        match action.is_running() {
            true => Done::new(text, &action),
            false => Done::new("It had ended already.", &action).map(Done::warning),
        }
    })
    .await
}
