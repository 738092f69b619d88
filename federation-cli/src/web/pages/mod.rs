//! The handlers. Each parses its request, calls `ops` or takes a shared reading, and renders.

mod actions;
mod activity;
mod batches;
mod dead;
mod jobs;
mod limits;
mod overview;
mod producers;
mod queues;
mod schedules;
mod search;
mod sign_in;
mod workers;

use std::sync::Arc;

use axum::{Router, routing::get};

use super::{app::App, templates};

pub fn routes() -> Router<Arc<App>> {
    let shared = Router::new()
        .merge(actions::routes())
        .merge(activity::routes())
        .merge(batches::routes())
        .merge(dead::routes())
        .merge(jobs::routes())
        .merge(limits::routes())
        .merge(overview::routes())
        .merge(producers::routes())
        .merge(queues::routes())
        .merge(workers::routes())
        .merge(search::routes())
        .merge(schedules::routes());
    let api = Router::new().nest("/api/v1", shared.clone());
    shared
        .route("/", get(overview::show))
        .route("/metrics", get(overview::metrics))
        .merge(api)
        .merge(sign_in::routes())
        .merge(templates::assets())
}
