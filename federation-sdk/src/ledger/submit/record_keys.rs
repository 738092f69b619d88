//! A record's id comes from its key, or else from its payload. So a file that comes again with
//! another choice of key would run, and be paid for, a second time.

use std::collections::BTreeMap;

use federation_core::{
    Envelope, JobId,
    internal::{canonical_without_nulls, uuid_of},
};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::insert::{is_same_payload, read_bodies};
use crate::{
    error::Error,
    ledger::state::BatchId,
    postgres::{Transaction, column},
    publish::Outgoing,
};

pub(super) fn digest_of(json: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, json.as_bytes())
}

/// What tells the payloads of records with no key apart.
pub(super) fn unkeyed_digest(payload: &str) -> Uuid {
    digest_of(&canonical_without_nulls(payload))
}

/// The key of a record that was given none. `origin` names the batch, or the one that it reruns.
pub(super) fn default_key(origin: &str, digest: Uuid, occurrence: u32) -> String {
    format!("{origin}/{digest}/{occurrence}")
}

/// Fails if the batch has `record`, but under another of its fields as the key, or under none.
pub(super) async fn refuse_other_key(
    transaction: &Transaction,
    batch: BatchId,
    origin: &str,
    record: &Outgoing,
) -> Result<(), Error> {
    let Ok(envelope) = Envelope::decode(&record.body) else { return Ok(()) };
    let (payload, id) = (envelope.payload_json(), |key: &str| JobId::for_key(&record.queue, key));
    let mut choices = vec![(id(&default_key(origin, unkeyed_digest(payload), 1)), None)];
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(payload).unwrap_or_default();
    choices.extend(fields.iter().map(|(field, value)| {
        let key = serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
        (id(&key), Some(field))
    }));
    // A key from outside the payload may be meant to run an equal record again.
    if choices.iter().all(|(id, _)| *id != record.id) {
        return Ok(());
    }
    let (mut is_known, mut other) = (false, None);
    read_bodies(transaction, batch, &column(&choices, |(id, _)| uuid_of(*id)), |at, stored| {
        let (id, field) = choices[at];
        is_known |= id == record.id;
        if is_same_payload(&record.body, stored) {
            other = Some(field.map_or("no key".into(), |it| format!("the key field {it:?}")));
        }
    })
    .await?;
    match other.filter(|_| !is_known) {
        None => Ok(()),
        Some(key) => Err(Error::conflict(format!(
            "the batch already has the first record, from a submit with {key}, so it would run \
             twice: submit in that way again, or to another batch"
        ))),
    }
}
