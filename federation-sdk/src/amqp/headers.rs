//! A [`DeliveryState`] as AMQP headers. Reading never fails, because another client may
//! have written any value of any type: a header that makes no sense counts as absent.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use chrono::{DateTime, SecondsFormat, Utc};
use federation_core::{
    Reason,
    internal::{Role, bounded, reason_named},
};
use lapin::types::{AMQPValue, ShortString};

use crate::{
    amqp::{DeliveryState, Failure, Stamp},
    observe::TraceContext,
};

pub(super) type Headers = BTreeMap<ShortString, AMQPValue>;

const ATTEMPT: &str = "fed-attempt";
const CRASHES: &str = "fed-crashes";
const EPOCH: &str = "fed-epoch";
const LEDGER: &str = "fed-ledger";
const SENT: &str = "fed-sent-us";
const DIGEST: &str = "fed-digest";
const REFUSED: &str = "fed-refused";
const REASON: &str = "fed-reason";
const ERROR: &str = "fed-error";
const QUEUE: &str = "fed-queue";
const FAILED_AT: &str = "fed-failed-at";
const WORKER: &str = "fed-worker";
pub(super) const REMAINING: &str = "fed-remaining-ms";
pub(super) const TRACEPARENT: &str = "traceparent";
pub(super) const TRACESTATE: &str = "tracestate";
/// W3C Trace Context asks that at least 512 characters be passed on.
const MAX_TRACESTATE_BYTES: usize = 1024;

/// A header as a number. Clients send numbers as any integer type, or as text.
pub(super) fn number<T: TryFrom<i64>>(headers: &Headers, name: &str) -> Option<T> {
    let number = match headers.get(name)? {
        AMQPValue::ShortShortInt(n) => (*n).into(),
        AMQPValue::ShortShortUInt(n) => (*n).into(),
        AMQPValue::ShortInt(n) => (*n).into(),
        AMQPValue::ShortUInt(n) => (*n).into(),
        AMQPValue::LongInt(n) => (*n).into(),
        AMQPValue::LongUInt(n) => (*n).into(),
        AMQPValue::LongLongInt(n) => *n,
        _ => text(headers, name)?.parse().ok()?,
    };
    T::try_from(number).ok()
}

fn text(headers: &Headers, name: &str) -> Option<String> {
    Some(bounded(&headers.get(name)?.as_long_string()?.to_string()))
}

/// Reads `tracestate`, keeping its printable members from the left up to the size limit.
fn trace_state(headers: &Headers) -> Option<String> {
    let list = headers.get(TRACESTATE)?.as_long_string()?.to_string();
    let is_printable = |member: &&str| member.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let members = list.split(',').map(str::trim).filter(|it| it.contains('=')).filter(is_printable);
    let mut length = 0;
    let fits = |member: &&str| {
        length += member.len() + 1;
        length <= MAX_TRACESTATE_BYTES + 1
    };
    Some(members.take_while(fits).collect::<Vec<_>>().join(",")).filter(|it| !it.is_empty())
}

fn stamp(headers: &Headers) -> Option<Stamp> {
    Some(Stamp {
        sent_at: DateTime::from_timestamp_micros(number(headers, SENT).filter(|us| *us > 0)?)?,
        ledger: headers.get(LEDGER)?.as_long_string()?.to_string().parse().ok()?,
        digest: number(headers, DIGEST)?,
    })
}

pub(super) fn read(headers: &Headers) -> DeliveryState {
    let at = text(headers, FAILED_AT).and_then(|at| at.parse::<DateTime<Utc>>().ok());
    let failure = Failure {
        reason: text(headers, REASON).map(|name| reason_named(&name)),
        error: text(headers, ERROR).unwrap_or_default(),
        queue: text(headers, QUEUE),
        at: at.map(SystemTime::from),
        worker: text(headers, WORKER),
    };
    DeliveryState {
        attempt: number(headers, ATTEMPT).unwrap_or(1u32).max(1),
        crashes: number(headers, CRASHES).unwrap_or(0),
        remaining: number(headers, REMAINING).filter(|ms| *ms > 0).map(Duration::from_millis),
        epoch: number(headers, EPOCH),
        stamp: stamp(headers),
        is_refused: headers.contains_key(REFUSED),
        priority: <_>::default(),
        trace: text(headers, TRACEPARENT)
            .filter(|value| value.len() <= 128)
            .map(|parent| TraceContext { parent, state: trace_state(headers) }),
        failure: Some(failure).filter(|it| it.reason.is_some() || it.queue.is_some()),
    }
}

pub(super) fn write(state: &DeliveryState, headers: &mut Headers) {
    let failure = state.failure.as_ref();
    let numbers = [
        (ATTEMPT, Some(state.attempt.into()).filter(|attempt| *attempt > 1 || failure.is_some())),
        (CRASHES, Some(state.crashes.into()).filter(|crashes| *crashes > 0)),
        (EPOCH, state.epoch),
        (SENT, state.stamp.map(|stamp| stamp.sent_at.timestamp_micros())),
        (DIGEST, state.stamp.map(|stamp| stamp.digest)),
        (REFUSED, state.is_refused.then_some(1)),
    ];
    let ledger = state.stamp.map(|stamp| stamp.ledger.to_string());
    let at = failure.and_then(|failure| failure.at).map(DateTime::<Utc>::from);
    let at = at.map(|at| at.to_rfc3339_opts(SecondsFormat::Millis, true));
    let texts = [
        (TRACEPARENT, state.trace.as_ref().map(|trace| &*trace.parent)),
        (TRACESTATE, state.trace.as_ref().and_then(|trace| trace.state.as_deref())),
        (REASON, failure.and_then(|failure| failure.reason).map(Reason::name)),
        (ERROR, failure.map(|failure| &*failure.error)),
        (QUEUE, failure.and_then(|failure| failure.queue.as_deref())),
        (WORKER, failure.and_then(|failure| failure.worker.as_deref())),
        (LEDGER, ledger.as_deref()),
        (FAILED_AT, at.as_deref()),
    ];
    let numbers = numbers.map(|(name, n)| (name, n.map(AMQPValue::LongLongInt)));
    let texts = texts.map(|(name, text)| (name, text.map(|t| AMQPValue::LongString(t.into()))));
    for (name, value) in numbers.into_iter().chain(texts) {
        headers.extend(value.map(|value| (name.into(), value)));
    }
}

/// Why the broker itself moved a message out of a work queue, from the newest
/// such entry in `x-death`. A job that the SDK parked has no such entry.
pub(super) fn broker_failure(headers: &Headers) -> Option<Failure> {
    let deaths = headers.get("x-death")?.as_array()?.as_slice().iter();
    deaths.filter_map(AMQPValue::as_field_table).find_map(|death| {
        let death = death.inner();
        let queue = text(death, "queue")?;
        if matches!(Role::of(&queue), Some(Role::Wait(_))) {
            return None;
        }
        let (reason, error) = match &*text(death, "reason")? {
            "expired" => (Reason::Expired, "it waited longer than the queue's TTL"),
            "delivery_limit" => (Reason::DeliveryLimit, "it passed the queue's delivery limit"),
            "maxlen" => (Reason::Overflow, "the queue was full and dropped its oldest job"),
            "rejected" => (Reason::Nacked, "another client rejected it"),
            _ => return None,
        };
        let seconds = death.get("time").and_then(AMQPValue::as_timestamp);
        let at = seconds.and_then(|seconds| DateTime::from_timestamp(seconds.try_into().ok()?, 0));
        Some(Failure {
            reason: Some(reason),
            error: error.to_owned(),
            queue: Some(queue),
            at: at.map(SystemTime::from),
            worker: None,
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn state_read_from(list: &str) -> Option<String> {
        let texts = [(TRACEPARENT, "00-1-2-01"), (TRACESTATE, list)];
        let headers = texts.map(|(name, text)| (name.into(), AMQPValue::LongString(text.into())));
        read(&headers.into()).trace?.state
    }

    #[test]
    fn a_trace_state_loses_only_its_spaces_and_unprintable_members() {
        assert_eq!(state_read_from("a=1, ,b=\0,\ttoken=x y").as_deref(), Some("a=1,token=x y"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_long_trace_state_keeps_its_first_members_whole(
            members in prop::collection::vec("[a-z]{1,9}=[a-z0-9:;]{1,200}", 1..32),
        ) {
            let (list, state) = (members.join(","), state_read_from(&members.join(",")));
            let state = state.unwrap_or_default();
            prop_assert!(state.len() <= MAX_TRACESTATE_BYTES && state.len() >= list.len().min(512));
            let kept: Vec<_> = state.split(',').collect();
            prop_assert_eq!(&kept, &members[..kept.len()]);
        }
    }
}
