//! Finds a job by its id or its key.

use std::sync::Arc;

use axum::{
    Router,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use federation_sdk::{JobId, admin::ListedState};
use serde::Serialize;
use serde_json::json;

use super::{
    dead,
    jobs::{dead_letter, run_of},
};
use crate::{
    ops::{dlq::Filter, jobs},
    text::shell_word,
    web::{
        app::App,
        failure::Failure,
        fields::Fields,
        links::{path, with_query},
        page::Page,
        view::View,
    },
};

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/search", get(search))
}

#[derive(Serialize)]
struct Match {
    id: JobId,
    queue: Option<String>,
    state: ListedState,
    batch: Option<String>,
}

#[derive(Default)]
struct Search {
    matches: Vec<Match>,
    /// Why some jobs may have been missed.
    troubles: Vec<Failure>,
    is_unread: bool,
}

async fn search(view: View, fields: Fields) -> Result<Response, Failure> {
    let text = fields.text("q").unwrap_or_default();
    // A match would confirm a guess at a hidden key.
    let is_refused = view.hides_payloads() && !text.is_empty() && text.parse::<JobId>().is_err();
    let mut found =
        if is_refused || text.is_empty() { Search::default() } else { find(&view, text).await };
    // Spaces around it are mostly a slip, but a key may have them.
    if let Some(typed) = fields.exact("q").filter(|typed| *typed != text)
        && found.matches.is_empty()
        && !view.hides_payloads()
    {
        found = find(&view, typed).await;
    }
    if view.is_api() {
        return match found.troubles.first() {
            _ if is_refused => {
                Err(Failure::new(StatusCode::FORBIDDEN, "keys are hidden: give an id"))
            }
            Some(failure) => Err(failure.clone()),
            None => view.json(&found.matches),
        };
    } else if let ([only], []) = (&found.matches[..], &found.troubles[..]) {
        return Ok(view
            .redirect(&with_query(
                &path(&["jobs", &only.id.to_string()]),
                &[("batch", only.batch.clone())],
            ))
            .into_response());
    }
    let command = match text.parse::<JobId>() {
        Ok(id) => format!("fedctl job {id}"),
        Err(_) if text.is_empty() => "fedctl job --key KEY".to_owned(),
        Err(_) => format!("fedctl job --key={}", shell_word(text)),
    };
    let data = json!({
        "query": text, "matches": found.matches, "is_refused": is_refused, "is_unread": found.is_unread,
    });
    let page = Page::new("search.html", "Find a job").still().command(command);
    found.troubles.iter().fold(page, Page::trouble).render(&view, data)
}

/// The ledger knows a job best. A plain job shows only while it runs or is dead.
async fn find(view: &View, text: &str) -> Search {
    let (readings, wait) = (view.readings(), view.wait());
    let (fleet, workers) = tokio::join!(readings.fleet(wait), readings.workers(wait));
    let key = Some(text).filter(|_| !view.hides_payloads());
    let rows = fleet.get().filter(|_| key.is_some()).into_iter().flat_map(|it| &it.queues);
    let ids = jobs::possible_ids(text, &rows.map(|row| row.queue.clone()).collect::<Vec<_>>());
    let mut found = Search::default();
    if view.has_database() {
        match jobs::search(view.config(), &ids, key).await {
            Ok(jobs) => found.matches.extend(jobs.into_iter().map(|job| Match {
                id: job.id,
                queue: Some(job.queue),
                state: job.state.parse().unwrap_or(ListedState::Pending),
                batch: job.batch,
            })),
            Err(error) => found.troubles.push(error.into()),
        }
    }
    if found.matches.iter().any(|job| text.parse().ok() == Some(job.id)) {
        return found;
    }
    let dlqs = dead::look_at_all(view, fleet.get()).await;
    found.troubles.extend(fleet.failure.clone());
    found.troubles.extend(dlqs.iter().filter_map(|(_, dlq)| dead::trouble(dlq)));
    found.is_unread = fleet.get().is_none() || dlqs.iter().any(|(_, it)| it.snapshot.is_none());
    for id in ids {
        let running =
            run_of(&workers, id).map(|it| (Some(it.job.queue.clone()), ListedState::Running));
        let dead = dead_letter(&dlqs, &Filter { id: Some(id), ..Filter::default() });
        if let Some((queue, state)) = running.or(dead.map(|it| (it.job.queue, ListedState::Dead)))
            && found.matches.iter().all(|job| job.id != id)
        {
            found.matches.push(Match { id, queue, state, batch: None });
        }
    }
    found
}
