//! Receives an uploaded scan, from a form or as the whole body, in bounded memory.

use std::{
    io::Write,
    path::Path,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    body::{Body, Bytes},
    extract::{FromRequest, Multipart, Request, multipart::Field},
    http::{StatusCode, header},
};
use federation_sdk::AtomicFile;
use futures_util::{Stream, StreamExt, TryStreamExt};

use crate::{
    api_error::ApiError,
    file_type::{FileType, HEAD_BYTES, SUPPORTED},
};

pub const MIB: usize = 1024 * 1024;
/// The most that a form may hold besides its file.
const MAX_FORM_OVERHEAD: usize = 2 * MIB;
const MAX_LANGUAGE_BYTES: usize = 200;

pub struct Upload {
    /// The scan, which appears under its name only when it is committed.
    pub file: AtomicFile,
    /// The form's `language` field.
    pub language: Option<String>,
}

/// Writes the request's scan to `path`, if it has a known type and at most `max_bytes`.
pub async fn receive(request: Request, path: &Path, max_bytes: usize) -> Result<Upload, ApiError> {
    let headers = request.headers().clone();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let length = header(header::CONTENT_LENGTH).and_then(|length| length.parse().ok());
    if length > Some(max_bytes + MAX_FORM_OVERHEAD) {
        Err(too_large(max_bytes))
    } else if header(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("multipart/")) {
        receive_form(request, path, max_bytes).await
    } else {
        let chunks = request.into_body().into_data_stream().map_err(ApiError::bad_request);
        Ok(Upload { file: write_scan(chunks, path, max_bytes).await?, language: None })
    }
}

async fn receive_form(request: Request, path: &Path, max_bytes: usize) -> Result<Upload, ApiError> {
    // The form parser holds a part's headers in memory however long they are. So count
    // the bytes that it has taken in and has not passed on to the file.
    let overhead = Arc::new(AtomicUsize::new(0));
    let request = request.map(|body| limit_overhead(body, overhead.clone()));
    let mut form = Multipart::from_request(request, &()).await.map_err(ApiError::bad_request)?;
    let (mut file, mut language) = (None, None);
    while let Some(field) = form.next_field().await? {
        match field.name() {
            Some("language") => language = Some(read_language(field).await?),
            _ if file.is_some() => return Err(ApiError::bad_request("send one file at a time")),
            _ => {
                let chunks = field.inspect_ok(|chunk| _ = overhead.fetch_sub(chunk.len(), Relaxed));
                file = Some(write_scan(chunks.err_into(), path, max_bytes).await?);
            }
        }
    }
    let file = file.ok_or_else(|| ApiError::bad_request("the form has no file"))?;
    Ok(Upload { file, language })
}

fn limit_overhead(body: Body, overhead: Arc<AtomicUsize>) -> Body {
    Body::from_stream(body.into_data_stream().map(move |chunk| {
        let chunk = chunk?;
        if overhead.fetch_add(chunk.len(), Relaxed) > MAX_FORM_OVERHEAD {
            return Err(axum::Error::new("the form holds over 2 MiB besides its file"));
        }
        Ok(chunk)
    }))
}

async fn read_language(mut field: Field<'_>) -> Result<String, ApiError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = field.chunk().await? {
        bytes.extend(chunk);
        check_language(&bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn check_language(name: &[u8]) -> Result<(), ApiError> {
    if name.len() > MAX_LANGUAGE_BYTES {
        let advice = "language is too long: give Tesseract's name for it, such as eng+deu";
        return Err(ApiError::bad_request(advice));
    }
    Ok(())
}

async fn write_scan(
    chunks: impl Stream<Item = Result<Bytes, ApiError>>,
    path: &Path,
    max_bytes: usize,
) -> Result<AtomicFile, ApiError> {
    let (mut chunks, mut file) = (pin!(chunks), AtomicFile::create(path)?);
    let (mut head, mut size) = (Vec::new(), 0);
    while let Some(chunk) = chunks.try_next().await? {
        size += chunk.len();
        if size > max_bytes {
            return Err(too_large(max_bytes));
        }
        head.extend(chunk.iter().take(HEAD_BYTES - head.len()));
        file.write_all(&chunk)?;
    }
    let advice = format!("send a {SUPPORTED} file");
    FileType::of(&head)
        .map(|_| file)
        .ok_or(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, advice))
}

fn too_large(max_bytes: usize) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the limit is {} MiB", max_bytes / MIB))
}
