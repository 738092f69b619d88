//! Who did what, in the dashboard, by its API or in a terminal.

use std::sync::Arc;

use axum::{Router, response::Response, routing::get};
use serde_json::json;

use crate::{
    ops::activity::{Activity, PAGE_LENGTH},
    web::{
        app::App,
        failure::Failure,
        fields::Fields,
        links::path,
        page::{Page, Section},
        view::View,
    },
};

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/activity", get(list))
}

async fn list(view: View, fields: Fields) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Activity, "Activity");
    }
    let before: Option<i64> = fields.parse("before")?;
    let entries = view.readings().activity(before, view.wait()).await;
    if view.is_api() {
        return view.json(entries.current()?);
    }
    let row = |entry: &Activity| json!({"entry": entry, "path": subject_page(entry)});
    let full_page = entries.get().filter(|it| it.len() == PAGE_LENGTH as usize);
    let values = json!({
        "rows": entries.get().map(|it| Vec::from_iter(it.iter().map(row))),
        "before": before,
        "older": full_page.and_then(|it| it.last()).map(|it| it.id),
    });
    let flag = before.map(|id| format!(" --before {id}")).unwrap_or_default();
    Page::new("activity.html", "Activity")
        .section(Section::Activity)
        .command(format!("fedctl activity{flag}"))
        .reading(&entries)
        .render(&view, values)
}

/// The page of what was acted on, unless the action removed that.
fn subject_page(Activity { action, subject, .. }: &Activity) -> Option<String> {
    let section = match action.split(' ').next()? {
        _ if matches!(&**action, "batch forget" | "schedule remove") => return None,
        "retry" | "cancel" if subject == "*" => return Some(path(&["jobs"])),
        _ if matches!(&**action, "retry" | "cancel jobs") => "batches",
        "limit" => return Some(path(&["limits"])),
        "pause" | "resume" if subject == "*" => return Some(path(&["queues"])),
        "pause" | "resume" => "queues",
        "batch" => "batches",
        "schedule" => "schedules",
        "replay-dlq" | "dlq" => "dead",
        "cancel" | "signal" => "jobs",
        _ => return None,
    };
    Some(path(&[section, subject]))
}
