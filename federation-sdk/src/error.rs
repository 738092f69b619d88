/// A failure to start, to connect, or to carry out an operator's request.
///
/// The text says what happened and what to do. It never holds a password.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    refusal: Option<Refusal>,
}

/// Why a server refused a request, where the caller acts on the difference.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) enum Refusal {
    /// The same request would be refused again, so it must not be retried.
    Permanent,
    /// Another session held a lock for too long.
    Locked,
}

/// The kind of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or argument is missing or wrong.
    Config,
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
    /// Another client is working through the same dead-letter queue.
    Busy,
    /// Postgres could not be reached or refused a request.
    Database,
    /// The ledger has no such batch.
    NotFound,
    /// The operating system refused a file, a port or a process.
    System,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), refusal: None }
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// For `map_err`: says what was being done when the system refused.
    pub(crate) fn system(doing: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Self {
        move |error| Self::new(ErrorKind::System, format!("cannot {doing}: {error}"))
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn refused(self, refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..self }
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    /// Puts what was being done in front of the message.
    #[cfg(feature = "postgres")]
    pub(crate) fn context(self, doing: impl std::fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<federation_core::NameError> for Error {
    fn from(error: federation_core::NameError) -> Self {
        Self::config(error.to_string())
    }
}
