//! `fedctl batch`: submits, follows, steers and forgets batches.

mod controls;
mod finish;
mod list;
mod report;
mod rerun;
mod results;
mod submit;
mod wait;

use std::{num::NonZeroU16, process::ExitCode};

use anyhow::Result;
use federation_sdk::{Batch, Config, Telemetry};

use crate::{ops, output::Form};

/// Run a set of jobs, and track which of them are done. Needs FEDERATION_DATABASE_URL
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fedctl batch submit december ocr.jobs scans.csv && fedctl batch wait december"
)]
pub struct Batches {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Submit(Box<submit::Submit>),
    /// Show progress, cost and time left, why the batch is stalled, and the dead by cause
    #[command(after_help = "Example:\n  fedctl batch status december --json")]
    Status {
        /// The batch
        name: String,
    },
    /// Show progress until nothing is left that can run. Exits 1 unless every job is done
    ///
    /// It outlasts a pause or an outage, and says so. It ends when the batch is cancelled, when its
    /// pilot has run, or when only joins remain that dead jobs block.
    #[command(after_help = "Example:\n  fedctl batch wait december")]
    Wait {
        /// The batch
        name: String,
    },
    Results(results::Results),
    Rerun(rerun::Rerun),
    Diff(rerun::Diff),
    /// Show where the money went: calls, reuse, cost and usage, by stage and step
    ///
    /// What is wasted was paid for calls that left no value, or outside steps in runs that failed.
    #[command(after_help = "Example:\n  fedctl batch spend december")]
    Spend {
        /// The batch
        name: String,
    },
    /// Start no more of the batch's jobs, while its queues go on. Running jobs finish
    #[command(after_help = "Example:\n  fedctl batch pause december")]
    Pause {
        /// The batch
        name: String,
    },
    /// Lift a batch's pause, go on after its pilot, or change its limits
    #[command(after_help = "Example:\n  fedctl batch resume december --budget 800")]
    Resume {
        /// The batch
        name: String,
        /// Stay in the pilot, and draw records until it has N
        #[arg(long, value_name = "N")]
        pilot: Option<NonZeroU16>,
        #[command(flatten)]
        limits: controls::LimitArgs,
    },
    /// Cancel the batch's pending jobs and their follow-ups, for good. Asks first
    #[command(after_help = "Example:\n  fedctl batch cancel december --yes")]
    Cancel {
        /// The batch
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Send the dead jobs again
    #[command(after_help = "Example:\n  fedctl batch finish december --canary 5")]
    Finish {
        /// The batch
        name: String,
        /// First run N dead jobs of each cause, and go on only where all of them succeed
        #[arg(long, value_name = "N")]
        canary: Option<NonZeroU16>,
    },
    /// List the batches
    #[command(after_help = "Example:\n  fedctl batch list")]
    List,
    /// Delete a batch from the ledger. Asks first if jobs are pending
    #[command(after_help = "Example:\n  fedctl batch forget december")]
    Forget {
        /// The batch
        name: String,
        /// Do not ask. Pending jobs never run
        #[arg(long, short)]
        yes: bool,
    },
}

impl Batches {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let config = &Config::from_env()?;
        match self.action {
            Action::Submit(command) => command.run(config, form).await,
            Action::Status { name } => {
                report::print(&ops::batches::report(config, &name).await?, form)
            }
            Action::Wait { name } => return wait::wait(config, &name, form).await,
            Action::Results(command) => command.run(config, form).await,
            Action::Rerun(command) => command.run(config, form).await,
            Action::Diff(command) => command.run(config, form).await,
            Action::Spend { name } => {
                report::print_spend(&name, &Batch::new(config, &name)?.spend().await?, form)
            }
            Action::Pause { name } => controls::pause(config, &name, form).await,
            Action::Resume { name, pilot, limits } => {
                controls::resume(config, &name, limits.with_pilot(pilot), form).await
            }
            Action::Cancel { name, yes } => controls::cancel(config, &name, yes, form).await,
            Action::Finish { name, canary } => {
                return finish::finish(
                    &ops::batches::open(config, &super::actor::current(), &name)?,
                    &name,
                    canary,
                    form,
                )
                .await;
            }
            Action::List => list::list(config, form).await,
            Action::Forget { name, yes } => controls::forget(config, &name, yes, form).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
