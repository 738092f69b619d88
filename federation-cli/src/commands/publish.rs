use std::{cell::Cell, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{CommandFactory, error::ErrorKind};
use federation_sdk::{Config, QueueName, StopSignals, Telemetry};
use serde_json::json;

use crate::{
    input::{self, Spool},
    ops::{
        self,
        publish::{PublishProgress, Published},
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
  fedctl publish --envelopes edited.jsonl")]
pub struct Publish {
    /// The work queue. With --envelopes it may be left out
    #[arg(required_unless_present = "envelopes")]
    queue: Option<String>,
    /// The input [default: - for standard input]
    file: Option<PathBuf>,
    /// Hold each job in the broker for this long, such as 90s or 2h
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// The input is from `fedctl dlq export`: send its bodies as they are
    #[arg(long, conflicts_with = "Options")]
    envelopes: bool,
    /// Leave out these records, to go on after an interruption: 1-500,503
    #[arg(long, value_name = "RANGES")]
    skip: Option<Ranges>,
    #[command(flatten)]
    input: input::Options,
}

impl Publish {
    fn read(&self) -> Result<Spool> {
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
        match queue {
            Some(queue) if !self.envelopes => self.input.read(&file, &queue),
            queue => input::read_envelopes(&file, queue.as_ref()),
        }
    }

    pub async fn run(self, form: Form) -> Result<ExitCode> {
        let _telemetry = Telemetry::init()?;
        let config = Config::from_env()?;
        let spool = self.read()?;
        if let Some(batch) = programs::enclosing_batch().await {
            tell(format!(
                "warning: these jobs will not join batch {batch}, which can then be done before \
                 they are: use `fedctl emit publish` for a job's follow-ups"
            ));
        }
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
            PublishProgress::HasRoom => bar.set_message(""),
        };
        let (mut signals, delay) = (StopSignals::listen()?, self.delay.unwrap_or_default());
        let publishing = ops::publish::publish(
            &config,
            spool,
            &skip,
            delay,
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
