//! The handlers. Each parses its request, calls `ops` or takes a shared reading, and renders.

mod actions;
mod dead;
mod jobs;
mod schedules;
mod search;
mod sign_in;

use std::sync::Arc;

use axum::Router;

use super::{app::App, templates};

pub fn routes() -> Router<Arc<App>> {
    let shared = Router::new()
        .merge(actions::routes())
        .merge(dead::routes())
        .merge(jobs::routes())
        .merge(search::routes())
        .merge(schedules::routes());
    let api = Router::new().nest("/api/v1", shared.clone());
    shared.merge(api).merge(sign_in::routes()).merge(templates::assets())
}
