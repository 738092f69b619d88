//! The dashboard: pages that are rendered on the server, and the same data as JSON.
//!
//! A request passes `server`, then `guard`, and reaches a handler in `pages`. The handler
//! takes its data from `readings`, which all viewers share, and answers through `view`.
//!
//! It may use `ops`, `doctor` and `text`, and only the SDK's public API.

mod app;
mod cache;
mod chart;
mod concerns;
mod failure;
mod fields;
mod filters;
mod guard;
mod json_text;
mod links;
mod origin;
mod page;
mod pages;
mod paging;
mod readings;
mod redact;
mod server;
mod session;
mod templates;
mod view;

use std::sync::Arc;

use axum::{Router, middleware::from_fn_with_state};
use tokio::net::TcpListener;

pub use self::{
    app::{Access, App, Options},
    links::BasePath,
    origin::HostName,
    redact::Payloads,
    session::Token,
};

/// Serves the dashboard until `stop` completes.
pub async fn serve(listener: TcpListener, app: App, stop: impl Future<Output = ()>) {
    let app = Arc::new(app);
    // The guard rewrites the path, so it stands outside the router that reads it.
    let routes = Router::new().fallback_service(pages::routes().with_state(app.clone()));
    server::serve(listener, routes.layer(from_fn_with_state(app.clone(), guard::guard)), stop)
        .await;
    app.actions.shut_down().await;
}
