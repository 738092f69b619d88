//! The front end: `POST /jobs` takes a scan, and `GET /jobs/{id}` gives its text.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Query, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use federation_sdk::{
    Config, Job, JobId, PublishError, PublishOptions, Publisher, QueueName, StopSignals,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api_error::ApiError,
    handler::Scan,
    output::Output,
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

struct App {
    publisher: Publisher,
    queue: QueueName,
    uploads: PathBuf,
    max_upload_bytes: usize,
    output: Output,
}

pub async fn run(settings: Settings, output: Output) -> anyhow::Result<()> {
    let config = Config::from_env()?.with_publish_timeout(Duration::from_secs(10));
    let app = App {
        publisher: Publisher::connect(&config).await?,
        queue: Scan::QUEUE.parse()?,
        uploads: std::path::absolute(settings.upload_dir)?,
        max_upload_bytes: usize::from(settings.max_upload_mib) * MIB,
        output,
    };
    let routes = Router::new().route("/jobs", post(submit)).route("/jobs/{id}", get(fetch));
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
    // The upload is stored under its job's id. The client's file name is never used.
    let key = uuid::Uuid::new_v4().to_string();
    let id = JobId::for_key(&app.queue, &key);
    let path = app.uploads.join(id.to_string());
    let Upload { file, language } = upload::receive(request, &path, app.max_upload_bytes).await?;
    let scan = Scan { path, language: language.or(query.language) };
    tokio::task::spawn_blocking(|| file.commit()).await.map_err(io::Error::other)??;

    match app.publisher.publish_with(&scan, PublishOptions::new().with_key(key)).await {
        Ok(id) => Ok((
            StatusCode::ACCEPTED,
            [(header::LOCATION, format!("/jobs/{id}"))],
            Json(json!({"id": id})),
        )
            .into_response()),
        Err(error) => {
            tracing::error!(%error, "cannot queue an upload");
            // An unconfirmed job may still run, and would need its file.
            if !matches!(error, PublishError::Unconfirmed { .. }) {
                tokio::fs::remove_file(&scan.path).await?;
            }
            Err(ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the queue did not confirm the job: try again later",
            ))
        }
    }
}

async fn fetch(State(app): State<Arc<App>>, Path(id): Path<String>) -> Result<Response, ApiError> {
    let unknown = || ApiError::new(StatusCode::NOT_FOUND, "there is no such job");
    let id: JobId = id.parse().map_err(|_| unknown())?;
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
        Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, format!("the document {cause}")))
    } else if app.uploads.join(id.to_string()).exists() {
        Ok((StatusCode::ACCEPTED, Json(json!({"id": id, "state": "pending"}))).into_response())
    } else {
        Err(unknown())
    }
}
