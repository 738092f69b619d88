//! What a published message carries besides its body.

use federation_core::{JobId, Priority, internal::WAIT_HEADER};
use lapin::{
    BasicProperties,
    protocol::basic::gen_properties,
    types::{AMQPValue, generation::gen_value},
};

use super::headers::{self, Headers, REMAINING, TRACEPARENT, TRACESTATE};
use crate::amqp::{DeliveryState, Route};

const PERSISTENT: u8 = 2;
/// The highest priority that a quorum queue takes as normal, and the one that we send as high.
const NORMAL_PRIORITY: u8 = 4;
const HIGH_PRIORITY: u8 = 9;
/// Room in a header frame for its framing and for what the broker adds.
const FRAME_RESERVE: usize = 1024;

/// Headers that would make the broker refuse, miscount or misroute a copy.
fn is_dropped_from_copies(name: &str) -> bool {
    const NAMES: [&str; 7] = [
        "CC",
        "BCC",
        "x-death",
        "x-delivery-count",
        "x-acquired-count",
        "x-delay",
        "x-deduplication-header",
    ];
    NAMES.contains(&name)
        || ["fed-", "x-first-death-", "x-last-death-"].iter().any(|start| name.starts_with(start))
}

pub(super) fn priority(properties: &BasicProperties) -> Priority {
    if *properties.priority() > Some(NORMAL_PRIORITY) { Priority::High } else { Priority::Normal }
}

/// The properties of a message to publish. They are boxed to keep each pending publish small.
#[derive(Clone)]
pub(crate) struct Properties(Box<BasicProperties>);

impl Properties {
    /// The properties of a new job.
    pub(crate) fn fresh(id: JobId, state: &DeliveryState) -> Self {
        let base = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_message_id(id.to_string().into());
        let base = match state.priority {
            Priority::High => base.with_priority(HIGH_PRIORITY),
            _ => base,
        };
        Self::with_state(base, Headers::new(), state)
    }

    /// The properties of a delivered job that is published again, to retry, park or replay it.
    /// The copy has no `expiration`, which would discard it. It has no `user_id` either,
    /// because the broker refuses one that is not the publisher's.
    pub(super) fn copied(original: &BasicProperties, state: &DeliveryState) -> Self {
        let mut copy = BasicProperties::default();
        macro_rules! carry {
            ($($get:ident $set:ident),*) => {$(
                if let Some(value) = original.$get().to_owned() {
                    copy = copy.$set(value);
                }
            )*};
        }
        carry!(
            content_type with_content_type, content_encoding with_content_encoding,
            priority with_priority, correlation_id with_correlation_id,
            message_id with_message_id, timestamp with_timestamp, kind with_type, app_id with_app_id
        );
        // RabbitMQ's direct reply-to address is valid only on the channel that first sent it.
        let reply_to = original.reply_to().clone();
        if let Some(to) = reply_to.filter(|to| !to.as_str().starts_with("amq.rabbitmq.reply-to")) {
            copy = copy.with_reply_to(to);
        }
        let mut headers = headers_of(original);
        headers.retain(|name, _| !is_dropped_from_copies(name.as_str()));
        if state.trace.is_some() {
            // `state` may hold a new trace, so the original's `tracestate` must not be kept.
            headers.remove(TRACESTATE);
        }
        Self::with_state(copy, headers, state)
    }

    fn with_state(base: BasicProperties, mut headers: Headers, state: &DeliveryState) -> Self {
        headers::write(state, &mut headers);
        let base = base.with_delivery_mode(PERSISTENT);
        Self(Box::new(if headers.is_empty() { base } else { base.with_headers(headers.into()) }))
    }

    /// The properties to send on `route`. A wait queue needs a routing header and an expiration.
    pub(super) fn on(&self, route: &Route, frame_max: usize) -> BasicProperties {
        let mut properties = (*self.0).clone();
        if let Route::Wait(_, hop) = route {
            let mut headers = headers_of(&properties);
            headers.insert(WAIT_HEADER.into(), AMQPValue::LongString(route.destination().into()));
            if let Ok(remaining @ 1..) = i64::try_from(hop.remaining_ms) {
                headers.insert(REMAINING.into(), AMQPValue::LongLongInt(remaining));
            }
            let expiration = hop.expiration_ms.to_string();
            properties = properties.with_headers(headers.into()).with_expiration(expiration.into());
        }
        fit_in_frame(properties, frame_max)
    }
}

fn headers_of(properties: &BasicProperties) -> Headers {
    properties.headers().as_ref().map(|table| table.inner().clone()).unwrap_or_default()
}

fn encode(properties: &BasicProperties) -> Option<Vec<u8>> {
    Some(gen_properties(properties)(Vec::new().into()).ok()?.write)
}

/// Drops headers, the largest first and the SDK's own last, until the
/// properties fit one frame. A larger frame would end the connection.
fn fit_in_frame(properties: BasicProperties, frame_max: usize) -> BasicProperties {
    if properties.headers().is_none() {
        return properties;
    }
    let size = encode(&properties).map_or(usize::MAX, |bytes| bytes.len());
    let mut excess = size.saturating_add(FRAME_RESERVE).saturating_sub(frame_max);
    if excess == 0 {
        return properties;
    }
    let mut headers = headers_of(&properties);
    let mut by_size: Vec<_> = headers
        .iter()
        .map(|(name, value)| {
            let bytes = gen_value(value)(Vec::new().into()).map_or(0, |out| out.write.len());
            let text = name.as_str();
            let is_delivery_state = text.starts_with("fed-")
                || [TRACEPARENT, TRACESTATE, "x-death", "x-delivery-count"].contains(&text);
            // The SDK writes no header over 4 KiB, so a larger one is another client's.
            (!is_delivery_state || bytes > 4096, 1 + name.len() + bytes, name.clone())
        })
        .collect();
    by_size.sort();
    while excess > 0
        && let Some((_, bytes, name)) = by_size.pop()
    {
        tracing::warn!(header = ?name.as_str(), bytes, "dropped a header that does not fit a frame");
        headers.remove(&name);
        excess = excess.saturating_sub(bytes);
    }
    properties.with_headers(headers.into())
}
