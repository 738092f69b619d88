//! Settings under which the broker would discard a job, whatever the definitions say.

use std::time::Duration;

use federation_sdk::internal::{
    DLQ_DELIVERY_LIMIT, ExchangeRole, Queue, Role, WORK_DELIVERY_LIMIT,
};

use super::{
    APPLY, Check, Finding,
    settings::{Setting, Source},
};
use crate::{
    management::{LiveTopology, is_quorum},
    text::span,
};

pub fn hazards(live: &LiveTopology) -> Vec<Finding> {
    let check = |queue: &Queue| {
        let mut findings: Vec<_> = match Role::of(&queue.name) {
            Some(Role::Work(_)) if live.is_work_queue(&queue.name) => {
                let checks = [drops_oldest, dead_letter_route, expires];
                checks.iter().filter_map(|check| check(live, queue)).collect()
            }
            Some(Role::Dlq(_)) => dlq(live, queue),
            Some(Role::Wait(_)) => {
                wait_queue(live, queue).into_iter().chain(expires(live, queue)).collect()
            }
            _ => Vec::new(),
        };
        if !findings.is_empty()
            && let Some((policy, key)) = live.skipped_policy(queue).filter(|_| is_quorum(queue))
        {
            let cause = format!("; quorum queues skip policy {policy}, because it has {key}");
            findings.iter_mut().for_each(|finding| finding.remedy += &cause);
        }
        findings
    };
    live.queues.iter().flat_map(check).chain(live.unreadable_policies()).collect()
}

/// Classic DLQs under a TTL. Such a queue fixes each job's expiry when it
/// arrives, so lifting the TTL saves only the jobs that come later.
pub fn expiring_classic_dlqs(live: &LiveTopology) -> Vec<&str> {
    let expires = |queue: &&Queue| {
        matches!(Role::of(&queue.name), Some(Role::Dlq(_)))
            && !is_quorum(queue)
            && live.limit(queue, "message-ttl").is_some()
    };
    live.queues.iter().filter(expires).map(|queue| &*queue.name).collect()
}

fn remedy(setting: &Setting<'_>) -> String {
    match setting.source {
        Source::Policy(name) => format!(
            "it comes from policy {name}: {APPLY}; if it stays, narrow that policy's pattern"
        ),
        Source::OperatorPolicy(name) => format!(
            "it comes from operator policy {name}, which no policy can lift: have the broker's \
             administrator narrow its pattern"
        ),
        Source::Argument => {
            "it is an argument of the queue, which no policy can lift: export or drain the queue, \
                 delete it, and run `fedctl topology apply --file definitions.json`"
                .to_owned()
        }
    }
}

fn cap<'a>(live: &'a LiveTopology, queue: &'a Queue) -> Option<(String, Setting<'a>)> {
    [("max-length", "jobs"), ("max-length-bytes", "bytes")].into_iter().find_map(|(key, unit)| {
        live.limit(queue, key).map(|(most, setting)| (format!("{most} {unit}"), setting))
    })
}

fn drops_oldest(live: &LiveTopology, queue: &Queue) -> Option<Finding> {
    let (most, cap) = cap(live, queue).filter(|_| !live.refuses_when_full(queue))?;
    let fault = format!(
        "at {most} the queue drops its oldest jobs, because its overflow is not reject-publish"
    );
    let setting = live.overflow(queue).unwrap_or(cap);
    Some(Finding::new(Check::DropsOldest, &queue.name, fault, remedy(&setting)))
}

/// Reports a queue that has `expires`. Publishing does not count as use, so the broker
/// deletes even a busy wait queue.
fn expires(live: &LiveTopology, queue: &Queue) -> Option<Finding> {
    let (ms, setting) = live.limit(queue, "expires")?;
    let after = span(Duration::from_millis(ms.unsigned_abs()));
    let fault = format!("the queue is deleted, with its jobs, after {after} without a consumer");
    Some(Finding::new(Check::QueueExpires, &queue.name, fault, remedy(&setting)))
}

fn dead_letter_route(live: &LiveTopology, queue: &Queue) -> Option<Finding> {
    let key = live.choice(queue, "dead-letter-routing-key").unwrap_or(&queue.name);
    let fault = match live.choice(queue, "dead-letter-exchange") {
        None => "the queue has no dead-letter route, so a job that expires is discarded".to_owned(),
        Some(name) => {
            let exchange = live.exchanges.iter().find(|exchange| exchange.name == name);
            let is_direct = exchange.is_none_or(|exchange| exchange.kind == "direct");
            let routes = live
                .bindings
                .iter()
                .any(|it| it.source == name && (!is_direct || it.routing_key == key));
            (!routes).then(|| format!("the dead-letter route leads nowhere: exchange {name:?} has no binding for {key}"))?
        }
    };
    let remedy =
        format!("{APPLY}; if the queue's own arguments are wrong, drain and delete it first");
    Some(Finding::new(Check::DeadLetterRoute, &queue.name, fault, remedy))
}

fn dlq(live: &LiveTopology, queue: &Queue) -> Vec<Finding> {
    let finding = |check, fault: String, setting: &Setting<'_>| {
        Finding::new(check, &queue.name, fault, remedy(setting))
    };
    let mut findings = Vec::new();
    for (key, what) in [("message-ttl", "its jobs"), ("expires", "itself, with all its jobs,")] {
        if let Some((ms, setting)) = live.limit(queue, key) {
            let after = span(Duration::from_millis(ms.unsigned_abs()));
            findings.push(finding(
                Check::DlqExpires,
                format!("the DLQ expires {what} after {after}"),
                &setting,
            ));
        }
    }
    if let Some((most, setting)) = cap(live, queue) {
        findings.push(finding(Check::DlqCapped, format!("the DLQ is capped at {most}"), &setting));
    }
    if let Some((limit, setting)) = low_delivery_limit(live, queue, DLQ_DELIVERY_LIMIT) {
        let fault = format!("looking at the DLQ can drop its jobs: its delivery limit is {limit}");
        findings.push(finding(Check::DlqDeliveryLimit, fault, &setting));
    }
    findings
}

/// The delivery limit of a quorum queue, if it is less than `least`.
fn low_delivery_limit<'a>(
    live: &'a LiveTopology,
    queue: &'a Queue,
    least: u64,
) -> Option<(i64, Setting<'a>)> {
    let unset = (20, Setting { value: &serde_json::Value::Null, source: Source::Argument });
    let (limit, setting) = live.limit(queue, "delivery-limit").unwrap_or(unset);
    (is_quorum(queue) && limit < least as i64).then_some((limit, setting))
}

/// A dying worker's idle slots can each cost its job one delivery.
pub(super) fn more_slots_than_deliveries(
    live: &LiveTopology,
    queue: &Queue,
    slots: u32,
) -> Option<Finding> {
    let least = WORK_DELIVERY_LIMIT.min(slots.into());
    let (limit, _) = low_delivery_limit(live, queue, least).filter(|(limit, _)| *limit >= 0)?;
    let fault = format!(
        "one crash can dead-letter a good job: the queue has {slots} slots, and a delivery limit of {limit}"
    );
    let remedy = format!(
        "set its policy's `delivery-limit` to {WORK_DELIVERY_LIMIT} in your definitions file, and \
         run `fedctl topology apply --file definitions.json`"
    );
    Some(Finding::new(Check::DeliveryLimit, &queue.name, fault, remedy))
}

/// Whether the broker drops this DLQ's jobs once they have been looked at a few times.
pub fn drops_browsed_jobs(live: &LiveTopology, dlq: &str) -> bool {
    live.queue(dlq).is_some_and(|dlq| low_delivery_limit(live, dlq, DLQ_DELIVERY_LIMIT).is_some())
}

fn wait_queue(live: &LiveTopology, queue: &Queue) -> Option<Finding> {
    let is_safe = is_quorum(queue)
        && live.refuses_when_full(queue)
        && live.choice(queue, "dead-letter-strategy") == Some("at-least-once")
        && live.choice(queue, "dead-letter-exchange") == Some(ExchangeRole::Work.exchange());
    let fault =
        "a retry that comes due can be lost: the wait queue does not dead-letter at least once";
    let remedy = match live.overflow(queue).filter(|_| !live.refuses_when_full(queue)) {
        Some(setting @ Setting { source: Source::OperatorPolicy(_), .. }) => remedy(&setting),
        _ => format!("{APPLY}, and check that no policy outranks federation-wait"),
    };
    (!is_safe).then(|| Finding::new(Check::WaitQueue, &queue.name, fault, remedy))
}
