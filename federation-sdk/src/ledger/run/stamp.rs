//! The headers by which a ticket names its ledger.

use chrono::{DateTime, Utc};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::amqp::Stamp;

pub(super) fn stamp(ledger: Uuid, sent_at: DateTime<Utc>, body: &[u8]) -> Stamp {
    Stamp { ledger, sent_at, digest: digest(body) }
}

/// Shows that a ticket still has the body that the ledger gave it, at no cost to Postgres.
pub(super) fn digest(body: &[u8]) -> i64 {
    Sha256::digest(body).first_chunk().copied().map_or(0, i64::from_be_bytes)
}
