//! `fedctl activity`: prints who did what.

use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::Config;

use crate::{
    ops::activity::{self, PAGE_LENGTH},
    output::{self, Form},
    text::time,
};

/// Show who did what, newest first. Needs FEDERATION_DATABASE_URL
///
/// It has the actions of the terminal, the dashboard and its API. With --json,
/// prints one line for each.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl activity --limit 10")]
pub struct Activity {
    /// How many actions to show
    #[arg(long, value_name = "N", default_value_t = PAGE_LENGTH)]
    limit: u32,
    /// Only the actions before the one with this id
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
}

impl Activity {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let entries = activity::list(&Config::from_env()?, self.before, self.limit).await?;
        let row = |it: &activity::Activity| {
            [
                it.id.to_string(),
                time(it.at.into()),
                it.actor.clone(),
                it.action.clone(),
                it.subject.clone(),
                it.detail.clone().unwrap_or_default(),
                it.reason.clone().unwrap_or_default(),
            ]
        };
        let header = ["ID", "WHEN", "WHO", "ACTION", "SUBJECT", "DETAIL", "REASON"];
        match form {
            Form::Json => entries.iter().try_for_each(output::json)?,
            Form::Text if entries.is_empty() => output::line("No actions are on record.")?,
            Form::Text => output::line(output::table(header, entries.iter().map(row)))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
