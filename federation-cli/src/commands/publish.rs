//! `fedctl publish`: sends a file's jobs to the broker, or records them as tracked jobs.

use std::{cell::Cell, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{CommandFactory, error::ErrorKind};
use federation_sdk::{Config, EnqueueOptions, Priority, QueueName, StopSignals, Telemetry};
use serde_json::json;

use crate::{
    input::{self, Spool},
    ops::{
        self,
        enqueue::Enqueued,
        publish::{PublishProgress, Published, Sending},
        ranges::Ranges,
    },
    output::{self, Form, tell},
    programs,
    text::counted,
};

/// Publish one job for each record of a file
///
/// Takes JSON Lines, a JSON array, CSV or TSV. The whole input is checked
/// before anything is sent. At a full queue it waits.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fedctl publish fraud.rows rows.csv --schema specs/schemas/fraud.rows.json
  echo '{\"path\": \"scan.pdf\"}' | fedctl publish ocr.jobs --key path
  fedctl publish orders.ship orders.csv --track --key order
  fedctl publish --envelopes edited.jsonl")]
pub struct Publish {
    /// The work queue. With --envelopes it may be left out
    #[arg(required_unless_present = "envelopes")]
    queue: Option<String>,
    /// The input [default: - for standard input]
    file: Option<PathBuf>,
    /// Hold each job back for this long, such as 90s or 2h
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// The input is from `fedctl dlq export`: send its bodies as they are
    #[arg(long, conflicts_with = "Options")]
    envelopes: bool,
    /// Leave out these records, to go on after an interruption: 1-500,503
    #[arg(long, value_name = "RANGES")]
    skip: Option<Ranges>,
    /// high goes ahead of the queue's backlog, from RabbitMQ 4.0 on
    #[arg(long, value_name = "high|normal", default_value_t)]
    priority: Priority,
    /// Record the jobs in the database, all or none, and print their ids
    ///
    /// Each can then be looked up and cancelled. With --key, a key makes one job.
    #[arg(long, conflicts_with_all = ["envelopes", "skip"])]
    track: bool,
    /// Whose jobs they are, such as a tenant's. A queue serves its partitions in turn
    #[arg(long, value_name = "NAME", requires = "track")]
    partition: Option<String>,
    /// From inside a batch's job, publish jobs that the batch does not wait for
    #[arg(long)]
    outside_batch: bool,
    /// How long a key holds after its job is done [default: 24h]
    #[arg(long, value_name = "D", requires_all = ["track", "key"], value_parser = humantime::parse_duration)]
    unique_for: Option<Duration>,
    #[command(flatten)]
    input: input::Options,
}

impl Publish {
    /// Returns the records, and their queue if the command names one.
    fn read(&self) -> Result<(Spool, Option<QueueName>)> {
        let (queue, file) = match (&self.queue, &self.file) {
            (Some(only), None)
                if self.envelopes && (only == "-" || PathBuf::from(only).exists()) =>
            {
                (None, only.into())
            }
            (queue, file) => (queue.as_deref(), file.clone().unwrap_or("-".into())),
        };
        let queue = queue.map(str::parse::<QueueName>).transpose();
        let queue = queue.unwrap_or_else(|error| {
            crate::Cli::command().error(ErrorKind::InvalidValue, error).exit()
        });
        let spool = match &queue {
            Some(queue) if !self.envelopes => self.input.read(&file, queue)?,
            queue => input::read_envelopes(&file, queue.as_ref())?,
        };
        Ok((spool, queue))
    }

    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let config = Config::from_env()?;
        let (spool, queue) = self.read()?;
        if !self.outside_batch
            && let Some(batch) = programs::enclosing_batch().await
        {
            anyhow::bail!(
                "these jobs would not join batch {batch}, which could then be done before they \
                 are: use `fedctl emit publish` for a job's follow-ups, or give --outside-batch"
            );
        }
        if let Some(queue) = queue.as_ref().filter(|_| self.priority == Priority::High) {
            ops::priority::support(&config, queue).await.warning(queue).into_iter().for_each(tell);
        }
        match queue {
            Some(queue) if self.track => self.enqueue(&config, spool, &queue, form).await,
            _ => self.send(&config, spool, form).await,
        }
    }

    async fn enqueue(
        self,
        config: &Config,
        spool: Spool,
        queue: &QueueName,
        form: Form,
    ) -> Result<ExitCode> {
        let options = EnqueueOptions::new().with_priority(self.priority);
        let options = self.delay.into_iter().fold(options, EnqueueOptions::with_delay);
        let options = self.unique_for.into_iter().fold(options, EnqueueOptions::with_unique_for);
        let options = self.partition.iter().fold(options, EnqueueOptions::with_partition);
        let bar = output::progress("recording", spool.count);
        let enqueued = ops::enqueue::enqueue(config, spool, queue, &options, || bar.inc(1)).await;
        drop(bar);
        let Enqueued { ids, added } = enqueued?;
        let known = ids.len() - added;
        match form {
            Form::Text => ids.iter().try_for_each(output::line)?,
            Form::Json => output::json(
                &json!({"confirmed": ids.len(), "failed": 0, "added": added, "known": known, "ids": ids}),
            )?,
        }
        let mut text = format!("Recorded {}.", counted(added, "tracked job"));
        if known > 0 {
            let records = counted(known, "record");
            text += &format!(" {records} made none, because an earlier job holds the key.");
        }
        tell(text);
        Ok(ExitCode::SUCCESS)
    }

    async fn send(self, config: &Config, spool: Spool, form: Form) -> Result<ExitCode> {
        let (total, skip) = (spool.count, self.skip.unwrap_or_default());
        let wanted = total - skip.count_to(total);
        let (bar, said_full) = (output::progress("publishing", wanted), Cell::new(false));
        let show = |progress: PublishProgress<'_>| match progress {
            PublishProgress::Advanced => bar.inc(1),
            PublishProgress::Full(queue) => {
                if !said_full.replace(true) {
                    let text = format!(
                        "Queue {queue} is full: waiting for room. Ctrl-C stops, and says how to go on."
                    );
                    bar.suspend(|| tell(text));
                }
                bar.set_message("waiting: the queue is full");
            }
            PublishProgress::Needless(id, cause) => {
                bar.suspend(|| tell(format!("Job {id} is not run again: {cause}.")))
            }
            PublishProgress::HasRoom => bar.set_message(""),
        };
        let mut signals = StopSignals::listen()?;
        let sending = Sending { delay: self.delay.unwrap_or_default(), priority: self.priority };
        let config = super::actor::current().sign(config);
        let publishing = ops::publish::publish(
            &config,
            spool,
            &skip,
            sending,
            async || signals.next().await,
            show,
        );
        let Published { confirmed, unconfirmed, error } = publishing.await?;
        bar.finish_and_clear();

        let count = confirmed.count_to(total) - skip.count_to(total);
        let mut value = json!({"confirmed": count, "failed": wanted - count});
        let mut text = format!("Confirmed {}.", counted(count, "job"));
        if let Some(error) = error.filter(|_| count < wanted) {
            output::tell_error(&error);
            value["confirmed_records"] = confirmed.to_string().into();
            value["unconfirmed_records"] = unconfirmed.to_string().into();
            let mut advice = format!("{} not confirmed.", counted(wanted - count, "record"));
            if !unconfirmed.is_empty() {
                advice += &format!(" Records {unconfirmed} were sent and may have arrived.");
            }
            advice += &match confirmed.is_empty() {
                true => " To go on, run the same command again.".to_owned(),
                false => format!(
                    " Records {confirmed} are confirmed. To go on, run the same command with --skip {confirmed}"
                ),
            };
            match form {
                Form::Text => text = format!("{text} {advice}"),
                Form::Json => tell(advice),
            }
        }
        form.print(&value, text)?;
        Ok(output::exit_status(count == wanted))
    }
}
