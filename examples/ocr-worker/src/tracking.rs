//! The routes that need a database: a job's state and pages, and its cancel.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use federation_sdk::{JobId, JobState, JobStatus, Jobs};
use serde::Serialize;

use crate::api_error::{ApiError, parse_id};

#[derive(Serialize)]
pub struct Status {
    id: JobId,
    state: JobState,
    pages_read: u64,
    /// Unknown until a worker has opened the document.
    pages: Option<u64>,
    error: Option<String>,
}

impl From<JobStatus> for Status {
    fn from(JobStatus { id, state, progress, error, .. }: JobStatus) -> Self {
        let pages_read = progress.as_ref().map_or(0, |progress| progress.done);
        Self { id, state, pages_read, pages: progress.map(|progress| progress.total), error }
    }
}

pub async fn status(
    State(jobs): State<Jobs>,
    Path(id): Path<String>,
) -> Result<Json<Status>, ApiError> {
    let job = jobs.get(parse_id(&id)?).await?.ok_or_else(ApiError::no_such_job)?;
    Ok(Json(job.into()))
}

pub async fn cancel(
    State(jobs): State<Jobs>,
    Path(id): Path<String>,
) -> Result<(StatusCode, Json<Status>), ApiError> {
    jobs.cancel(parse_id(&id)?).await?;
    let status = status(State(jobs), Path(id)).await?;
    let code = match status.state {
        JobState::Cancelled => StatusCode::OK,
        JobState::Done | JobState::Dead => StatusCode::CONFLICT,
        _ => StatusCode::ACCEPTED,
    };
    Ok((code, status))
}
