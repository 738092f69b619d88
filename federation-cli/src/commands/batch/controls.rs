//! `fedctl batch pause`, `resume`, `cancel` and `forget`.

use std::num::{NonZeroU16, NonZeroU64};

use anyhow::Result;
use federation_sdk::{Batch, Config, Error, ErrorKind};
use serde_json::json;

use super::report::stall_lines;
use crate::{
    commands::actor,
    ops::batches::{self, Limits},
    output::{Form, confirm, confirm_action, tell},
    text::{counted, shell_word},
};

#[derive(clap::Args)]
pub struct LimitArgs {
    /// Pause the batch when the costs that its jobs report add up to this
    #[arg(long, value_name = "AMOUNT", value_parser = Limits::parse_budget, allow_negative_numbers = true)]
    budget: Option<f64>,
    /// Pause the batch when this many of its jobs are dead
    #[arg(long, value_name = "N")]
    max_dead: Option<NonZeroU64>,
    /// Its share of each queue, beside other batches. A new batch has 1
    #[arg(long, value_name = "N")]
    weight: Option<NonZeroU16>,
}

impl LimitArgs {
    pub fn with_pilot(self, pilot: Option<NonZeroU16>) -> Limits {
        Limits { budget: self.budget, max_dead: self.max_dead, weight: self.weight, pilot }
    }
}

pub(super) async fn pause(config: &Config, name: &str, form: Form) -> Result<()> {
    let report = batches::pause(config, &actor::current(), name).await?;
    let text = format!(
        "Paused batch {name}, with {} pending. The {} running will finish. \
         `fedctl batch resume {}` goes on.",
        counted(report.status.pending, "job"),
        report.status.running,
        shell_word(name),
    );
    Ok(form.print(&report, text)?)
}

pub(super) async fn resume(config: &Config, name: &str, limits: Limits, form: Form) -> Result<()> {
    let report = batches::resume(config, &actor::current(), name, limits).await?;
    let pending = counted(report.status.pending, "job");
    let lines = [format!("Resumed batch {name}, with {pending} pending.")].into_iter();
    Ok(form.print(&report, lines.chain(stall_lines(&report)).collect::<Vec<_>>().join("\n"))?)
}

pub(super) async fn cancel(config: &Config, name: &str, is_agreed: bool, form: Form) -> Result<()> {
    if !is_agreed {
        let pending = Batch::new(config, name)?.status().await?.pending;
        let what = format!("batch {name} and its {}", counted(pending, "pending job"));
        confirm_action("cancel", &what)?;
    }
    let report = batches::cancel(config, &actor::current(), name).await?;
    let status = &report.status;
    let text = format!(
        "Cancelled batch {name}: {} cancelled, {} running and told to stop, {} done before.",
        counted(status.cancelled, "job"),
        status.running,
        status.done,
    );
    Ok(form.print(&report, text)?)
}

pub(super) async fn forget(config: &Config, name: &str, is_agreed: bool, form: Form) -> Result<()> {
    let actor = actor::current();
    match batches::forget(config, &actor, name, false).await {
        Err(error)
            if error.downcast_ref().is_some_and(|it: &Error| it.kind() == ErrorKind::Busy) =>
        {
            tell(format!(
                "warning: {error}. They never run, and the running ones are told to stop. \
                 `fedctl batch cancel {}` does that and keeps the record.",
                shell_word(name)
            ));
            if !is_agreed {
                confirm("the batch and its pending jobs")?;
            }
            batches::forget(config, &actor, name, true).await?;
        }
        forgotten => forgotten?,
    }
    Ok(form.print(&json!({"forgotten": name}), format!("Forgot batch {name}."))?)
}
