//! `fedctl batch results`: prints what a batch's jobs have returned.

use std::{
    io::{self, IsTerminal},
    ops::ControlFlow,
};

use anyhow::{Result, ensure};
use federation_sdk::{Batch, Config, QueueName};

use crate::{
    ops::batches::{self, ResultTable},
    output::{self, Form, tell},
    text::counted,
};

/// Print the result of each job that is done and set one, with its payload
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fedctl batch results december > results.jsonl
  fedctl batch results december --queue docs.assemble --format csv > documents.csv")]
pub struct Results {
    /// The batch
    name: String,
    /// Only the jobs of this queue (repeatable)
    #[arg(long)]
    queue: Vec<QueueName>,
    /// The output's format
    #[arg(long, default_value = "jsonl")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// One JSON object for each job
    Jsonl,
    /// A column for each field of the payloads and results
    Csv,
}

impl Results {
    pub async fn run(self, config: &Config, form: Form) -> Result<()> {
        let Self { name, queue: queues, format } = &self;
        ensure!(
            form == Form::Text || *format == Format::Jsonl,
            "give --json or --format csv, not both"
        );
        // This is read first, so that a batch that ends meanwhile does not pass for complete.
        let status = Batch::new(config, name)?.status().await?;
        for queue in queues {
            let known = status.queues.iter().map(|it| it.queue.as_str()).collect::<Vec<_>>();
            ensure!(
                known.contains(&queue.as_str()),
                "batch {name} has no job in {queue}: its queues are {}",
                known.join(", ")
            );
        }
        let (mut table, mut count) =
            ((*format == Format::Csv).then(ResultTable::new).transpose()?, 0u64);
        let reading = batches::results(config, name, queues, |line| {
            count += 1;
            match &mut table {
                Some(table) => table.add(line).map(ControlFlow::Continue),
                None => Ok(output::json(line).map(|()| output::while_read())?),
            }
        });
        reading.await?;
        table.map_or(Ok(()), print_csv)?;
        if !output::is_closed() {
            let unfinished = match status.total - status.done {
                0 => String::new(),
                jobs => format!(" They leave out {} not done.", counted(jobs, "job")),
            };
            tell(format!("Wrote {}.{unfinished}", counted(count, "result")));
        }
        Ok(())
    }
}

fn print_csv(table: ResultTable) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    for row in table.into_csv()?.take_while(|_| !output::is_closed()) {
        match row? {
            row if is_terminal => {
                output::line(String::from_utf8_lossy(&row).trim_end_matches('\n'))
            }
            row => output::raw(&row),
        }?;
    }
    Ok(())
}
