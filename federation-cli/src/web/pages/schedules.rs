//! What fires next, and how the last runs went.

use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    http::StatusCode,
    response::Response,
    routing::{get, post},
};
use serde_json::json;

use crate::{
    ops::{
        concerns,
        enqueue::is_missing,
        schedules::{self, Schedule, ScheduleName, ScheduleStatus, Timetable},
    },
    web::{
        app::App,
        buttons,
        cache::Wait,
        failure::Failure,
        fields::{Fields, NoFields},
        page::{Page, Section},
        view::{Confirmation, Done, View},
    },
};

const LIST: &str = "/schedules";

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route(LIST, get(list).post(add))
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
        "concerns": buttons::shown(schedule.get().and_then(concerns::of_schedule).as_slice()),
    });
    Page::new("schedule.html", &format!("Schedule {name}"))
        .section(Section::Schedules)
        .command(format!("fedctl schedule list {name}"))
        .reading(&schedule)
        .render(&view, values)
}

/// Unlike the command, it replaces no schedule, since its viewer may not know of that one.
async fn add(view: View, fields: Fields) -> Response {
    view.act(LIST, async {
        fields.only(&["name", "queue", "cron", "tz", "payload", "overlap"])?;
        let given = |name| {
            fields.text(name).ok_or_else(|| Failure::bad_request(format!("`{name}` is missing")))
        };
        let payload = serde_json::from_str(fields.text("payload").unwrap_or("{}"));
        let schedule = Schedule {
            name: given("name")?.parse()?,
            queue: given("queue")?.parse()?,
            timetable: Timetable::new(given("cron")?, fields.text("tz").unwrap_or("UTC"))?,
            payload: payload.map_err(|error| {
                Failure::bad_request(format!("the payload is not valid JSON: {error}"))
            })?,
            overlap: fields.flag("overlap")?,
        };
        let Schedule { name, queue, .. } = &schedule;
        if schedules::list(view.config()).await?.iter().any(|it| it.name == name.as_str()) {
            return Err(Failure::new(
                StatusCode::CONFLICT,
                format!("there is a schedule {name} already: remove it first, or use another name"),
            ));
        } else if is_missing(view.config(), queue).await {
            return Err(Failure::bad_request(format!("queue {queue} does not exist")));
        }
        let saved = schedules::add(view.config(), view.actor(), &schedule).await?;
        Done::new(format!("Added schedule {name}."), &saved)
    })
    .await
}

fn seen(ScheduleStatus { queue, cron, tz, .. }: &ScheduleStatus) -> String {
    format!("{queue} {cron} {tz}")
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
    let schedule = view.readings().schedule(&name, Wait::UntilRead).await;
    view.confirm(Confirmation {
        question: format!("Remove schedule {name}?"),
        consequence: "It will not fire again. The jobs that it has made stay.".into(),
        button: "Remove 1 schedule".into(),
        back: LIST.into(),
        fields: vec![("seen", seen(schedule.current()?))],
        command: format!("fedctl schedule remove {name}"),
    })
}

async fn remove(view: View, Path(name): Path<String>, fields: Fields) -> Response {
    view.act(LIST, async {
        fields.only(&[])?;
        fields.expect_seen(
            &seen(&schedules::get(view.config(), &name.parse()?).await?),
            "the schedule",
        )?;
        schedules::remove(view.config(), view.actor(), &name.parse()?).await?;
        Done::new(format!("Removed schedule {name}."), &json!({"removed": name}))
    })
    .await
}
