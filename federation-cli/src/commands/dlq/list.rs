//! `fedctl dlq list` and `fedctl dlq show`: print dead jobs.

use anyhow::{Result, ensure};
use federation_sdk::{Config, DeadJob, JobId, Reason};
use serde::Serialize;
use serde_json::value::RawValue;

use super::selection::SelectionArgs;
use crate::{
    ops::dlq::{self, Selection},
    output::{self, Form, tell},
    text::{counted, known, plain, short, time},
};

#[derive(Serialize)]
struct Line<'a> {
    id: JobId,
    queue: Option<&'a str>,
    reason: Reason,
    error: &'a str,
    attempts: u32,
    failed_at: Option<String>,
    worker: Option<&'a str>,
    group: String,
}

impl<'a> Line<'a> {
    fn of(job: &'a DeadJob) -> Self {
        Self {
            id: job.id(),
            queue: job.queue(),
            reason: job.reason(),
            error: job.error(),
            attempts: job.attempts(),
            failed_at: job.failed_at().map(time),
            worker: job.worker(),
            group: job.group(),
        }
    }
}

/// List dead jobs, one a line
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl dlq list ocr --reason exhausted --limit 20")]
pub struct List {
    #[command(flatten)]
    selection: SelectionArgs,
}

impl List {
    pub async fn run(self, form: Form) -> Result<()> {
        let (config, selection) = (Config::from_env()?, Selection::from(self.selection));
        // The columns have fixed widths, so that each line can be printed as its job arrives.
        let row = |[id, queue, reason, attempts, error]: [&str; 5]| {
            output::line(format!("{id:36}  {queue:16}  {reason:14}  {attempts:>8}  {error}"))
        };
        let mut count = 0u64;
        let browsing = dlq::browse(&config, &selection, |job| {
            count += 1;
            if form == Form::Json {
                return output::json(&Line::of(job)).map(|()| output::while_read());
            } else if count == 1 {
                row(["ID", "QUEUE", "REASON", "ATTEMPTS", "ERROR"])?;
            }
            let (id, queue) = (job.id().to_string(), plain(&known(job.queue())));
            row([
                &id,
                &queue,
                job.reason().name(),
                &job.attempts().to_string(),
                &short(job.error(), 200),
            ])?;
            Ok(output::while_read())
        });
        browsing.await?;
        if form == Form::Text && !output::is_closed() {
            tell(format!("{} listed.", counted(count, "job")));
        }
        Ok(())
    }
}

/// Show dead jobs in full, with their bodies
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fedctl dlq show ocr --id 019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11")]
pub struct Show {
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Show {
    pub async fn run(self, form: Form) -> Result<()> {
        let (config, selection) = (Config::from_env()?, Selection::from(self.selection));
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            line: Line<'a>,
            /// `null` if the body is not an envelope.
            payload: Option<Box<RawValue>>,
            body: &'a str,
        }
        let mut count = 0u64;
        let browsing = dlq::browse(&config, &selection, |job| {
            count += 1;
            let (line, body) = (Line::of(job), String::from_utf8_lossy(job.body()));
            let error: Vec<_> = job.error().lines().collect();
            let text = format!(
                "id        {}\nqueue     {}\nreason    {}\nattempts  {}\nfailed    {}\nworker    {}\n\
                 group     {}\nerror     {}\nbody      {}\n",
                line.id,
                plain(&known(line.queue)),
                line.reason,
                line.attempts,
                known(line.failed_at.as_ref()),
                plain(&known(line.worker)),
                line.group,
                error.join("\n          "),
                short(&body, 16 * 1024),
            );
            let payload = job.envelope().and_then(|envelope| envelope.payload().ok());
            form.print(&Whole { line, payload, body: &body }, text)?;
            Ok(output::while_read())
        });
        browsing.await?;
        ensure!(
            count > 0,
            "no job in {} matches: `fedctl dlq list` shows what is there",
            selection.domain.dlq()
        );
        Ok(())
    }
}
