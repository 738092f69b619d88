//! What a batch or a job has spent, as a table.

use federation_sdk::admin::StepSpend;

use crate::{output, text::amount};

pub fn table(spend: &[StepSpend]) -> String {
    let row = |it: &StepSpend| {
        let usage: Vec<_> =
            it.usage.iter().map(|(name, count)| format!("{count} {name}")).collect();
        let [calls, failed, reused] = [it.calls, it.failed, it.reused]
            .map(|count| it.step.as_ref().map(|_| count.to_string()).unwrap_or_default());
        let step = it.step.clone().unwrap_or("(outside steps)".into());
        [
            it.queue.clone(),
            step,
            calls,
            failed,
            reused,
            amount(it.cost),
            amount(it.wasted),
            usage.join(", "),
        ]
    };
    output::table(
        ["QUEUE", "STEP", "CALLS", "FAILED", "REUSED", "COST", "WASTED", "USAGE"],
        spend.iter().map(row),
    )
}
