//! What fires next, and how the last ticks went.

use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    response::Response,
    routing::{get, post},
};
use serde_json::json;

use crate::{
    ops::schedules::{self, ScheduleName},
    web::{
        app::App,
        concerns,
        failure::Failure,
        fields::NoFields,
        page::{Page, Section},
        view::{Confirmation, Done, View},
    },
};

const LIST: &str = "/schedules";

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route(LIST, get(list))
        .route("/schedules/{name}", get(show))
        .route("/schedules/{name}/pause", post(pause))
        .route("/schedules/{name}/resume", post(resume))
        .route("/schedules/{name}/run", post(run))
        .route("/schedules/{name}/remove", get(ask_remove).post(remove))
}

async fn list(view: View) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Schedules, "Schedules");
    }
    let schedules = view.readings().schedules(view.wait()).await;
    if view.is_api() {
        return view.json(schedules.current()?);
    }
    Page::new("schedules.html", "Schedules")
        .section(Section::Schedules)
        .command("fedctl schedule list")
        .reading(&schedules)
        .render(&view, json!({"schedules": serde_json::to_value(schedules.get())?}))
}

async fn show(view: View, Path(name): Path<String>) -> Result<Response, Failure> {
    if !view.has_database() {
        return view.needs_database(Section::Schedules, "Schedules");
    }
    let schedule = view.readings().schedule(&name.parse()?, view.wait()).await;
    if view.is_api() {
        return view.json(schedule.current()?);
    }
    schedule.unless_refused()?;
    let values = json!({
        "name": name, "it": serde_json::to_value(schedule.get())?,
        "payload": schedule.get().map(|it| it.payload.get()),
        "concern": schedule.get().and_then(concerns::of_schedule),
    });
    Page::new("schedule.html", &format!("Schedule {name}"))
        .section(Section::Schedules)
        .command(format!("fedctl schedule list {name}"))
        .reading(&schedule)
        .render(&view, values)
}

async fn pause(view: View, Path(name): Path<String>, _: NoFields) -> Response {
    view.act(LIST, async {
        let status = schedules::pause(view.config(), view.actor(), &name.parse()?).await?;
        Done::new(format!("Paused schedule {name}."), &status)
    })
    .await
}

async fn resume(view: View, Path(name): Path<String>, _: NoFields) -> Response {
    view.act(LIST, async {
        let status = schedules::resume(view.config(), view.actor(), &name.parse()?).await?;
        Done::new(format!("Resumed schedule {name}."), &status)
    })
    .await
}

async fn run(view: View, Path(name): Path<String>, _: NoFields) -> Response {
    view.act(LIST, async {
        let id = schedules::run(view.config(), view.actor(), &name.parse()?).await?;
        Done::new(format!("Schedule {name} made job {id}."), &json!({"name": name, "id": id}))
    })
    .await
}

async fn ask_remove(view: View, Path(name): Path<String>) -> Result<Response, Failure> {
    let name: ScheduleName = name.parse()?;
    view.confirm(Confirmation {
        question: format!("Remove schedule {name}?"),
        consequence: "It will not fire again. The jobs that it has made stay.".into(),
        button: "Remove 1 schedule".into(),
        back: LIST.into(),
        fields: Vec::new(),
        command: format!("fedctl schedule remove {name}"),
    })
}

async fn remove(view: View, Path(name): Path<String>, _: NoFields) -> Response {
    view.act(LIST, async {
        schedules::remove(view.config(), view.actor(), &name.parse()?).await?;
        Done::new(format!("Removed schedule {name}."), &json!({"removed": name}))
    })
    .await
}
