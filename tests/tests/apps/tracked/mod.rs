//! Tracked jobs and schedules.

mod cancel;
mod commands;
mod enqueue;
mod keys;
mod schedules;
mod upkeep;

use federation_sdk::JobId;
use federation_tests::{Act, Mark, QUEUE, Site, tracked::Application};

async fn application() -> (Site, Application) {
    let (site, database) = crate::site_with_ledger(&[QUEUE]).await;
    let app = Application::new(&site, database).await;
    (site, app)
}

/// Runs one more job. A single slot has by then dealt with all that was ahead of it.
async fn run_one_more(app: &Application) -> JobId {
    let id = app.enqueue(&Act::Succeed, "").await;
    app.until_state(id, "done").await;
    id
}

fn started(site: &Site) -> Vec<JobId> {
    site.journal.lines(Mark::Started).iter().map(|line| line.id).collect()
}
