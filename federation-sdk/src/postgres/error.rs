//! Turns sqlx's errors into ours, each of the kind that tells a caller what to do.

use std::time::Duration;

use federation_core::internal::describe;

use crate::error::{Error, ErrorKind, Refusal};

/// The SQLSTATE code, if the error came from the server.
pub(super) fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

pub(crate) fn failed(error: sqlx::Error) -> Error {
    let (cause, code) = (cause(&error), code(&error).unwrap_or_default());
    match &*code {
        "55P03" | "40P01" | "40001" => Error::new(
            ErrorKind::Busy,
            format!("another session holds a lock in Postgres: {cause}"),
        )
        .refused(Refusal::Locked),
        // `federation.cancel` was given an id that several batches have.
        "21000" => Error::invalid(cause),
        // `federation.enqueue` marks what the ledger's state forbids, and not the arguments.
        "22023" if error.as_database_error().is_some_and(|it| it.table().is_some()) => {
            Error::conflict(cause).refused(Refusal::Permanent)
        }
        // Class 22 is a value that cannot be stored, and class 54 one that is too large.
        code if code.starts_with("22") || code.starts_with("54") => {
            Error::invalid(format!("Postgres cannot store this: {cause}"))
                .refused(Refusal::Permanent)
        }
        _ if matches!(error, sqlx::Error::Decode(_)) => {
            Error::new(ErrorKind::Database, format!("a stored value is damaged: {cause}"))
                .refused(Refusal::Permanent)
        }
        _ => of_request("the database failed", error),
    }
}

/// Only the operating system's error becomes a source, since sqlx's types are not ours to keep.
pub(super) fn of_request(doing: &str, error: sqlx::Error) -> Error {
    let is_passing = match code(&error) {
        // A lost connection, a standby, a lack of resources, a shutdown or a fault of the disk.
        Some(code) => {
            ["08", "25006", "25P", "53", "57", "58"].iter().any(|it| code.starts_with(it))
        }
        None => matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_)),
    };
    let kind = if is_passing { ErrorKind::Unavailable } else { ErrorKind::Database };
    let ours = Error::new(kind, format!("{doing}: {}", cause(&error)));
    match error {
        sqlx::Error::Io(error) => ours.caused_by(error),
        _ => ours,
    }
}

/// The server's own words, or else the client's.
fn cause(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => describe(error),
        error => describe(error),
    }
}

pub(super) fn silent(deadline: Duration) -> Error {
    Error::unavailable(format!("Postgres did not answer within {deadline:?}"))
}
