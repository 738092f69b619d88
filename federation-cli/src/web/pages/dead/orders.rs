//! The forms that start a replay or a purge. Each names the snapshot that its viewer saw.

use std::num::NonZeroU32;

use axum::{extract::Path, http::StatusCode, response::Response};
use serde_json::json;

use super::{Scope, look, payload_text, required, shown_job};
use crate::{
    ops::dlq::{Assignment, Order, Task},
    web::{
        failure::Failure,
        fields::Fields,
        filters::counted,
        json_text::compact,
        links::path,
        page::{Page, Section},
        view::{Confirmation, Done, View},
    },
};

/// Jobs a second, unless the viewer asks for another pace.
const RATE: NonZeroU32 = NonZeroU32::new(200).unwrap();

fn version(fields: &Fields) -> Result<u64, Failure> {
    let text = "`snapshot` is missing: give the one that came with the list of dead jobs";
    fields.parse("snapshot")?.ok_or_else(|| Failure::bad_request(text))
}

pub async fn ask_replay(
    view: View,
    Path(domain): Path<String>,
    fields: Fields,
) -> Result<Response, Failure> {
    replay_form(&view, &Scope::parse(&domain, &fields)?, &fields, None).await
}

/// With a `mistake`, it shows again what the viewer typed.
async fn replay_form(
    view: &View,
    scope: &Scope,
    fields: &Fields,
    mistake: Option<&str>,
) -> Result<Response, Failure> {
    let dlq = look(view, &scope.domain).await;
    let snapshot = required(&dlq)?;
    // A form that is shown again, or after a restart, offers the jobs that are there now, and says how many.
    let is_current =
        |version: &u64| mistake.is_none() && snapshot.count(&scope.filter, *version) > 0;
    let version = fields.parse("snapshot")?.filter(is_current).unwrap_or(snapshot.version);
    let sample = snapshot.jobs(&scope.filter, 0, 1).pop();
    let details = sample.as_ref().and_then(|job| job.details.as_ref());
    let (payload, count) =
        (sample.as_ref().and_then(payload_text), snapshot.count(&scope.filter, version));
    let is_editable = details.is_some_and(|it| it.whole_payload().is_some());
    let data = json!({
        "domain": scope.domain, "snapshot": version, "scope": scope.filter, "back": scope.page(),
        "count": count, "sample": sample.as_ref().map(shown_job), "mistake": mistake,
        "edits_whole": is_editable && count == 1 && scope.filter.id.is_some(),
        "payload": fields.exact("payload").or(payload.as_deref()),
        "set": fields.text("set"), "rate": fields.text("rate").unwrap_or(&RATE.to_string()),
    });
    Page::new("replay.html", "Edit and replay")
        .section(Section::Dead)
        .still()
        .status(if mistake.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK })
        .command(scope.command(&format!("replay-dlq --set <field>=<value> --rate {RATE}")))
        .render(view, data)
}

pub async fn replay(
    view: View,
    Path(domain): Path<String>,
    fields: Fields,
) -> Result<Response, Failure> {
    fields.only(&["snapshot", "group", "batch", "id", "set", "payload", "rate", "trial"])?;
    let scope = Scope::parse(&domain, &fields)?;
    if view.hides_payloads() && fields.text("set").or(fields.text("payload")).is_some() {
        let text = "payloads cannot be edited while they are hidden";
        return Err(Failure::new(StatusCode::FORBIDDEN, text));
    }
    let is_typed = !view.is_api() && fields.exact("set").or(fields.exact("payload")).is_some();
    if is_typed {
        // The dashboard may have been restarted while the form was open.
        look(&view, &scope.domain).await;
    }
    match replay_task(&scope, &fields).and_then(|task| start(&view, &scope, &fields, task)) {
        Err(failure) if is_typed => replay_form(&view, &scope, &fields, Some(&failure.text)).await,
        started => Ok(view.act(&scope.page(), async { started }).await),
    }
}

fn replay_task(scope: &Scope, fields: &Fields) -> Result<Task, Failure> {
    let mut assignments = Vec::new();
    if let Some(payload) = fields.exact("payload") {
        if payload.trim().is_empty() {
            return Err(Failure::bad_request("the payload is empty: write it as JSON"));
        }
        if scope.filter.id.is_none() {
            return Err(Failure::bad_request(
                "`payload` is for one job: give its `id`, or use `set`",
            ));
        }
        // It is checked as typed, so that an error names the right line.
        let whole = Assignment::of_payload(payload).and(Assignment::of_payload(&compact(payload)));
        assignments.push(whole.map_err(Failure::bad_request)?);
    }
    // A form gives one a line, and the API may give a list.
    let set = fields.text("set").unwrap_or_default();
    let lines: Vec<String> =
        serde_json::from_str(set).unwrap_or_else(|_| set.lines().map(Into::into).collect());
    for (line, number) in lines.iter().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let mistake = |why| Failure::bad_request(format!("line {number} of the fields: {why}"));
        assignments.push(line.trim().parse().map_err(mistake)?);
    }
    let mistake = |_| Failure::bad_request("the pace is a whole number of jobs a second, from 1");
    let rate = fields.parse("rate").map_err(mistake)?.unwrap_or(RATE);
    Ok(Task::Replay { assignments, rate, has_trial: fields.flag("trial")? })
}

pub async fn ask_purge(
    view: View,
    Path(domain): Path<String>,
    fields: Fields,
) -> Result<Response, Failure> {
    let scope = Scope::parse(&domain, &fields)?;
    let dlq = look(&view, &scope.domain).await;
    let snapshot = required(&dlq)?;
    let version = fields.parse("snapshot")?.unwrap_or(snapshot.version);
    let count = snapshot.count(&scope.filter, version) as u64;
    if count == 0 {
        let text = "that list of dead jobs is out of date: look at it again";
        return Err(Failure::new(StatusCode::CONFLICT, text));
    }
    view.confirm(Confirmation {
        question: format!("Delete {} from {}?", counted(count, "dead job"), scope.domain.dlq()),
        consequence: "This cannot be undone. A job that has died since you looked stays.".into(),
        button: format!("Delete {}", counted(count, "job")),
        back: scope.page(),
        fields: [scope.fields(), vec![("snapshot", version.to_string())]].concat(),
        command: scope.command("dlq purge"),
    })
}

pub async fn purge(
    view: View,
    Path(domain): Path<String>,
    fields: Fields,
) -> Result<Response, Failure> {
    fields.only(&["snapshot", "group", "batch", "id"])?;
    let scope = Scope::parse(&domain, &fields)?;
    Ok(view.act(&scope.page(), async { start(&view, &scope, &fields, Task::Purge) }).await)
}

fn start(view: &View, scope: &Scope, fields: &Fields, task: Task) -> Result<Done, Failure> {
    let verb = if task == Task::Purge { "delete" } else { "replay" };
    let (domain, filter) = (scope.domain.clone(), scope.filter.clone());
    let action = view
        .app()
        .actions
        .start(view.actor(), Order { domain, version: version(fields)?, filter, task })?;
    let jobs = counted(action.counts.total as u64, "job");
    let text = format!("Began to {verb} {jobs}. It goes on if you close this tab.");
    Ok(Done::new(text, &action)?.then(path(&["actions", &action.id])))
}
