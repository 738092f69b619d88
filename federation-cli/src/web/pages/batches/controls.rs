//! The actions on one batch.

use axum::{extract::Path, http::StatusCode, response::Response};
use federation_sdk::BatchStatus;
use serde_json::json;

use crate::{
    ops::batches::{self, Limits},
    text::batch_command,
    web::{
        cache::Wait,
        failure::Failure,
        fields::{Fields, NoFields},
        filters::{counted, number},
        links::{name_in, path},
        view::{Confirmation, Done, View},
    },
};

/// The limits that a form gives.
pub(super) fn limits(fields: &Fields) -> Result<Limits, Failure> {
    Ok(Limits {
        weight: None,
        pilot: fields.count("pilot", "the number of records")?,
        budget: fields.typed("budget", "the budget", Limits::parse_budget)?,
        max_dead: fields.count("max_dead", "the limit of dead jobs")?,
    })
}

/// What the form of limits was drawn for.
pub(super) fn seen_limits(status: &BatchStatus) -> String {
    json!([status.budget, status.max_dead, status.paused]).to_string()
}

pub async fn pause(view: View, Path(name): Path<String>, _: NoFields) -> Response {
    let name = name_in(&name);
    view.act(&path(&["batches", name]), async {
        if batches::report(view.config(), name).await?.status.pending == 0 {
            return Err(Failure::new(
                StatusCode::CONFLICT,
                format!("batch {name} has ended, so there is nothing to pause"),
            ));
        }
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

pub async fn resume(view: View, Path(name): Path<String>, fields: Fields) -> Response {
    let name = name_in(&name);
    view.act(&path(&["batches", name]), async {
        fields.only(&["budget", "max_dead", "pilot"])?;
        let limits = limits(&fields)?;
        if fields.exact("seen").is_some() {
            let paused = json!(batches::report(view.config(), name).await?.status.paused);
            fields.expect_seen(paused.as_str().unwrap_or("none"), "the batch's pause")?;
        }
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

pub async fn ask_cancel(view: View, Path(name): Path<String>) -> Result<Response, Failure> {
    let name = name_in(&name);
    let batch = view.readings().batch(name, Wait::UntilRead).await;
    let status = &batch.current()?.status;
    if status.pending == 0 || status.is_cancelled {
        return Err(Failure::new(
            StatusCode::CONFLICT,
            format!("batch {name} has ended, so there is nothing to cancel"),
        ));
    }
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
        command: batch_command("cancel", name),
    })
}

pub async fn cancel(view: View, Path(name): Path<String>, _: NoFields) -> Response {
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

/// A field that is empty removes its limit.
pub async fn replace_limits(view: View, Path(name): Path<String>, fields: Fields) -> Response {
    let name = name_in(&name);
    view.act(&path(&["batches", name]), async {
        fields.only(&["budget", "max_dead", "resume"])?;
        let Limits { budget, max_dead, .. } = limits(&fields)?;
        fields.expect_seen(
            &seen_limits(&batches::report(view.config(), name).await?.status),
            "the batch's pause or limits",
        )?;
        let mut report =
            batches::replace_limits(view.config(), view.actor(), name, budget, max_dead).await?;
        if fields.flag("resume")? {
            report = batches::resume(view.config(), view.actor(), name, Limits::default()).await?;
        }
        let budget = budget.map_or("no budget".into(), |amount| format!("a budget of {amount}"));
        let max_dead = max_dead.map_or("no limit of dead jobs".into(), |jobs| {
            format!("a limit of {}", counted(jobs.get(), "dead job"))
        });
        let state = if report.status.paused.is_some() { "stays paused" } else { "goes on" };
        Done::new(format!("Batch {name} {state}, with {budget} and {max_dead}."), &report)
    })
    .await
}
