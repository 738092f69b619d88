//! Lists of the ledger's jobs, and the actions that cover a whole list.

use std::sync::Arc;

use axum::{http::StatusCode, response::Response};
use chrono::{DateTime, Utc};
use federation_sdk::admin::{JobFilter, JobOrder, ListedJob, ListedState, Selection};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    ops::jobs::{self, Bounds},
    text::{shell_word, short},
    web::{
        failure::Failure,
        fields::Fields,
        filters::counted,
        links::of_jobs,
        options::Access,
        page::{Page, Section},
        readings::ListRequest,
        view::{Confirmation, Done, View},
    },
};

const JOBS_A_PAGE: usize = 50;
/// Pages go on to so many jobs. An action covers all.
const LISTED: u32 = 2000;
/// How many jobs a search looks at, unless it is asked to look at all.
const REACH: u32 = 10_000;
const SHOWN_CHARS: usize = 300;

fn filter(view: &View, fields: &Fields) -> Result<JobFilter, Failure> {
    let given = |name| fields.exact(name).filter(|it| !it.trim().is_empty()).map(str::to_owned);
    if view.hides_payloads()
        && given("search").is_some_and(|it| it.parse::<federation_sdk::JobId>().is_err())
    {
        // A match would confirm a guess at what is hidden.
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "payloads are hidden, so they cannot be searched",
        ));
    }
    let mut filter = JobFilter::default();
    (filter.batch, filter.search) = (given("batch"), given("search"));
    (filter.queue, filter.state) = (fields.parse("queue")?, fields.parse("state")?);
    Ok(filter)
}

fn command(verb: &str, JobFilter { batch, queue, state, search, .. }: &JobFilter) -> String {
    let flags = [
        ("batch", batch.clone()),
        ("queue", queue.as_ref().map(|it| it.to_string())),
        ("state", state.map(|it| it.to_string())),
        ("search", search.clone()),
    ];
    let flags = flags
        .iter()
        .filter_map(|(name, value)| Some(format!(" --{name}={}", shell_word(value.as_ref()?))));
    format!("fedctl {verb}{}", String::from_iter(flags))
}

/// With its JSON as text, since a template would round large numbers.
fn row(job: &ListedJob) -> Value {
    let ListedJob { id, batch, queue, state, key, error, cost, seconds, run_at, .. } = job;
    let [payload, result] = [&job.payload, &job.result]
        .map(|json| json.as_ref().map(|it| short(it.get(), SHOWN_CHARS)));
    json!({
        "id": id, "batch": batch, "queue": queue, "state": state, "key": key, "error": error, "cost": cost,
        "seconds": seconds, "run_at": run_at.map(DateTime::<Utc>::from), "payload": payload, "result": result,
    })
}

/// The first rows of a list, for another page. `None` until it has been read.
pub async fn first(
    view: &View,
    filter: JobFilter,
    order: JobOrder,
    count: u32,
) -> Option<Vec<Value>> {
    let request = ListRequest { filter, order, bounds: Bounds { reach: None, kept: Some(count) } };
    let list = view.readings().list(request, view.wait()).await;
    Some(
        list.current()
            .ok()?
            .selection
            .jobs(0..count as usize)
            .await
            .ok()?
            .iter()
            .map(row)
            .collect(),
    )
}

#[derive(Serialize)]
struct Answer {
    count: u64,
    /// Set if the search has stopped after so many jobs.
    looked_at: Option<u32>,
    jobs: Vec<ListedJob>,
}

pub async fn show(view: View, fields: Fields) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Jobs, "Jobs");
    }
    let (filter, looks_at_all) = (filter(&view, &fields)?, fields.flag("all")?);
    let order = fields.parse("sort")?.unwrap_or(if filter.batch.is_some() {
        JobOrder::Oldest
    } else {
        JobOrder::Newest
    });
    let bounds = Bounds { reach: (!looks_at_all).then_some(REACH), kept: Some(LISTED) };
    let list = view
        .readings()
        .list(ListRequest { filter: filter.clone(), order, bounds }, view.wait())
        .await;
    list.unless_refused()?;
    let mut page = Page::new("jobs.html", "Jobs").section(Section::Jobs).aside(&list);
    let mut values = json!({"filter": filter, "sort": order, "all": looks_at_all.then_some("true"), "age": list.age.as_secs()});
    if let Some(found) = if view.is_api() { Some(list.current()?) } else { list.get() } {
        let (count, looked_at) = (found.selection.count(), found.is_partial.then_some(REACH));
        let pages = (count.min(LISTED.into()) as usize).div_ceil(JOBS_A_PAGE).max(1);
        // A program that asks for page after page must come to an end.
        let number =
            if view.is_api() { fields.page()?.min(pages + 1) } else { fields.page()?.min(pages) };
        match found.selection.jobs((number - 1) * JOBS_A_PAGE..number * JOBS_A_PAGE).await {
            jobs if view.is_api() => return view.json(&Answer { count, looked_at, jobs: jobs? }),
            Ok(jobs) => values["jobs"] = jobs.iter().map(row).collect(),
            Err(error) => page = page.trouble(&error.into()),
        }
        values["count"] = count.into();
        values["looked_at"] = looked_at.into();
        values["listed"] = LISTED.into();
        values["paging"] = json!({"number": number, "pages": pages});
    }
    let sort = if order == JobOrder::Oldest { String::new() } else { format!(" --sort={order}") };
    page.command(command("jobs", &filter) + &sort).render(&view, values)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Cancel,
    Retry,
}

async fn select(view: &View, filter: JobFilter, verb: Verb) -> Result<Selection, Failure> {
    Ok(match verb {
        Verb::Cancel => jobs::select_to_cancel(view.config(), view.actor(), &filter).await?,
        Verb::Retry => {
            jobs::select(view.config(), view.actor(), &jobs::to_retry(filter)?, JobOrder::Oldest)
                .await?
        }
    })
}

pub async fn ask_cancel(view: View, fields: Fields) -> Result<Response, Failure> {
    ask(view, fields, Verb::Cancel).await
}

pub async fn ask_retry(view: View, fields: Fields) -> Result<Response, Failure> {
    ask(view, fields, Verb::Retry).await
}

async fn ask(view: View, fields: Fields, verb: Verb) -> Result<Response, Failure> {
    let filter = filter(&view, &fields)?;
    let back = fields.text("back").map_or_else(|| of_jobs("/jobs", &filter), str::to_owned);
    if view.app().options.access == Access::ReadOnly {
        return Err(Failure::new(StatusCode::FORBIDDEN, "this dashboard is read-only"));
    }
    let selection = select(&view, filter.clone(), verb).await?;
    let (count, jobs) = (selection.count(), counted(selection.count(), "job"));
    let id = view.app().selections.keep(selection);
    if view.is_api() {
        return view.json(&json!({"count": count, "selection": id}));
    }
    let (word, name, consequence) = match (verb, filter.state) {
        (Verb::Cancel, Some(ListedState::Dead)) => {
            ("Cancel", "cancel", "They stay dead, and no replay will run them.")
        }
        (Verb::Cancel, _) => (
            "Cancel",
            "cancel",
            "They never run, nor do the jobs under them. Those that are running are told to stop.",
        ),
        (Verb::Retry, Some(ListedState::Dead)) => {
            ("Retry", "retry", "Each starts again with fresh attempts, and keeps its stored steps.")
        }
        (Verb::Retry, _) => (
            "Retry",
            "retry",
            "They stop waiting, and each uses its next attempt. So mend the cause first.",
        ),
    };
    view.confirm(Confirmation {
        question: format!("{word} {jobs}?"),
        consequence: format!(
            "{consequence} This covers all that match now, and no job that comes to match later."
        ),
        button: format!("{word} {jobs}"),
        fields: vec![("selection", id.to_string()), ("back", back.clone())],
        back: if crate::web::links::is_local(&back) { back } else { "/jobs".into() },
        command: command(name, &filter),
    })
}

pub async fn cancel(view: View, fields: Fields) -> Response {
    act(view, fields, Verb::Cancel).await
}

pub async fn retry(view: View, fields: Fields) -> Response {
    act(view, fields, Verb::Retry).await
}

async fn act(view: View, fields: Fields, verb: Verb) -> Response {
    view.act(fields.text("back").unwrap_or("/jobs"), async {
        fields.only(&["selection"])?;
        let id = fields.parse("selection")?.ok_or_else(|| Failure::bad_request("`selection` is missing: a GET of this address counts the jobs, and gives one"))?;
        let gone = || Failure::new(StatusCode::CONFLICT, "those jobs were counted before a restart, or this was done already. Ask again");
        let selection: Arc<_> = view.app().selections.take(id).ok_or_else(gone)?;
        let counted_before = selection.count();
        let acting = view.patiently(async move { Ok(if verb == Verb::Cancel { selection.cancel().await } else { selection.retry().await }?) });
        let (done, field) = if verb == Verb::Cancel { ("Cancelled", "cancelled") } else { ("Retried", "retried") };
        let Some(jobs) = acting.await? else {
            let text = "This is taking long, and goes on while the dashboard runs. The record of activity shows when it is done.";
            return Ok(Done::new(text, &json!({field: null}))?.warning());
        };
        let rest = match counted_before.saturating_sub(jobs) {
            0 => String::new(),
            others => format!(" {} had moved on meanwhile.", counted(others, "other")),
        };
        Done::new(format!("{done} {}.{rest}", counted(jobs, "job")), &json!({field: jobs}))
    })
    .await
}
