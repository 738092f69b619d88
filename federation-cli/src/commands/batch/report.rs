//! A batch's status, as text.

use std::time::Duration;

use anyhow::Result;
use federation_sdk::{
    BatchStatus, Cause, QueueCounts,
    admin::{Quote, StepSpend},
};
use rust_decimal::Decimal;
use serde_json::json;

use crate::{
    commands::spend,
    ops::headline,
    ops::{
        batches::{BatchReport, Stall},
        concerns,
        conditions::Condition,
    },
    output::{self, Form},
    text::{amount, counted, known, plain, rate, rough_amount, shell_word, short, span},
};

pub(super) fn causes_table(causes: &[Cause]) -> String {
    let row = |it: &Cause| {
        [
            it.group.clone(),
            it.count.to_string(),
            it.queue.clone(),
            it.reason.to_string(),
            short(headline(&it.error), 120),
        ]
    };
    output::table(["GROUP", "DEAD", "QUEUE", "REASON", "SAMPLE"], causes.iter().map(row))
}

fn queues_table(queues: &[QueueCounts]) -> String {
    let row = |it: &QueueCounts| {
        let [total, done, dead, cancelled, pending, running, joining] =
            [it.total, it.done, it.dead, it.cancelled, it.pending, it.running, it.joining]
                .map(|jobs| jobs.to_string());
        [it.queue.clone(), total, done, dead, cancelled, pending, running, joining]
    };
    let header = ["QUEUE", "TOTAL", "DONE", "DEAD", "CANCELLED", "PENDING", "RUNNING", "JOINING"];
    output::table(header, queues.iter().map(row))
}

pub(super) fn summary(report: &BatchReport) -> String {
    let BatchStatus { total, done, dead, cancelled, pending, running, .. } = &report.status;
    let cancelled = if *cancelled > 0 { format!(", {cancelled} cancelled") } else { String::new() };
    let cancelled = match report.status.withdrawn {
        0 => cancelled,
        withdrawn => format!("{cancelled} ({withdrawn} that a retry did not need)"),
    };
    let counts = format!("{done} of {total} done, {dead} dead{cancelled}, {pending} pending");
    let (rate, left) = (known(report.status.rate.map(rate)), known(report.time_left().map(span)));
    if *pending == 0 {
        counts
    } else {
        format!("{counts} ({running} running); rate {rate}, time left {left}")
    }
}

fn cost_line(status: &BatchStatus) -> Option<String> {
    if status.cost == 0.0 && status.budget.is_none() {
        return None;
    }
    let mut line = format!("Cost: {}", amount(status.cost));
    line.extend(status.budget.map(|budget| format!(" of a budget of {}", amount(budget))));
    if status.pending > 0 {
        line += &format!("; projected total {}", known(status.projected_cost.map(amount)));
        if status.budget.zip(status.projected_cost).is_some_and(|(budget, total)| total > budget) {
            line += ", which is over the budget";
        }
    }
    Some(line + ".")
}

fn quote_lines(quote: &Quote, name: &str) -> String {
    let Quote { cost, dead, sampled, records, .. } = *quote;
    let range = match quote.cost_low.zip(quote.cost_high) {
        Some((low, high)) => {
            format!("from {} to {} in nine cases of ten", rough_amount(low), rough_amount(high))
        }
        None => format!(
            "but the sample is too small to say: `fedctl batch resume {} --pilot N` draws more",
            shell_word(name)
        ),
    };
    let pace = quote
        .limit
        .as_ref()
        .map_or("with the present slots".into(), |it| format!("under limit {}", plain(it)));
    format!(
        "Quote for {}, from {sampled} of them:\n  cost  about {}, {range}\n  time  about {} {pace}\n  dead  about {}",
        counted(records, "record"),
        rough_amount(cost),
        span(Duration::from_secs(quote.seconds)),
        counted(dead, "job"),
    )
}

/// Each thing that is in the batch's way, and what to do about it.
pub(super) fn stall_lines(report: &BatchReport) -> Vec<String> {
    let name = shell_word(&report.name);
    let line = |stall: &Stall| {
        let advice = match stall {
            Stall::Paused | Stall::Pilot => format!("`fedctl batch resume {name}` goes on"),
            Stall::Budget { .. } => format!("`fedctl batch resume {name} --budget AMOUNT` goes on"),
            Stall::MaxDead { .. } => format!(
                "Mend them and run `fedctl batch finish {name}`, then `fedctl batch resume {name}`, \
                 or resume with a higher --max-dead"
            ),
            Stall::Queue { queue, condition } => match condition {
                Condition::Paused { by: Some(_), .. } => format!("`fedctl resume {queue}` goes on"),
                Condition::NoWorker => "Start one".to_owned(),
                Condition::Missing => {
                    "`fedctl topology apply --file definitions.json` makes it".to_owned()
                }
                _ => format!("`fedctl workers {queue}` shows its workers"),
            },
            Stall::WrongWorker { .. } => "Give them this FEDERATION_DATABASE_URL".to_owned(),
            Stall::Failing { queue, .. } => format!(
                "It gets only a trickle of new jobs. Mend the cause, and `fedctl retry --batch {name} --queue {queue}` ends the waits"
            ),
            Stall::Limit(_) => "`fedctl limit list` shows it".to_owned(),
            Stall::Signal { .. } => "`fedctl signal ID NAME` sends one".to_owned(),
            Stall::BlockedJoins { .. } => {
                format!("Mend them, then run `fedctl batch finish {name}`")
            }
        };
        let word = match stall {
            Stall::Pilot => "Paused",
            _ if stall.only_slows() => "Held back",
            _ => "Stalled",
        };
        format!("{word}: {}. {advice}.", plain(&stall.to_string()))
    };
    let waits = concerns::of_waits_to_retry(report).into_iter().map(|it| {
        let error = short(headline(it.error.as_deref().unwrap_or_default()), 200);
        plain(&format!("{}: {error}. {}", it.title, it.advice))
    });
    report.stalls.iter().map(line).chain(waits).collect()
}

pub(super) fn print(report: &BatchReport, form: Form) -> Result<()> {
    let status = &report.status;
    let mut lines = vec![format!("{}: {}", report.name, summary(report))];
    if status.records_submitted < status.total {
        let (done, submitted) = (status.records, status.records_submitted);
        lines
            .push(format!("Records: {done} of {submitted} done, with all that follows from them."));
    }
    lines.extend(cost_line(status));
    lines.extend(status.quote.as_ref().map(|quote| quote_lines(quote, &report.name)));
    if status.is_cancelled {
        lines.push("The batch is cancelled.".to_owned());
    }
    lines.extend(stall_lines(report));
    if status.blocked > 0 && !status.is_blocked {
        lines.push(format!("Dead jobs block {}.", counted(status.blocked, "join")));
    }
    if status.queues.len() > 1 {
        lines.push(format!("\n{}", queues_table(&status.queues)));
    }
    if !status.causes.is_empty() {
        lines.push(format!("\n{}", causes_table(&status.causes)));
    }
    Ok(form.print(report, lines.join("\n"))?)
}

pub(super) fn print_spend(name: &str, steps: &[StepSpend], form: Form) -> Result<()> {
    let total = |of: fn(&StepSpend) -> f64| exact_sum(steps.iter().map(of));
    let (cost, wasted) = (total(|it| it.cost), total(|it| it.wasted));
    let text = match steps {
        [] => format!("{name} has run no step and reported no cost."),
        _ => format!(
            "{}\n\n{name} has cost {}, of which failures wasted {}.",
            spend::table(steps),
            amount(cost),
            amount(wasted)
        ),
    };
    Ok(form.print(&json!({"name": name, "cost": cost, "wasted": wasted, "steps": steps}), text)?)
}

/// Adds in decimal, so that 0.1 and 0.2 make 0.3.
fn exact_sum(amounts: impl Iterator<Item = f64>) -> f64 {
    let amounts = amounts.flat_map(|it| it.to_string().parse::<Decimal>());
    amounts.fold(Decimal::ZERO, Decimal::saturating_add).to_string().parse().unwrap_or_default()
}
