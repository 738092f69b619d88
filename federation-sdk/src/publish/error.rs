//! Why a publish failed.

use federation_core::{JobId, NameError, internal::EncodeError};

use crate::error::{Error, ErrorKind};

/// Why a job was not confirmed.
///
/// Only after [`Unconfirmed`](Self::Unconfirmed) can the job be in its queue.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The queue does not exist, or nothing routes to it.
    #[error(
        "no route to queue {queue}: check its name, or add it with `fedctl topology add-queue` and \
         `fedctl topology apply --file definitions.json`"
    )]
    #[non_exhaustive]
    Unroutable {
        /// The queue that was not reached.
        queue: String,
    },
    /// The queue is full, or cannot store a job just now.
    #[error("queue {queue} is full or cannot store jobs: try again when it has drained")]
    #[non_exhaustive]
    Rejected {
        /// The queue that refused.
        queue: String,
    },
    /// The envelope is over 8 MiB.
    #[error(
        "the job is {bytes} bytes, over the limit of 8 MiB: store the data elsewhere and send its address"
    )]
    #[non_exhaustive]
    TooLarge {
        /// The envelope's size.
        bytes: usize,
    },
    /// The queue's name or the payload cannot be used.
    #[error("{cause}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong with it.
        cause: String,
    },
    /// A replay found that the ledger's job needs no run, and removed its copy from the DLQ.
    #[error("{cause}")]
    #[non_exhaustive]
    Needless {
        /// Why, such as that the job is done or cancelled.
        cause: String,
    },
    /// The broker was away or blocked until the deadline.
    #[error("the job was not sent: {cause}")]
    #[non_exhaustive]
    NotSent {
        /// Why the job could not be sent.
        cause: String,
        /// The cause as an error. Its kind tells a wrong login from a broker that is unreachable.
        source: Error,
    },
    /// The job was sent and no confirm came, so it may have arrived. Publishing
    /// again with the same key gives the same id.
    #[error("job {id} was not confirmed, and may have arrived: {cause}")]
    #[non_exhaustive]
    Unconfirmed {
        /// The job's id.
        id: JobId,
        /// What happened instead of the confirm.
        cause: String,
        /// The cause as an error.
        source: Error,
    },
}

impl From<NameError> for PublishError {
    fn from(error: NameError) -> Self {
        Self::Invalid { cause: error.to_string() }
    }
}

impl PublishError {
    pub(crate) fn not_sent(source: Error) -> Self {
        Self::NotSent { cause: source.to_string(), source }
    }

    pub(super) fn unconfirmed(id: JobId, source: Error) -> Self {
        Self::Unconfirmed { id, cause: source.to_string(), source }
    }

    /// Converts this to an [`Error`], for a larger operation of which the publish was one step.
    pub(crate) fn into_error(self) -> Error {
        let kind = match self {
            Self::Unroutable { .. } => ErrorKind::Topology,
            Self::TooLarge { .. } | Self::Invalid { .. } => ErrorKind::InvalidInput,
            _ => ErrorKind::Broker,
        };
        Error::new(kind, self.to_string()).caused_by(self)
    }

    pub(super) fn unencodable(error: EncodeError) -> Self {
        match error {
            EncodeError::TooLarge(bytes) => Self::TooLarge { bytes },
            other => Self::Invalid { cause: other.to_string() },
        }
    }
}
