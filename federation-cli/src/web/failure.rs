//! Why a request failed. The guard turns it into a page or into JSON.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use federation_sdk::{Error, ErrorKind, JobIdError, NameError};

use crate::text::error_text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Broker,
    Database,
}

/// Its text is shown even with `--hide-payloads`, so it must not quote a job.
#[derive(Debug, Clone)]
pub struct Failure {
    pub status: StatusCode,
    pub text: String,
    /// The server that failed, if one did.
    pub server: Option<Server>,
}

impl Failure {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), server: None }
    }

    pub fn bad_request(text: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    pub fn of_server(server: Server, text: impl Into<String>) -> Self {
        Self { server: Some(server), ..Self::new(StatusCode::SERVICE_UNAVAILABLE, text) }
    }

    /// Takes the failure out of a handler's response, and words the router's own refusals.
    pub fn lift(mut response: Response) -> Result<Response, Self> {
        if let Some(failure) = response.extensions_mut().remove() {
            return Err(failure);
        }
        let kind = response.headers().get("content-type").map(|it| it.as_bytes());
        let text = match response.status() {
            _ if kind.is_some_and(|it| !it.starts_with(b"text/plain")) => return Ok(response),
            StatusCode::NOT_FOUND => "there is no such page",
            StatusCode::METHOD_NOT_ALLOWED => "this address does not take that method",
            StatusCode::BAD_REQUEST => "this address is not valid",
            _ => return Ok(response),
        };
        Err(Self::new(response.status(), text))
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let text = error_text(&error);
        match error.chain().find_map(|it| it.downcast_ref()).map(Error::kind) {
            // `ops` refuses a request with a plain message.
            None | Some(ErrorKind::Config | ErrorKind::InvalidInput) => Self::bad_request(text),
            Some(ErrorKind::NotFound | ErrorKind::Topology) => Self::not_found(text),
            Some(ErrorKind::Busy | ErrorKind::Conflict) => Self::new(StatusCode::CONFLICT, text),
            Some(ErrorKind::System) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, text),
            Some(ErrorKind::Database | ErrorKind::Unavailable) => {
                Self::of_server(Server::Database, text)
            }
            Some(_) => Self::of_server(Server::Broker, text),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<NameError> for Failure {
    fn from(error: NameError) -> Self {
        Self::bad_request(error.to_string())
    }
}

impl From<JobIdError> for Failure {
    fn from(error: JobIdError) -> Self {
        Self::bad_request(error.to_string())
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot write the answer: {error}"))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}
