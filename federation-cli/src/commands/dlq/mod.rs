//! The commands for dead jobs. They parse and print, and `ops::dlq` does the work.

mod export;
mod groups;
mod interrupt;
mod list;
mod purge;
pub(super) mod replay;
mod selection;

use std::process::ExitCode;

use anyhow::Result;

use crate::output::Form;

/// Look at, export or purge a domain's dead jobs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl dlq groups ocr")]
pub struct Dlq {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Groups(groups::Groups),
    List(list::List),
    Show(list::Show),
    Export(export::Export),
    Purge(purge::Purge),
}

impl Dlq {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        match self.action {
            Action::Groups(command) => command.run(form).await,
            Action::List(command) => command.run(form).await,
            Action::Show(command) => command.run(form).await,
            Action::Export(command) => command.run().await,
            Action::Purge(command) => command.run(form).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
