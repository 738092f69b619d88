//! Batches, observability, stored formats and the examples, end to end.
#![allow(clippy::unwrap_used)]

mod admin;
mod architecture;
mod authoring;
mod batch_controls;
mod batch_progress;
mod batch_results;
mod batch_site;
mod batches;
mod browser;
mod channels;
mod database_faults;
mod edgar;
mod email;
mod email_admin;
mod email_app;
mod email_overview;
mod email_settings;
mod email_sign_in;
mod email_smtp;
mod email_stored;
mod failing;
mod fleet;
mod fraud;
mod groups;
mod harness;
mod host_database;
mod job_lists;
mod languages;
mod ledger_faults;
mod ledger_joins;
mod ledger_model;
mod ledger_tickets;
mod limits;
mod mending;
mod observability;
mod ocr;
mod pipelines;
mod program_batches;
mod program_pipelines;
mod program_reports;
mod reruns;
mod roles;
mod safe_defaults;
mod shared_statements;
mod shell_site;
mod steps;
mod stored;
mod tracked;
mod ui;
mod upkeep;

use federation_tests::{Broker, Database, Queues, Site};

/// A site on the shared broker, with a ledger of its own.
async fn site_with_ledger(queues: &[&str]) -> (Site, Database) {
    let database = Database::shared().await;
    let site = Site::on(Broker::shared(), Queues::Quorum, queues).await;
    (site.with("FEDERATION_DATABASE_URL", &database.url()), database)
}

/// Serves `routes` on loopback, and returns the URL.
async fn serve(routes: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}
