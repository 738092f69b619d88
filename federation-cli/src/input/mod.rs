//! Reads an operator's file of jobs. All of it is checked, and kept in a
//! [`Spool`], before anything is sent.

mod envelopes;
mod json;
mod schema;
mod spool;
mod table;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};
use federation_sdk::{QueueName, internal::MAX_BODY_BYTES};
use serde_json::value::RawValue;

pub use self::{
    envelopes::{Wrapped, read_envelopes},
    spool::{Payload, Record, Spool},
};
use self::{
    schema::Schema,
    table::{DateOrder, Delimiter, Quotes},
};
use crate::output::{counted, short};

/// How much of a file is looked at to learn its layout.
const SAMPLE_BYTES: u64 = 256 * 1024;
/// Leaves room for the white space of an indented record.
const MAX_RECORD_BYTES: usize = 2 * MAX_BODY_BYTES;
const MAX_FAULTS: usize = 20;
const NOT_UTF8: &str = "the text is not UTF-8: save the file as UTF-8";

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// One payload a line
    Jsonl,
    /// An array of payloads
    Json,
    /// A header, then one payload a row
    Csv,
    /// As csv, with tabs
    Tsv,
}

/// How to read a file of payloads.
#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct Options {
    /// A JSON Schema that checks each payload and gives CSV cells their types
    #[arg(long, value_name = "F")]
    schema: Option<PathBuf>,
    /// Make each job's id from this field, so that it is the same every time
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// The format [default: by the file's name, else by its start]
    #[arg(long)]
    format: Option<Format>,
    /// What separates the cells [default: detected]
    #[arg(long)]
    delimiter: Option<Delimiter>,
    /// What quotes mean in a table [default: standard, unless the file leaves doubt]
    #[arg(long)]
    quotes: Option<Quotes>,
    /// The line that names the columns. Lines above it are skipped
    #[arg(long, value_name = "N")]
    header_line: Option<std::num::NonZeroU64>,
    /// Use column names as they are, without making `Scan Path` into `scan_path`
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

/// A record's text, or what is wrong with it, and the line where it starts.
type Found = (u64, Result<String, String>);
/// Takes records until it has seen too many faults.
type Sink<'a> = &'a mut dyn FnMut(Found) -> Result<()>;

impl Options {
    /// Reads `path`, or standard input for `-`, as payloads for `queue`.
    pub fn read(&self, path: &Path, queue: &QueueName) -> Result<Spool> {
        let schema = self.schema.as_deref().map(Schema::load).transpose()?;
        let (mut input, mut sample) = (open(path)?, Vec::new());
        let sampled = input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample);
        sampled.with_context(|| format!("cannot read {}", path.display()))?;
        let format = self.format.map_or_else(|| detect(path, &sample), Ok)?;
        let input = BufReader::new(Cursor::new(&sample).chain(input));
        let record = |text: String| {
            let payload = RawValue::from_string(text).map_err(|error| error.to_string())?;
            schema.as_ref().map_or(Ok(()), |schema| schema.check(payload.get()))?;
            let key = self.key.as_ref().map(|field| key_of(&payload, field)).transpose()?;
            Ok(Record::Payload { queue: queue.to_string(), key, payload: Payload(payload) })
        };
        Spool::fill(path, record, |sink| match format {
            Format::Jsonl => json::read_lines(input, &mut |(line, text)| {
                sink((line, text.and_then(|text| json::compact(&text))))
            }),
            Format::Json => json::read_document(input, sink),
            Format::Csv => table::read(input, Delimiter::Comma, self, schema.as_ref(), sink),
            Format::Tsv => table::read(input, Delimiter::Tab, self, schema.as_ref(), sink),
        })
    }
}

fn open(path: &Path) -> Result<impl BufRead + use<>> {
    let bytes: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?),
    };
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    Ok(BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// A whole file of settings, such as a schema.
pub fn read_text(path: &Path) -> Result<String> {
    io::read_to_string(open(path)?).with_context(|| format!("cannot read {}", path.display()))
}

fn detect(path: &Path, sample: &[u8]) -> Result<Format> {
    if sample.contains(&0) {
        bail!(
            "{} has NUL bytes, so it is not UTF-8 text: save it as CSV or JSON in UTF-8",
            path.display()
        );
    }
    let text = String::from_utf8_lossy(sample);
    let lines: Vec<_> =
        text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).take(5).collect();
    let first = lines.first().copied().unwrap_or_default();
    let is_json = |line: &str| serde_json::from_str::<&RawValue>(line).is_ok();
    let is_spread = first.starts_with(['[', '{']) && !is_json(first);
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    Ok(match &*extension {
        "csv" => Format::Csv,
        "tsv" | "tab" => Format::Tsv,
        "jsonl" | "ndjson" if first.starts_with('[') && lines.len() == 1 => bail!(
            "the file is one array: give --format json for a job each element, \
             or --format jsonl for one job"
        ),
        "jsonl" | "ndjson" if first != "[" && first != "{" => Format::Jsonl,
        "json" | "jsonl" | "ndjson" => Format::Json,
        _ if first.starts_with('[') && (is_spread || lines.len() == 1) => Format::Json,
        _ if is_spread && !lines.iter().any(|line| line.starts_with('{') && is_json(line)) => {
            Format::Json
        }
        _ if first.starts_with('"') && is_json(first) => {
            bail!(
                "line 1 is a JSON string, or the header of one column: give --format jsonl or csv"
            )
        }
        // A broken first line must not turn JSON Lines into a table.
        _ if lines.len() < 2 && !first.contains([',', ';', '\t']) => Format::Jsonl,
        _ if is_json(first) || lines.iter().any(|line| line.starts_with('{')) => Format::Jsonl,
        _ => Format::Csv,
    })
}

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

/// The faults of one file, so that an operator can mend several at a time.
#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn add(&mut self, line: u64, fault: &str) -> Result<()> {
        self.0.push(format!("line {line}: {}", short(fault, 400)));
        if self.0.len() == MAX_FAULTS {
            bail!("stopped after {}", counted(MAX_FAULTS, "fault"));
        }
        Ok(())
    }

    fn conclude(mut self, path: &Path, ended: Result<()>) -> Result<()> {
        self.0.extend(ended.err().map(|error| format!("{error:#}")));
        let name = if path == Path::new("-") { Path::new("the input") } else { path };
        match self.0.is_empty() {
            true => Ok(()),
            false => Err(anyhow!(
                "nothing was sent, because {} has faults:\n  {}",
                name.display(),
                self.0.join("\n  ")
            )),
        }
    }
}

#[cfg(test)]
mod tests;
