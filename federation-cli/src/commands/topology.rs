//! `fedctl topology`: edits definitions files, and applies them to the broker.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use federation_sdk::{Config, QueueName};
use serde_json::json;

use super::{definitions::DefinitionsFile, doctor::describe};
use crate::{
    doctor::Finding,
    ops::{
        self,
        topology::{Applied, ApplyProgress, Mode},
    },
    output::{self, Form, tell},
    text::counted,
};

/// Edit a definitions file, or load one into the broker
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fedctl topology add-queue reports.render --file definitions.json"
)]
pub struct Topology {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a definitions file that has your own queues and no others
    #[command(
        after_help = "Example:\n  fedctl topology init reports.render --file definitions.json"
    )]
    Init {
        /// The work queues, such as reports.render
        queues: Vec<QueueName>,
        /// The file to make. It must not exist
        #[arg(long, value_name = "F", default_value = "definitions.json")]
        file: PathBuf,
    },
    /// Add a queue, its dead-letter queue and its wait queues to a definitions file
    #[command(
        after_help = "Example:\n  fedctl topology add-queue reports.render --file definitions.json"
    )]
    AddQueue {
        /// The work queue, such as reports.render
        name: QueueName,
        /// The definitions file. A missing one is created with the examples' queues too;
        /// `topology init` creates one without them
        #[arg(long, value_name = "F")]
        file: PathBuf,
    },
    /// Add what the broker lacks, update its policies, then verify
    ///
    /// Queues that exist are left alone, with their jobs. Nothing is deleted. Limits
    /// that were tuned on the broker stay, unless --file gives others.
    #[command(after_help = "Example:\n  fedctl topology apply --file definitions.json --dry-run")]
    Apply {
        #[command(flatten)]
        definitions: DefinitionsFile,
        /// Show the changes and make none
        #[arg(long)]
        dry_run: bool,
    },
}

impl Topology {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        match self.action {
            Action::Init { queues, file } => {
                ops::definitions::init(&file, &queues)?;
                let path = file.display().to_string();
                let text = format!(
                    "Made {path} with {}. Load it with `fedctl topology apply --file {path}`, or \
                     start a private broker on it with `fedctl dev up --file {path}`.",
                    counted(queues.len(), "work queue")
                );
                form.print(&json!({"file": path, "queues": queues}), text)?;
            }
            Action::AddQueue { name, file } => {
                let (is_changed, path) =
                    (ops::definitions::add_queue(&file, &name)?, file.display());
                let text = format!(
                    "{name} is in {path}. Load it with `fedctl topology apply --file {path}`."
                );
                form.print(&json!({"queue": name, "changed": is_changed}), text)?;
            }
            Action::Apply { definitions, dry_run } => {
                let mode = if dry_run { Mode::DryRun } else { Mode::Apply };
                return apply(definitions.file.as_deref(), mode, form).await;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn apply(file: Option<&Path>, mode: Mode, form: Form) -> Result<ExitCode> {
    let bar = output::progress("applying", 0);
    let show = |progress: ApplyProgress<'_>| match progress {
        ApplyProgress::Ignored(key) => tell(format!(
            "The file's {key} are not applied: only policies, exchanges, queues and bindings are."
        )),
        ApplyProgress::ExpiringDlqs(dlqs) => tell(format!(
            "warning: jobs that are in {} now keep their old expiry. Replay or export them soon.",
            dlqs.join(", ")
        )),
        ApplyProgress::Changed(made, total) => {
            bar.set_length(total as u64);
            bar.set_position(made as u64);
        }
    };
    let Applied { changes, findings } =
        ops::topology::apply(&Config::from_env()?, file, mode, show).await?;
    drop(bar);

    let is_fine = !findings.iter().any(Finding::is_problem);
    let value = json!({"dry_run": mode == Mode::DryRun, "changes": changes, "findings": findings});
    let count = counted(changes.len(), "change");
    let last = match (mode, is_fine) {
        (Mode::DryRun, _) => format!("Would make {count}."),
        (Mode::Apply, true) => {
            format!("Made {count}. The broker has all that the definitions ask for.")
        }
        (Mode::Apply, false) => {
            format!("Made {count}, and the broker still differs from the definitions.")
        }
    };
    form.print(&value, [changes, describe(&findings), vec![last]].concat().join("\n"))?;
    Ok(output::exit_status(is_fine))
}
