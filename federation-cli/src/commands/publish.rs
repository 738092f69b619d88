use std::{
    cell::{Cell, RefCell},
    future::ready,
    path::PathBuf,
    pin::pin,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, anyhow};
use clap::{CommandFactory, error::ErrorKind};
use federation_sdk::{
    Config, PublishError, Publisher, QueueName, StopSignals, Telemetry,
    internal::{self, Outgoing, WINDOW, WINDOW_BYTES},
};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use serde_json::json;

use crate::{
    input::{self, Spool},
    output::{self, Form, counted, tell},
    ranges::Ranges,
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
        let (total, skip) = (spool.count, self.skip.unwrap_or_default());
        let wanted = total - skip.count_to(total);
        let load = Load {
            publisher: Publisher::connect(&config).await?,
            bar: output::progress("publishing", wanted),
            trouble: RefCell::default(),
            probing: <_>::default(),
            said_full: Cell::default(),
        };
        let (confirmed, unconfirmed) =
            load.send(spool, &skip, self.delay.unwrap_or_default()).await?;
        load.bar.finish_and_clear();

        let count = confirmed.count_to(total) - skip.count_to(total);
        let mut value = json!({"confirmed": count, "failed": wanted - count});
        let mut text = format!("Confirmed {}.", counted(count, "job"));
        if let Some(trouble) = load.trouble.take().filter(|_| count < wanted) {
            tell(format!("error: {trouble:#}"));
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

/// A publish in progress.
struct Load {
    publisher: Publisher,
    bar: ProgressBar,
    /// Once this is set, no further job is sent.
    trouble: RefCell<Option<anyhow::Error>>,
    /// Held by the one job that asks a full queue for room.
    probing: tokio::sync::Mutex<()>,
    said_full: Cell<bool>,
}

impl Load {
    fn stop(&self, trouble: anyhow::Error) {
        self.trouble.borrow_mut().get_or_insert(trouble);
    }

    fn goes_on(&self) -> bool {
        self.trouble.borrow().is_none()
    }

    /// Returns the records that are confirmed, skipped ones included, and those
    /// that may have arrived.
    async fn send(&self, spool: Spool, skip: &Ranges, delay: Duration) -> Result<(Ranges, Ranges)> {
        let mut signals = StopSignals::listen()?;
        let window = (WINDOW_BYTES / spool.largest.max(1)).clamp(1, WINDOW);
        let open = RefCell::new(std::collections::BTreeSet::new());
        let records = (1..).zip(spool.records()).filter(|(number, _)| !skip.contains(*number));
        let sends =
            stream::iter(records).take_while(|_| ready(self.goes_on())).map(|(number, record)| {
                open.borrow_mut().insert(number);
                async move { (number, async { self.one(&record?.outgoing(delay)?).await }.await) }
            });
        let mut results = pin!(sends.buffer_unordered(window));
        let mut confirmed = skip.clone();
        loop {
            tokio::select! {
                result = results.next() => {
                    let Some((number, result)) = result else { break };
                    let error = result.as_ref().err().and_then(anyhow::Error::downcast_ref);
                    if !matches!(error, Some(PublishError::Unconfirmed { .. })) {
                        open.borrow_mut().remove(&number);
                    }
                    match result {
                        Ok(()) => confirmed.add(number),
                        Err(error) => self.stop(error.context(format!("record {number}"))),
                    }
                    self.bar.inc(1);
                }
                // The first signal lets open confirms arrive. A second does not.
                () = signals.next() => match self.goes_on() {
                    true => self.stop(anyhow!("interrupted")),
                    false => break,
                },
            }
        }
        let mut unconfirmed = Ranges::default();
        open.borrow().iter().for_each(|number| unconfirmed.add(*number));
        Ok((confirmed, unconfirmed))
    }

    async fn one(&self, job: &Outgoing) -> Result<()> {
        let mut turn = None;
        loop {
            match internal::publish(&self.publisher, job).await {
                Err(PublishError::Rejected { queue, .. }) => {
                    if !self.said_full.replace(true) {
                        let text = format!(
                            "Queue {queue} is full: waiting for room. Ctrl-C stops, and says how to go on."
                        );
                        self.bar.suspend(|| tell(text));
                    }
                    self.bar.set_message("waiting: the queue is full");
                    match turn {
                        None => turn = Some(self.probing.lock().await),
                        Some(_) => tokio::time::sleep(Duration::from_millis(250)).await,
                    }
                    anyhow::ensure!(self.goes_on(), "queue {queue} is full");
                }
                sent => {
                    if turn.is_some() {
                        self.bar.set_message("");
                    }
                    return Ok(sent.map(drop)?);
                }
            }
        }
    }
}
