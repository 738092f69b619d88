//! The formats of input, and how one is chosen when `--format` is not given.

use std::path::Path;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde_json::value::RawValue;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    /// One JSON payload per line
    Jsonl,
    /// A JSON array of payloads
    Json,
    /// A header, then one payload per row
    Csv,
    /// Like csv, with tabs
    Tsv,
}

impl Format {
    pub(super) fn of_extension(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_string_lossy().to_lowercase() {
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "json" => Some(Self::Json),
            _ => None,
        }
    }

    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Jsonl => "jsonl",
            Self::Json => "json",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
        }
    }

    pub(super) fn is_table(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv)
    }
}

/// Goes by the file's extension, or else by `sample`, which is the start of the file.
pub(super) fn detect(path: &Path, sample: &[u8]) -> Result<Format> {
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
    // Whether the first line opens a JSON value that goes on in later lines.
    let is_multiline = first.starts_with(['[', '{']) && !is_json(first);
    Ok(match Format::of_extension(path) {
        Some(table @ (Format::Csv | Format::Tsv)) => table,
        Some(Format::Jsonl) if first.starts_with('[') && lines.len() == 1 => bail!(
            "the file is one array: give --format json for a job each element, \
             or --format jsonl for one job"
        ),
        Some(Format::Jsonl) if first != "[" && first != "{" => Format::Jsonl,
        Some(Format::Json | Format::Jsonl) => Format::Json,
        _ if first.starts_with('[') && (is_multiline || lines.len() == 1) => Format::Json,
        _ if is_multiline && !lines.iter().any(|line| line.starts_with('{') && is_json(line)) => {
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
