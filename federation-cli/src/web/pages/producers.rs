//! What a producer in any language does over HTTP: it enqueues a job, or sends one a signal.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::Path, response::Response, routing::post};
use chrono::{DateTime, Utc};
use federation_sdk::{EnqueueOptions, JobId, QueueName};
use serde_json::{json, value::RawValue};

use crate::{
    input::Payload,
    ops::jobs,
    web::{
        app::App,
        failure::Failure,
        fields::Fields,
        view::{Done, View},
    },
};

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/jobs", post(enqueue)).route("/jobs/{id}/signal", post(signal))
}

fn missing(name: &str) -> Failure {
    Failure::bad_request(format!("`{name}` is missing"))
}

fn json_field(fields: &Fields, name: &str) -> Result<Option<Box<RawValue>>, Failure> {
    let parsed = fields.text(name).map(serde_json::from_str).transpose();
    parsed.map_err(|error| {
        Failure::bad_request(format!("the {name} is not JSON, in which text needs quotes: {error}"))
    })
}

fn options(fields: &Fields) -> Result<EnqueueOptions, Failure> {
    let duration =
        |name| fields.parse::<humantime::Duration>(name).map(|it| it.map(Duration::from));
    let (run_at, delay) = (fields.parse::<DateTime<Utc>>("run_at")?, duration("delay")?);
    if run_at.is_some() && delay.is_some() {
        return Err(Failure::bad_request("give `run_at` or `delay`, and not both"));
    }
    let given = |name| fields.exact(name).filter(|it| !it.is_empty());
    let options =
        EnqueueOptions::new().with_priority(fields.parse("priority")?.unwrap_or_default());
    // An empty key is refused, since a repeated request would then make a second job.
    let options = fields.exact("key").into_iter().fold(options, EnqueueOptions::with_key);
    let options = run_at.into_iter().fold(options, |options, at| options.with_run_at(at.into()));
    let options = delay.into_iter().fold(options, EnqueueOptions::with_delay);
    let options =
        duration("unique_for")?.into_iter().fold(options, EnqueueOptions::with_unique_for);
    let options = given("batch").into_iter().fold(options, EnqueueOptions::with_batch);
    Ok(given("partition").into_iter().fold(options, EnqueueOptions::with_partition))
}

async fn enqueue(view: View, fields: Fields) -> Response {
    view.act("/", async {
        fields.only(&[
            "queue",
            "payload",
            "key",
            "unique_for",
            "run_at",
            "delay",
            "priority",
            "batch",
            "partition",
        ])?;
        let queue: QueueName = fields.parse("queue")?.ok_or_else(|| missing("queue"))?;
        let payload = Payload(json_field(&fields, "payload")?.ok_or_else(|| missing("payload"))?);
        let id = view.app().enqueuer.enqueue(&queue, &payload, options(&fields)?).await?;
        Done::new(format!("Enqueued job {id}."), &json!({"id": id}))
    })
    .await
}

async fn signal(view: View, Path(id): Path<String>, fields: Fields) -> Response {
    view.act(&super::jobs::page(&id, fields.exact("batch")), async {
        fields.only(&["name", "value", "batch"])?;
        let (id, name): (JobId, _) =
            (id.parse()?, fields.exact("name").ok_or_else(|| missing("name"))?);
        let (value, batch) =
            (json_field(&fields, "value")?.unwrap_or_default(), fields.filter("batch")?);
        jobs::signal(view.config(), view.actor(), id, batch.as_deref(), name, &value).await?;
        Done::new("The signal is sent.", &json!({"id": id, "name": name}))
    })
    .await
}
