//! CSV and TSV: a header, then one payload a row.

use std::io::BufRead;

use anyhow::{Result, bail};
use serde_json::Value;

use super::{
    Format, NOT_UTF8, Options, Sink,
    cell::{self, Comma},
    layout::{Delimiter, Sample},
    rows::{Row, Rows},
    schema::{Field, Schema},
};
use crate::output::tell;

pub(super) fn read(
    input: impl BufRead,
    start: &[u8],
    format: Format,
    options: &Options,
    schema: Option<&Schema>,
    sink: Sink<'_>,
) -> Result<()> {
    let fields = schema.map(Schema::fields).unwrap_or_default();
    let known: Vec<&str> =
        fields.iter().map(|field| &*field.name).chain(options.key.as_deref()).collect();
    let is_known = |name: &str| known.iter().any(|known| folded(known) == folded(name));
    let usual = if format == Format::Tsv { Delimiter::Tab } else { Delimiter::Comma };
    let sample = match options.delimiter {
        Some(delimiter) => Sample::new(start, delimiter),
        None => Sample::detect(start, usual, &is_known)?,
    };
    let line =
        options.header_line.map_or_else(|| sample.header_line(&is_known), |line| Ok(line.get()))?;
    let is_wanted = |row: &Row| row.line >= line && row.filled() > 0;
    let mut rows =
        Rows::new(input, sample.delimiter).filter(|row| row.as_ref().map_or(true, is_wanted));
    let Some(mut header) = rows.next().transpose()? else {
        return match options.header_line {
            Some(line) => bail!("the file has no header at line {line}"),
            None => Ok(()),
        };
    };
    if sample.has_rows_above(header.line) {
        tell(format!("Line {} is the header; the lines above it are passed over.", header.line));
    }
    // Spaces in a cell are its own, unless the header shows that the file is padded.
    let is_padded = header.is_padded();
    header.unpad();
    let names = column_names(&header, &known, options)?;
    let columns: Vec<_> =
        names.iter().map(|name| (name, fields.iter().find(|field| field.name == *name))).collect();
    let comma = if options.decimal_comma { Comma::Decimal } else { Comma::Unstated };
    for row in rows {
        let mut row = row?;
        if is_padded {
            row.unpad();
        }
        let payload = match row.cells == header.cells {
            true => Err("the header is repeated here: remove the line".to_owned()),
            false => payload(&row, &columns, comma),
        };
        sink((row.line, payload))?;
    }
    Ok(())
}

fn folded(name: &str) -> String {
    name.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

/// `Scan Path` and `SCAN_PATH` become `scan_path`. A name such as `nameOrig`
/// has its case on purpose.
fn conventional(name: &str) -> String {
    let is_plain =
        |word: &str| word == word.to_uppercase() || !word.chars().skip(1).any(char::is_uppercase);
    match name.split([' ', '_', '-']).all(is_plain) {
        true => name.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase(),
        false => name.to_owned(),
    }
}

/// The field of each column. That of a column without a name is empty.
fn column_names(header: &Row, known: &[&str], options: &Options) -> Result<Vec<String>> {
    let (mut names, mut renamed): (Vec<String>, _) = (Vec::new(), Vec::new());
    for written in header.texts() {
        let Ok(written) = written.map(str::trim) else { bail!("line {}: {NOT_UTF8}", header.line) };
        let similar =
            known.iter().find(|known| !written.is_empty() && folded(known) == folded(written));
        let name = match similar {
            _ if options.keep_headers || known.contains(&written) => written.to_owned(),
            Some(known) => (*known).to_owned(),
            None => conventional(written),
        };
        if !name.is_empty() && names.contains(&name) {
            bail!("line {}: two columns are named {name}: rename one", header.line);
        } else if name != written && similar.is_none() {
            renamed.push(format!("{written:?} as {name}"));
        }
        names.push(name);
    }
    if !renamed.is_empty() {
        tell(format!("Reading {}; --keep-headers would keep the names.", renamed.join(", ")));
    }
    Ok(names)
}

fn payload(
    row: &Row,
    columns: &[(&String, Option<&Field>)],
    comma: Comma,
) -> Result<String, String> {
    if let Some((name, _)) = columns.iter().skip(row.cells.len()).find(|(name, _)| !name.is_empty())
    {
        return Err(format!(
            "field {name}: the row ends before it, after {} cells",
            row.cells.len()
        ));
    }
    let mut members = Vec::new();
    for (at, text) in row.texts().enumerate() {
        let column = columns.get(at).filter(|(name, _)| !name.is_empty());
        let Some((name, field)) = column else {
            if text.is_ok_and(|text| text.trim().is_empty()) {
                continue;
            }
            return Err(format!(
                "cell {} has no column name: name it, or quote a cell that holds the delimiter",
                at + 1
            ));
        };
        let value = text
            .map_err(|_| NOT_UTF8.to_owned())
            .and_then(|text| cell::convert(text, *field, comma));
        if let Some(value) = value.map_err(|fault| format!("field {name}: {fault}"))? {
            members.push(format!("{}:{value}", Value::from(name.as_str())));
        }
    }
    Ok(format!("{{{}}}", members.join(",")))
}
