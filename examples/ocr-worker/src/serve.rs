//! The front end: `POST /jobs` takes a scan, and `GET /jobs/{id}` gives its text.

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, FromRequest, Multipart, Path, Query, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use federation_sdk::{
    AtomicFile, Config, Job, JobId, PublishError, PublishOptions, Publisher, QueueName, StopSignals,
};
use futures_util::{Stream, StreamExt};
use serde::Deserialize;
use serde_json::json;

use crate::{
    document::{HEAD_BYTES, Kind},
    handler::Scan,
    output::Output,
};

const MIB: usize = 1024 * 1024;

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

struct Desk {
    publisher: Publisher,
    queue: QueueName,
    uploads: PathBuf,
    limit: usize,
    output: Output,
}

pub async fn run(settings: Settings, output: Output) -> anyhow::Result<()> {
    let config = Config::from_env()?.with_publish_timeout(Duration::from_secs(10));
    let desk = Desk {
        publisher: Publisher::connect(&config).await?,
        queue: Scan::QUEUE.parse()?,
        uploads: std::path::absolute(settings.upload_dir)?,
        limit: usize::from(settings.max_upload_mib) * MIB,
        output,
    };
    let routes = Router::new().route("/jobs", post(submit)).route("/jobs/{id}", get(fetch));
    let routes = routes.layer(DefaultBodyLimit::max(desk.limit + MIB)).with_state(Arc::new(desk));
    let listener = tokio::net::TcpListener::bind(settings.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", settings.listen))?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    let mut signals = StopSignals::listen()?;
    Ok(axum::serve(listener, routes)
        .with_graceful_shutdown(async move { signals.next().await })
        .await?)
}

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        tracing::error!(%error, "cannot use the disk");
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("the server cannot use its disk: {error}"))
    }
}

fn malformed(error: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, error.to_string())
}

#[derive(Deserialize)]
struct Wishes {
    language: Option<String>,
}

async fn submit(
    State(desk): State<Arc<Desk>>,
    Query(wishes): Query<Wishes>,
    request: Request,
) -> Result<Response, Refusal> {
    let headers = request.headers().clone();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if header(header::CONTENT_LENGTH).and_then(|length| length.parse().ok())
        > Some(desk.limit + MIB)
    {
        return Err(desk.too_large());
    }
    // The file is named for its job. What the client calls it is never used.
    let key = uuid::Uuid::new_v4().to_string();
    let id = JobId::for_key(&desk.queue, &key);
    let mut scan = Scan { path: desk.uploads.join(id.to_string()), language: wishes.language };
    let file = if header(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("multipart/")) {
        let mut form = Multipart::from_request(request, &()).await.map_err(malformed)?;
        let mut file = None;
        while let Some(field) = form.next_field().await.map_err(malformed)? {
            match field.name() {
                Some("language") => scan.language = Some(field.text().await.map_err(malformed)?),
                _ if file.is_some() => return Err(malformed("send one file at a time")),
                _ => file = Some(desk.receive(field, &scan.path).await?),
            }
        }
        file.ok_or_else(|| malformed("the form has no file"))?
    } else {
        desk.receive(request.into_body().into_data_stream(), &scan.path).await?
    };
    if scan.language.as_ref().is_some_and(|name| name.len() > 200) {
        return Err(malformed(
            "language is too long: give Tesseract's name for it, such as eng+deu",
        ));
    }
    tokio::task::spawn_blocking(|| file.commit()).await.map_err(io::Error::other)??;

    match desk.publisher.publish_with(&scan, PublishOptions::new().with_key(key)).await {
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
            Err(Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                "the queue did not confirm the job: try again later".into(),
            ))
        }
    }
}

impl Desk {
    fn too_large(&self) -> Refusal {
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("the limit is {} MiB", self.limit / MIB))
    }

    async fn receive(
        &self,
        chunks: impl Stream<Item = Result<Bytes, impl ToString>>,
        path: &std::path::Path,
    ) -> Result<AtomicFile, Refusal> {
        let (mut chunks, mut file) = (pin!(chunks), AtomicFile::create(path)?);
        let (mut head, mut size) = (Vec::new(), 0);
        while let Some(chunk) = chunks.next().await.transpose().map_err(malformed)? {
            size += chunk.len();
            if size > self.limit {
                return Err(self.too_large());
            }
            head.extend(chunk.iter().take(HEAD_BYTES - head.len()));
            file.write_all(&chunk)?;
        }
        let other_type = Refusal(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send a PDF, TIFF, PNG or JPEG file".into(),
        );
        Kind::of(&head).map(|_| file).ok_or(other_type)
    }
}

async fn fetch(State(desk): State<Arc<Desk>>, Path(id): Path<String>) -> Result<Response, Refusal> {
    let unknown = || Refusal(StatusCode::NOT_FOUND, "there is no such job".into());
    let id: JobId = id.parse().map_err(|_| unknown())?;
    match tokio::fs::read_to_string(desk.output.text_path(id)).await {
        Ok(text) => {
            return Ok(([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text).into_response());
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        Err(_) => {}
    }
    if let Ok(cause) = tokio::fs::read_to_string(desk.output.failure_path(id)).await {
        Err(Refusal(StatusCode::UNPROCESSABLE_ENTITY, format!("the document {cause}")))
    } else if desk.uploads.join(id.to_string()).exists() {
        Ok((StatusCode::ACCEPTED, Json(json!({"id": id, "state": "pending"}))).into_response())
    } else {
        Err(unknown())
    }
}
