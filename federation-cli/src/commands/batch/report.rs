//! A batch's status, as text and as JSON.

use anyhow::Result;
use federation_sdk::{BatchStatus, Cause};
use serde_json::{Value, json};

use crate::{
    output::{self, Form},
    text::{known, rate, short, span},
};

pub(super) fn causes_json(causes: &[Cause]) -> Vec<Value> {
    let cause = |it: &Cause| {
        json!({"group": it.group, "queue": it.queue, "reason": it.reason, "count": it.count,
               "sample": {"id": it.sample, "error": it.error}})
    };
    causes.iter().map(cause).collect()
}

pub(super) fn causes_table(causes: &[Cause]) -> String {
    let row = |it: &Cause| {
        [
            it.group.clone(),
            it.count.to_string(),
            it.queue.clone(),
            it.reason.to_string(),
            short(&it.error, 120),
        ]
    };
    output::table(["GROUP", "DEAD", "QUEUE", "REASON", "SAMPLE"], causes.iter().map(row))
}

pub(super) fn status_json(name: &str, status: &BatchStatus) -> Value {
    json!({
        "name": name, "total": status.total, "done": status.done, "dead": status.dead,
        "pending": status.pending, "running": status.running, "held": status.held, "rate": status.rate,
        "seconds_left": status.time_left().map(|left| left.as_secs()), "causes": causes_json(&status.causes),
    })
}

pub(super) fn summary(status: &BatchStatus) -> String {
    let BatchStatus { total, done, dead, pending, running, .. } = status;
    let counts = format!("{done} of {total} done, {dead} dead, {pending} pending");
    let (rate, left) = (known(status.rate.map(rate)), known(status.time_left().map(span)));
    if *pending == 0 {
        counts
    } else {
        format!("{counts} ({running} running); rate {rate}, time left {left}")
    }
}

pub(super) fn print(name: &str, status: &BatchStatus, form: Form) -> Result<()> {
    let mut text = format!("{name}: {}", summary(status));
    if !status.causes.is_empty() {
        text += &format!("\n\n{}", causes_table(&status.causes));
    }
    Ok(form.print(&status_json(name, status), text)?)
}
