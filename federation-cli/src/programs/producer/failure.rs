//! An error, as a client needs it to raise one of its own.

use federation_sdk::{Error, ErrorKind, PublishError};
use serde::Serialize;

use crate::text::error_text;

#[derive(Serialize)]
pub(super) struct Failure {
    kind: Kind,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Config,
    InvalidInput,
    NotFound,
    Conflict,
    Unavailable,
    Unconfirmed,
    Other,
}

impl Failure {
    pub(super) fn of(error: &anyhow::Error) -> Self {
        let kind =
            match (error.downcast_ref(), error.chain().find_map(|it| it.downcast_ref::<Error>())) {
                (Some(PublishError::Unconfirmed { .. }), _) => Kind::Unconfirmed,
                (Some(PublishError::Unroutable { .. }), _) => Kind::NotFound,
                (Some(PublishError::Rejected { .. }), _) => Kind::Unavailable,
                // `ops` refuses a request with a plain message.
                (_, None) => Kind::InvalidInput,
                (_, Some(error)) => match error.kind() {
                    ErrorKind::Config | ErrorKind::Login | ErrorKind::Vhost | ErrorKind::Tls => {
                        Kind::Config
                    }
                    ErrorKind::InvalidInput => Kind::InvalidInput,
                    ErrorKind::NotFound | ErrorKind::Topology => Kind::NotFound,
                    ErrorKind::Conflict => Kind::Conflict,
                    ErrorKind::Busy | ErrorKind::Broker => Kind::Unavailable,
                    _ if error.is_unavailable() => Kind::Unavailable,
                    _ => Kind::Other,
                },
            };
        Self { kind, message: error_text(error) }
    }
}
