//! Why a job is dead.

use std::fmt;

use serde::{Serialize, Serializer};

/// Why a job is in a dead-letter queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Its last attempt failed.
    Exhausted,
    /// The handler returned [`JobError::dead_letter`](crate::JobError::dead_letter).
    Rejected,
    /// The handler panicked.
    Panicked,
    /// The body is not an envelope, or its payload is not the handler's type.
    Undecodable,
    /// Five workers died or lost their connection while they held the job, the last one
    /// while the job ran alone.
    Crashed,
    /// The broker moved it: it waited longer than the queue's TTL.
    Expired,
    /// The broker moved it: it passed the queue's delivery limit.
    DeliveryLimit,
    /// The broker moved it: a full queue dropped its oldest job.
    Overflow,
    /// The broker moved it: another client rejected it.
    Nacked,
    /// It was sent for a row that the ledger does not have, or published without the ledger.
    Orphaned,
    /// A job of the ledger left its queue three times, and reached none of the ledger's workers.
    Lost,
    /// A job of the ledger is larger than the broker's `max_message_size`.
    Oversized,
    /// It carries no reason that this version knows.
    Unknown,
}

impl Reason {
    /// Every reason that this version knows.
    pub const ALL: &[Self] = &[
        Self::Exhausted,
        Self::Rejected,
        Self::Panicked,
        Self::Undecodable,
        Self::Crashed,
        Self::Expired,
        Self::DeliveryLimit,
        Self::Overflow,
        Self::Nacked,
        Self::Orphaned,
        Self::Lost,
        Self::Oversized,
        Self::Unknown,
    ];

    /// The name used in the `fed-reason` header and by `fedctl`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exhausted => "exhausted",
            Self::Rejected => "rejected",
            Self::Panicked => "panicked",
            Self::Undecodable => "undecodable",
            Self::Crashed => "crashed",
            Self::Expired => "expired",
            Self::DeliveryLimit => "delivery_limit",
            Self::Overflow => "overflow",
            Self::Nacked => "nacked",
            Self::Orphaned => "orphaned",
            Self::Lost => "lost",
            Self::Oversized => "oversized",
            Self::Unknown => "unknown",
        }
    }
}

/// The inverse of [`Reason::name`].
pub fn reason_named(name: &str) -> Reason {
    Reason::ALL.iter().copied().find(|reason| reason.name() == name).unwrap_or(Reason::Unknown)
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
