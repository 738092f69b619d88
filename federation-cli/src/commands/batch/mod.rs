//! `fedctl batch`: submits, follows, finishes and forgets batches.

mod finish;
mod list;
mod report;
mod submit;
mod wait;

use std::{num::NonZeroU16, process::ExitCode};

use anyhow::Result;
use federation_sdk::{Batch, Config, ErrorKind, Telemetry};
use serde_json::json;

use self::{finish::finish, list::list, report::print, wait::wait};
use crate::output::{Form, confirm, tell};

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
    Submit(submit::Submit),
    /// Show what is done, dead and pending, and the dead by cause
    #[command(after_help = "Example:\n  fedctl batch status december --json")]
    Status {
        /// The batch
        name: String,
    },
    /// Show progress until nothing is pending. Exits 1 if any job is dead
    #[command(after_help = "Example:\n  fedctl batch wait december")]
    Wait {
        /// The batch
        name: String,
    },
    /// Send the dead jobs again, and those that the broker may have lost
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
        /// Do not ask. Pending jobs that are not in the queue yet will never run
        #[arg(long, short)]
        yes: bool,
    },
}

impl Batches {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let config = Config::from_env()?;
        let batch = |name: &str| Batch::new(&config, name);
        match self.action {
            Action::Submit(command) => command.run(&config, form).await?,
            Action::Status { name } => print(&name, &batch(&name)?.status().await?, form)?,
            Action::Wait { name } => return wait(&batch(&name)?, &name, form).await,
            Action::Finish { name, canary } => {
                return finish(&batch(&name)?, &name, canary, form).await;
            }
            Action::List => list(&config, form).await?,
            Action::Forget { name, yes } => {
                let batch = batch(&name)?;
                match batch.forget().await {
                    Err(error) if error.kind() == ErrorKind::Busy => {
                        if !yes {
                            tell(error);
                            confirm("the batch and its pending jobs")?;
                        }
                        batch.abandon().await?;
                    }
                    forgotten => forgotten?,
                }
                form.print(&json!({"forgotten": name}), format!("Forgot batch {name}."))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
