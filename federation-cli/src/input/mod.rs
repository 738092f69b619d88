//! Reads an operator's file of jobs.
//!
//! Every record is checked and written to a temporary file, the [`Spool`], before any is
//! sent. So a file with one bad record sends nothing, unless bad records are set aside.

mod envelopes;
mod faults;
mod format;
mod json;
mod rejects;
mod schema;
mod sink;
mod spool;
mod table;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use federation_sdk::{QueueName, internal::MAX_BODY_BYTES};
use serde_json::value::RawValue;

pub use self::{
    envelopes::{Wrapped, read_envelopes},
    spool::{Payload, Record, Spool, TEMP_FILE_ERROR},
};
use self::{
    format::Format,
    rejects::Rejects,
    schema::Schema,
    sink::Sink,
    table::{DateOrder, Delimiter, Quotes},
};
use crate::text::short;

/// How much of a file's start is examined to find its format, delimiter and header.
const SAMPLE_BYTES: u64 = 256 * 1024;
/// A record may be longer than a job's body, since its indentation is removed.
const MAX_RECORD_BYTES: usize = 2 * MAX_BODY_BYTES;
const NOT_UTF8: &str = "the text is not UTF-8: save the file as UTF-8";

/// How to read a file of payloads.
#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct Options {
    /// A JSON Schema that checks each payload and gives CSV cells their types
    #[arg(long, value_name = "F")]
    schema: Option<PathBuf>,
    /// The field that identifies a record. It gives the job's id, or with --track its key
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// The input's format [default: detected from the file's extension or content]
    #[arg(long)]
    format: Option<Format>,
    /// The character that separates the cells [default: detected]
    #[arg(long)]
    delimiter: Option<Delimiter>,
    /// What quotes mean in a table [default: standard, unless the file leaves doubt]
    #[arg(long)]
    quotes: Option<Quotes>,
    /// The line that names the columns. Lines above it are skipped
    #[arg(long, value_name = "N")]
    header_line: Option<std::num::NonZeroU64>,
    /// Keep column names as written, instead of turning `Scan Path` into `scan_path`
    #[arg(long)]
    keep_headers: bool,
    /// Read 1.234,5 as 1234.5
    #[arg(long)]
    decimal_comma: bool,
    /// Read 1,234 as 1234, and 1.234 as it stands
    #[arg(long, conflicts_with = "decimal_comma")]
    decimal_point: bool,
    /// How to read a date such as 01/02/2026 [default: as the column's other dates prove]
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// The time zone of times that name none, such as +01:00
    #[arg(long, value_name = "OFFSET", value_parser = table::parse_offset, allow_hyphen_values = true)]
    utc_offset: Option<chrono::FixedOffset>,
}

/// The bad records of an input. Their file is written only by [`save`](Self::save).
pub struct Rejected(Option<Rejects>);

impl Rejected {
    pub fn count(&self) -> u64 {
        self.0.as_ref().map_or(0, Rejects::count)
    }

    pub fn save(self) -> Result<()> {
        self.0.map_or(Ok(()), Rejects::save)
    }
}

impl Options {
    /// Reads `path`, or standard input for `-`, as payloads for `queue`.
    pub fn read(&self, path: &Path, queue: &QueueName) -> Result<Spool> {
        Ok(self.read_with_rejects(path, queue, None)?.0)
    }

    /// As [`read`](Self::read). Given a file for `rejects`, it sets bad records aside for
    /// that file, and fails only for a fault of the input as a whole.
    pub fn read_with_rejects(
        &self,
        path: &Path,
        queue: &QueueName,
        rejects: Option<&Path>,
    ) -> Result<(Spool, Rejected)> {
        let schema = self.schema.as_deref().map(Schema::load).transpose()?;
        let (mut input, mut sample) = (open(path)?, Vec::new());
        let sampled = input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample);
        sampled.with_context(|| format!("cannot read {}", path.display()))?;
        let format = self.format.map_or_else(|| format::detect(path, &sample), Ok)?;
        let input = BufReader::new(Cursor::new(&sample).chain(input));
        let sources: Vec<&Path> = self.schema.as_deref().into_iter().chain([path]).collect();
        let mut rejects = rejects.map(|to| Rejects::create(to, format, &sources)).transpose()?;
        let record = |text: String| {
            let payload = RawValue::from_string(text).map_err(|error| error.to_string())?;
            schema.as_ref().map_or(Ok(()), |schema| schema.check(payload.get()))?;
            let key = self.key.as_ref().map(|field| key_of(&payload, field)).transpose()?;
            Ok(Record::Payload { queue: queue.to_string(), key, payload: Payload(payload) })
        };
        let (mut sink, schema) = (Sink::new(&record, rejects.as_mut())?, schema.as_ref());
        let reading = match format {
            Format::Jsonl => json::read_lines(input, |text| json::compact(&text), &mut sink),
            Format::Json => json::read_document(input, &mut sink),
            Format::Csv => table::read(input, Delimiter::Comma, self, schema, &mut sink),
            Format::Tsv => table::read(input, Delimiter::Tab, self, schema, &mut sink),
        };
        Ok((sink.finish(path, reading)?, Rejected(rejects)))
    }
}

/// Opens a file, or standard input for `-`, and decodes it if it has a byte-order mark.
fn open(path: &Path) -> Result<impl BufRead + use<>> {
    let bytes: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?),
    };
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    Ok(BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// Reads all of a small text file, such as a schema.
pub fn read_text(path: &Path) -> Result<String> {
    io::read_to_string(open(path)?).with_context(|| format!("cannot read {}", path.display()))
}

/// The value of the payload's `field`, from which the job's id is derived.
fn key_of(payload: &RawValue, field: &str) -> Result<String, String> {
    let fields: std::collections::HashMap<String, &RawValue> = serde_json::from_str(payload.get())
        .map_err(|_| format!("--key {field} needs a payload that is an object"))?;
    let value =
        fields.get(field).ok_or(format!("field {field}: it is the key, and is missing"))?.get();
    match serde_json::from_str::<String>(value) {
        Ok(text) if !text.trim().is_empty() => Ok(text),
        _ if value.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => Ok(value.to_owned()),
        _ => Err(format!(
            "field {field}: a key is a number or text, and this is {}",
            short(value, 40)
        )),
    }
}

#[cfg(test)]
mod tests;
