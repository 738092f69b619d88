//! The error of everything but a publish and a handler.

use std::{
    fmt,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

/// A failure to start, to connect, or to carry out an operator's request.
///
/// The text says what happened and what to do. It never holds a password. Where the
/// operating system, a name or a publish was at fault, that error is its `source()`.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    refusal: Option<Refusal>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// Why a server refused a request, where the caller acts on the difference.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "each is made only with some feature")]
pub(crate) enum Refusal {
    /// The same request would be refused again, so it must not be retried.
    Permanent,
    /// Another session held a lock for too long, or waited for one of ours.
    Locked,
    /// The management API answered with this status.
    Http(u16),
}

/// The kind of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is missing or wrong.
    Config,
    /// An argument or a payload is not valid. The same request would fail again.
    InvalidInput,
    /// The state of a batch, a job or a key forbids the request, as when the batch is cancelled.
    Conflict,
    /// Postgres is down, or did not answer. See also [`Error::is_unavailable`].
    Unavailable,
    /// Nothing accepts connections at the broker's address.
    Unreachable,
    /// The broker did not answer in time.
    Timeout,
    /// The TLS handshake failed.
    Tls,
    /// The broker refused the user or the password.
    Login,
    /// The vhost does not exist, or the user may not use it.
    Vhost,
    /// A queue or an exchange is missing.
    Topology,
    /// The broker closed the connection or refused a request.
    Broker,
    /// Other work is in the way, such as a lock, a pass over the same dead-letter queue, or
    /// pending jobs. The same request can succeed once that has ended.
    Busy,
    /// Postgres refused the login or a request, as for a missing right or a newer schema.
    Database,
    /// The ledger has no such batch or job.
    NotFound,
    /// The operating system refused a file, a port or a process.
    System,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), refusal: None, source: None }
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// For `map_err`: says what was being done when the system refused.
    pub(crate) fn system(doing: impl fmt::Display) -> impl FnOnce(std::io::Error) -> Self {
        move |error| {
            Self::new(ErrorKind::System, format!("cannot {doing}: {error}")).caused_by(error)
        }
    }

    /// Keeps the error that the message quotes.
    pub(crate) fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    #[cfg(any(feature = "postgres", feature = "management"))]
    pub(crate) fn refused(self, refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..self }
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    /// Puts what was being done in front of the message.
    pub(crate) fn context(self, doing: impl fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }

    /// Puts advice behind the message.
    pub(crate) fn with_hints(self, hints: impl IntoIterator<Item: fmt::Display>) -> Self {
        let message = hints.into_iter().fold(self.message, |text, hint| format!("{text}; {hint}"));
        Self { message, ..self }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the broker or Postgres is away, so that the same request may succeed later.
    pub fn is_unavailable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Unreachable | ErrorKind::Timeout)
    }
}

impl From<federation_core::NameError> for Error {
    fn from(error: federation_core::NameError) -> Self {
        Self::invalid(error.to_string()).caused_by(error)
    }
}

/// The status with which the management API refused a request.
pub fn http_status(error: &Error) -> Option<u16> {
    match error.refusal {
        Some(Refusal::Http(status)) => Some(status),
        _ => None,
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// A `main` that returns an error prints this form, so it leaves out the private details.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error").field("kind", &self.kind).field("message", &self.message).finish()
    }
}

/// Two errors are equal if their kinds and their texts are.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message) == (other.kind, &other.message)
    }
}

impl Eq for Error {}

// The source is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}
