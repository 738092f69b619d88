//! `fedctl limit`: sets and shows the limits on calls, and the caps of queues.

use std::{
    num::{NonZeroU32, NonZeroU64},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use federation_sdk::{
    Config, QueueName,
    admin::{Admin, LimitStatus, QueueLimit, Waiters},
};
use serde_json::json;

use super::actor;
use crate::{
    ops::{
        self,
        limits::{Limits, parse_rate},
    },
    output::{self, Form},
    text::{plain, short},
};

/// Keep calls within a provider's quota, across the fleet. Needs FEDERATION_DATABASE_URL
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl limit set llm --concurrency 50 --units 200000/1m")]
pub struct LimitCommand {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set a limit that steps name. What you leave out stays as it is. Workers obey within 2 s
    #[command(after_help = "Example:\n  fedctl limit set llm --calls 500/1m --units 200000/1m")]
    Set {
        /// The limit
        name: String,
        #[command(flatten)]
        figures: Figures,
    },
    /// Cap how many of a queue's tracked and batch jobs run at once. The others take no slot
    #[command(after_help = "Example:\n  fedctl limit queue orders.ship --running-per-partition 1")]
    Queue {
        /// The work queue
        queue: QueueName,
        /// In the whole fleet
        #[arg(long, value_name = "N", required_unless_present = "running_per_partition")]
        running: Option<NonZeroU32>,
        /// Of one partition. With 1, its jobs run in order, retries included
        #[arg(long, value_name = "N")]
        running_per_partition: Option<NonZeroU32>,
    },
    /// Show each limit's use, how far throttling has lowered it, and who waits
    #[command(after_help = "Example:\n  fedctl limit list")]
    List,
    /// Remove a limit, or a queue's caps
    #[command(after_help = "Example:\n  fedctl limit remove llm")]
    Remove {
        /// The limit or the queue
        name: String,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
struct Figures {
    /// Calls at once
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroU32>,
    /// Calls in any period, such as 500/1m or 10/s
    #[arg(long, value_name = "N/PERIOD", value_parser = parse_rate)]
    calls: Option<(NonZeroU64, Duration)>,
    /// Units, such as tokens, in any period
    #[arg(long, value_name = "N/PERIOD", value_parser = parse_rate)]
    units: Option<(NonZeroU64, Duration)>,
    /// Give each key the whole limit to itself. To undo that, remove the limit and set it again
    #[arg(long)]
    per_key: bool,
}

impl LimitCommand {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let config = Config::from_env()?;
        let admin = Admin::new(&config)?.with_actor(actor::current().as_str());
        match self.action {
            Action::Set { name, figures: Figures { concurrency, calls, units, per_key } } => {
                let figures = ops::limits::Figures { concurrency, calls, units, per_key };
                let rule = admin.set_limit(&figures.of(&name)).await?;
                let mut value = json!(rule);
                value["name"] = json!(name);
                form.print(&value, format!("Limit {name} allows {rule}."))?;
            }
            Action::Queue { queue, running, running_per_partition } => {
                ensure!(
                    !ops::enqueue::is_missing(&config, &queue).await,
                    "queue {queue} does not exist"
                );
                admin.set_queue_limit(&queue, running, running_per_partition).await?;
                let mut caps = admin.queue_limits().await?;
                caps.retain(|it| it.queue == queue.as_str());
                form.print(&caps.first(), queues_table(&caps))?;
            }
            Action::List => {
                let limits = ops::limits::read(&config).await?;
                let text = tables(&limits);
                form.print(
                    &limits,
                    if text.is_empty() { "No limit is set or in use." } else { &text },
                )?;
            }
            Action::Remove { name } => {
                admin.remove_limit(&name).await?;
                form.print(&json!({"removed": name}), format!("Removed limit {name}."))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Empty if there is nothing to show.
pub(super) fn tables(Limits { limits, queue_limits }: &Limits) -> String {
    let refusals = limits.iter().filter_map(|it| {
        Some(plain(&format!("{} is throttled: {}", name(it), short(it.usage.cause.as_ref()?, 200))))
    });
    let parts = [
        (!limits.is_empty()).then(|| limits_table(limits)),
        (!queue_limits.is_empty()).then(|| queues_table(queue_limits)),
        refusals.reduce(|all, next| all + "\n" + &next),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn name(limit: &LimitStatus) -> String {
    limit.key.as_ref().map_or(limit.name.clone(), |key| format!("{} ({key})", limit.name))
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

fn of(used: u32, most: Option<u32>) -> String {
    most.map_or(used.to_string(), |most| format!("{used} of {most}"))
}

fn limits_table(limits: &[LimitStatus]) -> String {
    let whose = |it: &Waiters| {
        format!(
            "{} of {}",
            it.count,
            it.batch.as_deref().or(it.queue.as_deref()).unwrap_or("other code")
        )
    };
    let row = |it: &LimitStatus| {
        let (rule, usage) = (&it.rule, &it.usage);
        let [calls, units] =
            [(usage.calls_used, rule.calls), (usage.units_used, rule.units)].map(|(used, rate)| {
                or_dash(used.zip(rate).map(|(used, rate)| format!("{used} of {rate}")))
            });
        let waiting = usage.waiters.iter().map(whose).reduce(|all, next| all + ", " + &next);
        [
            name(it),
            of(usage.in_use, rule.concurrency.map(Into::into)),
            calls,
            units,
            or_dash(usage.level),
            or_dash(waiting),
        ]
    };
    output::table(
        ["LIMIT", "AT ONCE", "CALLS", "UNITS", "LEVEL", "WAITING"],
        limits.iter().map(row),
    )
}

fn queues_table(caps: &[QueueLimit]) -> String {
    let row = |it: &QueueLimit| {
        [
            it.queue.clone(),
            of(it.in_use, it.running),
            or_dash(it.running_per_partition),
            it.waiting.to_string(),
        ]
    };
    output::table(["QUEUE", "AT ONCE", "PER PARTITION", "WAITING"], caps.iter().map(row))
}
