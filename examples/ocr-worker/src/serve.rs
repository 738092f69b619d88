//! The front end: `POST /jobs` takes a scan, and `GET /jobs/{id}` gives its text.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Query, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use federation_sdk::{
    Config, Job, JobId, JobState, Jobs, PublishError, PublishOptions, Publisher, QueueName,
    StopSignals,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api_error::{ApiError, parse_id},
    handler::Scan,
    output::Output,
    tracking,
    upload::{self, MIB, Upload},
};

/// Proxies refuse a response with long headers.
const MAX_PAGES_IN_HEADER: usize = 200;

#[derive(clap::Args)]
pub struct Settings {
    /// The address to listen on. There is no login, so keep it private
    #[arg(long, env = "OCR_LISTEN", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where uploads are stored. Every worker must see it under the same path
    #[arg(long, env = "OCR_UPLOAD_DIR", default_value = "ocr-uploads")]
    upload_dir: PathBuf,
    /// The largest upload, in MiB
    #[arg(long, env = "OCR_MAX_UPLOAD_MIB", default_value_t = 64)]
    max_upload_mib: u16,
}

/// Where an upload's job goes.
enum Producer {
    Broker(Publisher),
    /// With a database, the job is tracked.
    Ledger(Jobs),
}

struct App {
    producer: Producer,
    queue: QueueName,
    uploads: PathBuf,
    max_upload_bytes: usize,
    output: Output,
}

pub async fn run(settings: Settings, output: Output) -> anyhow::Result<()> {
    let config = Config::from_env()?.with_publish_timeout(Duration::from_secs(10));
    let mut routes = Router::new().route("/jobs", post(submit)).route("/jobs/{id}", get(fetch));
    let producer = if config.has_database() {
        let jobs = Jobs::new(&config)?;
        routes = routes
            .route("/jobs/{id}", delete(tracking::cancel).with_state(jobs.clone()))
            .route("/jobs/{id}/status", get(tracking::status).with_state(jobs.clone()));
        Producer::Ledger(jobs)
    } else {
        Producer::Broker(Publisher::connect(&config).await?)
    };
    let app = App {
        producer,
        queue: Scan::QUEUE.parse()?,
        uploads: std::path::absolute(settings.upload_dir)?,
        max_upload_bytes: usize::from(settings.max_upload_mib) * MIB,
        output,
    };
    // The `upload` module enforces the limits on size.
    let routes = routes.layer(DefaultBodyLimit::disable()).with_state(Arc::new(app));
    let listener = tokio::net::TcpListener::bind(settings.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", settings.listen))?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    let mut signals = StopSignals::listen()?;
    http_server::serve(listener, routes, signals.next()).await;
    Ok(())
}

#[derive(Deserialize)]
struct SubmitQuery {
    language: Option<String>,
}

async fn submit(
    State(app): State<Arc<App>>,
    Query(query): Query<SubmitQuery>,
    request: Request,
) -> Result<Response, ApiError> {
    upload::check_language(query.language.as_deref().unwrap_or_default().as_bytes())?;
    // The upload is stored under the id that a publish with this key gives its job. The
    // client's file name is never used.
    let key = uuid::Uuid::new_v4().to_string();
    let path = app.uploads.join(JobId::for_key(&app.queue, &key).to_string());
    let Upload { file, language } = upload::receive(request, &path, app.max_upload_bytes).await?;
    let scan = Scan { path, language: language.or(query.language) };
    tokio::task::spawn_blocking(|| file.commit()).await.map_err(io::Error::other)??;

    let id = match &app.producer {
        Producer::Broker(publisher) => publish(publisher, &scan, key).await?,
        // The file stays after a failure, since a commit whose answer was lost may have worked.
        Producer::Ledger(jobs) => jobs.enqueue(&scan).await?,
    };
    let location = [(header::LOCATION, format!("/jobs/{id}"))];
    Ok((StatusCode::ACCEPTED, location, Json(json!({"id": id}))).into_response())
}

async fn publish(publisher: &Publisher, scan: &Scan, key: String) -> Result<JobId, ApiError> {
    let error = match publisher.publish_with(scan, PublishOptions::new().with_key(key)).await {
        Ok(id) => return Ok(id),
        Err(error) => error,
    };
    tracing::error!(%error, "cannot queue an upload");
    // An unconfirmed job may still run, and would need its file.
    if !matches!(error, PublishError::Unconfirmed { .. }) {
        tokio::fs::remove_file(&scan.path).await?;
    }
    let advice = "the queue did not confirm the job: try again later";
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, advice))
}

async fn fetch(State(app): State<Arc<App>>, Path(id): Path<String>) -> Result<Response, ApiError> {
    let id = parse_id(&id)?;
    match tokio::fs::read_to_string(app.output.text_path(id)).await {
        Ok(text) => {
            let pages = app.output.low_confidence_pages(id)?;
            let pages = pages.iter().take(MAX_PAGES_IN_HEADER).map(|low| low.page.to_string());
            let pages = pages.collect::<Vec<_>>().join(",");
            let warning = (!pages.is_empty()).then_some([("ocr-low-confidence-pages", pages)]);
            let nosniff = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
            return Ok((nosniff, warning, text).into_response());
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        Err(_) => {}
    }
    if let Ok(cause) = tokio::fs::read_to_string(app.output.failure_path(id)).await {
        let message = format!("the document {cause}");
        return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message));
    }
    let tracked = match &app.producer {
        Producer::Ledger(jobs) => jobs.get(id).await?,
        Producer::Broker(_) => None,
    };
    match tracked {
        Some(job) if job.state == JobState::Cancelled => {
            Err(ApiError::new(StatusCode::GONE, "the job was cancelled"))
        }
        None if !app.uploads.join(id.to_string()).exists() => Err(ApiError::no_such_job()),
        _ => {
            Ok((StatusCode::ACCEPTED, Json(json!({"id": id, "state": "pending"}))).into_response())
        }
    }
}
