//! The front end's error response: a status, and `{"error": MESSAGE}`.

use std::io;

use axum::{
    Json,
    extract::multipart::MultipartError,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use federation_sdk::JobId;
use serde_json::json;

pub struct ApiError {
    status: StatusCode,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn no_such_job() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no such job")
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.message}))).into_response()
    }
}

impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        tracing::error!(%error, "cannot use the disk");
        let message = format!("the server cannot use its disk: {error}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl From<federation_sdk::Error> for ApiError {
    fn from(error: federation_sdk::Error) -> Self {
        if error.kind() == federation_sdk::ErrorKind::NotFound {
            return Self::no_such_job();
        }
        tracing::error!(%error, "cannot use the database");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the database did not answer: try again later")
    }
}

impl From<MultipartError> for ApiError {
    fn from(error: MultipartError) -> Self {
        // The error's own text is the same for every cause.
        Self::bad_request(format!(
            "cannot read the form: {}",
            anyhow::Error::new(error).root_cause()
        ))
    }
}

pub fn parse_id(text: &str) -> Result<JobId, ApiError> {
    text.parse().map_err(|_| ApiError::no_such_job())
}
