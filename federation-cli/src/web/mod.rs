//! The dashboard: pages that are rendered on the server, and the same data as JSON.
//!
//! A request passes `guard`, and reaches a handler in `pages`. The handler
//! takes its data from `readings`, which all viewers share, and answers through `view`.
//!
//! It may use `ops`, `doctor`, `input` and `text`, and only the SDK's public API.

mod app;
mod buttons;
mod cache;
mod chart;
mod failure;
mod fields;
mod filters;
mod guard;
mod json_text;
mod links;
mod notices;
mod options;
mod origin;
mod page;
mod pages;
mod paging;
mod readings;
mod redact;
mod selections;
mod session;
mod sign_outs;
mod templates;
mod token;
mod view;

use std::{io, sync::Arc};

use axum::{Router, middleware::from_fn_with_state};
use tokio::net::TcpListener;

pub use self::{
    app::App,
    links::BasePath,
    options::{Access, HostName, Options},
    redact::Payloads,
    token::Token,
};
use crate::ops::serve_http;

const MAX_CONNECTIONS: usize = 256;

/// Serves the dashboard until `stop` completes.
pub async fn serve(
    listener: TcpListener,
    app: App,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let app = Arc::new(app);
    // The guard rewrites the path, so it stands outside the router that reads it.
    let routes = Router::new().fallback_service(pages::routes().with_state(app.clone()));
    let routes = routes.layer(from_fn_with_state(app.clone(), guard::guard));
    let served = serve_http(listener, routes, MAX_CONNECTIONS, stop).await;
    app.actions.shut_down().await;
    served
}
