//! Turns sqlx's errors into ours, which keeps its types out of the public API.

use std::time::Duration;

use federation_core::internal::describe;

use crate::error::{Error, ErrorKind, Refusal};

/// The SQLSTATE code, if the error came from the server.
pub(super) fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

/// The server's own words, or else the client's.
pub(super) fn cause(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => describe(error),
        error => describe(error),
    }
}

pub(super) fn failed(error: sqlx::Error) -> Error {
    let (cause, code) = (cause(&error), code(&error).unwrap_or_default());
    let failure = |text: String| Error::new(ErrorKind::Database, text);
    match &*code {
        "55P03" => failure(format!("another session holds a lock in Postgres: {cause}"))
            .refused(Refusal::Locked),
        // `federation.cancel` was given an id that several batches have.
        "21000" => Error::config(cause),
        // Class 22 is a value that cannot be stored, and class 54 one that is too large.
        code if code.starts_with("22") || code.starts_with("54") => {
            failure(format!("Postgres cannot store this: {cause}")).refused(Refusal::Permanent)
        }
        _ if matches!(error, sqlx::Error::Decode(_)) => {
            failure(format!("a stored value is damaged: {cause}")).refused(Refusal::Permanent)
        }
        _ => with_io_source(failure(format!("the database failed: {cause}")), error),
    }
}

/// Only the operating system's error becomes a source, since sqlx's types are not ours to keep.
pub(super) fn with_io_source(ours: Error, error: sqlx::Error) -> Error {
    match error {
        sqlx::Error::Io(error) => ours.caused_by(error),
        _ => ours,
    }
}

pub(super) fn silent(deadline: Duration) -> Error {
    Error::new(ErrorKind::Database, format!("Postgres did not answer within {deadline:?}"))
}
