//! `fedctl jobs` and `retry`: lists the ledger's jobs, and ends their waits.

use std::process::ExitCode;

use anyhow::Result;
use federation_sdk::{
    Config, QueueName,
    admin::{JobFilter, JobOrder, ListedJob, ListedState},
};
use serde_json::json;

use super::actor;
use crate::{
    ops::{self, headline},
    output::{self, Form, tell},
    text::{amount, counted, short},
};

/// So many jobs are read, and aligned in a table, at a time.
const PAGE: usize = 500;

#[derive(clap::Args)]
#[group(skip)]
pub struct Filter {
    /// Only the jobs of this batch
    #[arg(long, value_name = "NAME")]
    pub batch: Option<String>,
    /// Only those of this queue
    #[arg(long)]
    queue: Option<QueueName>,
    /// Only those in this state: pending, running, done, dead, cancelled or sent
    ///
    /// Four more states select some of the jobs that have not ended:
    ///   open      pending or running
    ///   due       would start if a worker had room
    ///   retrying  failed, and waits for its next attempt
    ///   waiting   waits for a time, a signal or other jobs
    #[arg(long, verbatim_doc_comment)]
    state: Option<ListedState>,
    /// Only those with this in their key, payload or error
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
}

impl From<Filter> for JobFilter {
    fn from(Filter { batch, queue, state, search }: Filter) -> Self {
        let mut filter = Self::default();
        (filter.batch, filter.queue, filter.state, filter.search) = (batch, queue, state, search);
        filter
    }
}

/// List tracked jobs and batch jobs. Needs FEDERATION_DATABASE_URL
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl jobs --batch december --sort cost --limit 10")]
pub struct Jobs {
    #[command(flatten)]
    filter: Filter,
    /// oldest, newest, cost or time
    #[arg(long, value_name = "ORDER", default_value = "oldest")]
    sort: JobOrder,
    /// Show only the first N
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

/// Run failed jobs now, without waiting for the time of their next attempt
///
/// It covers every job that matches and waits for a retry. With --state dead,
/// it counts the dead jobs that match, asks, and runs them again. Plain jobs are
/// not covered: they keep their waits, and `replay-dlq` runs the dead ones.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl retry --batch december")]
pub struct Retry {
    #[command(flatten)]
    filter: Filter,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Jobs {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let bounds = ops::jobs::Bounds { reach: None, kept: self.limit };
        let (selection, _) =
            ops::jobs::select_some(&Config::from_env()?, &self.filter.into(), self.sort, bounds)
                .await?;
        let shown = selection.count().min(self.limit.map_or(u64::MAX, u64::from));
        for start in (0..shown as usize).step_by(PAGE).take_while(|_| !output::is_closed()) {
            let jobs = selection.jobs(start..start + PAGE).await?;
            match form {
                Form::Text => output::line(table(&jobs))?,
                Form::Json => jobs.iter().try_for_each(output::json)?,
            }
        }
        match selection.count() {
            0 if form == Form::Text => tell("No job matches."),
            all if shown < all && form == Form::Text => {
                tell(format!("These are {shown} of {}.", counted(all, "job")))
            }
            _ => {}
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn table(jobs: &[ListedJob]) -> String {
    let row = |it: &ListedJob| {
        [
            it.id.to_string(),
            it.batch.clone().unwrap_or("-".into()),
            it.queue.clone(),
            it.state.to_string(),
            amount(it.cost),
            it.seconds.map_or("-".into(), |it| format!("{it:.2}")),
            it.payload.as_ref().map_or("(large)".into(), |it| short(it.get(), 40)),
            short(headline(it.error.as_deref().unwrap_or_default()), 80),
        ]
    };
    output::table(
        ["ID", "BATCH", "QUEUE", "STATE", "COST", "SECONDS", "PAYLOAD", "ERROR"],
        jobs.iter().map(row),
    )
}

impl Retry {
    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let filter = ops::jobs::to_retry(self.filter.into())?;
        let selection =
            ops::jobs::select(&Config::from_env()?, &actor::current(), &filter, JobOrder::Oldest)
                .await?;
        // A waiting job would have run anyway, but a dead one costs money that nobody had planned.
        if filter.state == Some(ListedState::Dead) && !self.yes && selection.count() > 0 {
            output::confirm_action("retry", &counted(selection.count(), "dead job"))?;
        }
        let jobs = selection.retry().await?;
        let mut text = format!("{} will run again now.", counted(jobs, "tracked or batch job"));
        if jobs == 0 && filter.state != Some(ListedState::Dead) {
            text += " For jobs that are dead, add --state dead.";
        }
        form.print(&json!({"retried": jobs}), text)?;
        Ok(ExitCode::SUCCESS)
    }
}
