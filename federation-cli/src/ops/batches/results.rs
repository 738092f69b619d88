//! A batch's results, as lines of JSON or as a table.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{BufRead, BufReader, BufWriter, Seek, Write},
    ops::ControlFlow,
};

use anyhow::{Context, Result, ensure};
use federation_sdk::{Config, JobId, QueueName, admin::Admin};
use serde::Serialize;
use serde_json::{from_str, value::RawValue};

use crate::{input::TEMP_FILE_ERROR, spreadsheet};

/// As many as Excel shows.
const MAX_COLUMNS: usize = 16_384;
const FIRST_COLUMNS: [&str; 3] = ["id", "queue", "parent_id"];

#[derive(Serialize)]
pub struct ResultLine<'a> {
    pub id: JobId,
    pub queue: &'a str,
    pub parent_id: Option<JobId>,
    pub payload: &'a RawValue,
    pub result: &'a RawValue,
}

/// Shows `visit` each result of the jobs in `queues`, or in any queue if that is empty,
/// until it fails or breaks.
pub async fn results(
    config: &Config,
    name: &str,
    queues: &[QueueName],
    mut visit: impl FnMut(&ResultLine<'_>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let batch = Admin::new(config)?.batch(name)?;
    let mut results = batch.results(queues).await?;
    while let Some(done) = results.next().await? {
        let line = ResultLine {
            id: done.envelope.id(),
            queue: &done.queue,
            parent_id: done.envelope.parent_id(),
            payload: from_str(done.envelope.payload_json())?,
            result: from_str(done.result_json())?,
        };
        if visit(&line)?.is_break() {
            break;
        }
    }
    Ok(())
}

/// Results with a column for each field. The last result may bring a new column, so the
/// rows wait in a temporary file until the header is known.
pub struct ResultTable {
    columns: BTreeSet<String>,
    rows: BufWriter<File>,
}

impl ResultTable {
    pub fn new() -> Result<Self> {
        let rows = BufWriter::new(tempfile::tempfile().context(TEMP_FILE_ERROR)?);
        Ok(Self { columns: BTreeSet::new(), rows })
    }

    pub fn add(&mut self, line: &ResultLine<'_>) -> Result<()> {
        let mut row: BTreeMap<String, String> = cells("payload", line.payload);
        row.extend(cells("result", line.result));
        for name in row.keys() {
            if !self.columns.contains(name) {
                self.columns.insert(name.clone());
            }
        }
        ensure!(
            self.columns.len() + FIRST_COLUMNS.len() <= MAX_COLUMNS,
            "the results have more fields than the limit of 16,384 columns: write them as JSON Lines"
        );
        let parent = line.parent_id.map(|id| id.to_string()).unwrap_or_default();
        let first = [line.id.to_string(), line.queue.to_owned(), parent];
        row.extend(FIRST_COLUMNS.map(String::from).into_iter().zip(first));
        writeln!(self.rows, "{}", serde_json::to_string(&row)?).context(TEMP_FILE_ERROR)
    }

    /// The header and the rows, each as a line of CSV in which no cell is a formula.
    pub fn into_csv(self) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let mut rows = self.rows.into_inner().context(TEMP_FILE_ERROR)?;
        rows.rewind()?;
        let names: Vec<_> =
            FIRST_COLUMNS.map(String::from).into_iter().chain(self.columns).collect();
        let header = Ok(spreadsheet::row(b',', &names)?);
        let rows = BufReader::new(rows).lines().map(move |line| {
            let mut row: BTreeMap<String, String> = from_str(&line?)?;
            let cells = names.iter().map(|name| row.remove(name).unwrap_or_default());
            Ok(spreadsheet::row(b',', cells)?)
        });
        Ok(std::iter::once(header).chain(rows))
    }
}

/// An object gives a cell for each field, such as `result.text`. Another value gives one cell.
fn cells(name: &str, json: &RawValue) -> BTreeMap<String, String> {
    let text = |json: &RawValue| match from_str::<Option<String>>(json.get()) {
        Ok(text) => text.unwrap_or_default(),
        Err(_) => json.get().to_owned(),
    };
    match from_str::<BTreeMap<String, &RawValue>>(json.get()) {
        Ok(fields) => fields
            .into_iter()
            .map(|(field, json)| (format!("{name}.{field}"), text(json)))
            .collect(),
        Err(_) => [(name.to_owned(), text(json))].into(),
    }
}
