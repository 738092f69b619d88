//! Reads CSV and TSV: a header, then one payload a row.
//!
//! [`sample`] and [`header`] find the layout from the first rows, [`rows`] splits the
//! file, and [`payload`] makes JSON of each row. Where a file could mean two things it
//! is refused, with the option that settles it.

mod cell;
mod columns;
mod date;
mod dialect;
mod header;
mod number;
mod payload;
mod quoting;
mod rejected;
mod rows;
mod sample;
mod shape;

use std::io::{self, BufRead, BufReader, Read, Seek};

use anyhow::{Context, Result, bail};

use self::{
    columns::{Column, KnownNames},
    dialect::Dialect,
    payload::Converter,
    quoting::QuoteCheck,
    rejected::ReasonColumn,
    rows::{Row, Rows},
    sample::Sample,
    shape::Likeness,
};
pub(super) use self::{
    date::{DateOrder, parse_offset},
    dialect::{Delimiter, Quotes},
};
use super::{
    MAX_RECORD_BYTES, Options, SAMPLE_BYTES, Sink, schema::Schema, spool::TEMP_FILE_ERROR,
};
use crate::output::tell;

/// `usual_delimiter` is the one that the file's format suggests.
pub(super) fn read(
    mut input: impl BufRead,
    usual_delimiter: Delimiter,
    options: &Options,
    schema: Option<&Schema>,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let fields = schema.map(Schema::fields).unwrap_or_default();
    let known = KnownNames::new(&fields, options.key.as_deref());
    let start = read_start(&mut input)?;
    let layout = Layout::find(&start, usual_delimiter, options, &known)?;
    let mut input = start.as_slice().chain(input);
    if options.date_order.is_some() || fields.iter().all(|field| field.date_format.is_none()) {
        let Some((header, rows)) = layout.open(input)? else { return Ok(()) };
        let columns = columns::from_header(&header, &known, options.keep_headers)?;
        return convert_rows(&header, rows, columns, options, sink);
    }
    // The last row may be the one that shows the order of day and month, so the table
    // is read twice. Standard input cannot be, hence the copy.
    let mut copy = tempfile::tempfile().context(TEMP_FILE_ERROR)?;
    io::copy(&mut input, &mut copy).context(TEMP_FILE_ERROR)?;
    copy.rewind()?;
    let Some((header, rows)) = layout.open(BufReader::new(&copy))? else { return Ok(()) };
    let mut columns = columns::from_header(&header, &known, options.keep_headers)?;
    rows.map_while(Result::ok).for_each(|row| observe_dates(&row, &mut columns));
    copy.rewind()?;
    let Some((_, rows)) = layout.open(BufReader::new(&copy))? else { return Ok(()) };
    convert_rows(&header, rows, columns, options, sink)
}

/// The start of the file, in whole lines. It has a header and a row however wide they are.
fn read_start(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(SAMPLE_BYTES).read_to_end(&mut start)?;
    for _ in 0..2 {
        input.take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut start)?;
    }
    Ok(start)
}

struct Layout {
    dialect: Dialect,
    header_line: u64,
    /// Whether the operator gave the header's line.
    is_stated: bool,
    reasons: Option<ReasonColumn>,
}

impl Layout {
    fn find(
        start: &[u8],
        usual: Delimiter,
        options: &Options,
        known: &KnownNames<'_>,
    ) -> Result<Self> {
        // Options on the layout describe the file that the rejects came from, not their own.
        if let reasons @ Some(ReasonColumn { dialect, header_line, .. }) = ReasonColumn::find(start)
        {
            return Ok(Self { dialect, header_line, is_stated: true, reasons });
        }
        let dialect = Dialect {
            delimiter: options.delimiter.unwrap_or(usual),
            quotes: options.quotes.unwrap_or(Quotes::Standard),
            trims_padding: true,
        };
        let stated_line = options.header_line.map(u64::from);
        let sample = match options.delimiter {
            Some(_) => Sample::new(start, dialect, stated_line.unwrap_or(1)),
            None => Sample::with_best_delimiter(start, dialect, stated_line.unwrap_or(1), known)?,
        };
        let header_line = stated_line.map_or_else(|| header::find_line(&sample, known), Ok)?;
        let header = sample.rows.iter().position(|row| row.line == header_line).unwrap_or(0);
        if header > 0 {
            tell(format!("Line {header_line} is the header; the lines above it are skipped."));
        }
        if let Some([second, below @ ..]) = sample.rows.get(header + 1..)
            && below.len() > 1
            && Likeness::of(second, below) == Likeness::Names
        {
            tell(format!(
                "Line {} has words where the rows below have values, like a row of units or \
                 a second header. It is read as a job.",
                second.line
            ));
        }
        let is_stated = stated_line.is_some();
        Ok(Self { dialect: sample.dialect, header_line, is_stated, reasons: None })
    }

    /// The header, and the rows below it. `None` if the file is empty.
    fn open<R: BufRead>(&self, input: R) -> Result<Option<(Row, Rows<R>)>> {
        let mut rows = Rows::new(input, self.dialect);
        rows.reasons = self.reasons.map(|column| column.index);
        while let Some(row) = rows.next().transpose()? {
            let is_header = row.line >= self.header_line;
            // A title may have stray quotes, unless they draw the lines below into it.
            if is_header || (!self.is_stated && row.cells.iter().any(|cell| cell.spans_lines())) {
                quoting::check_well_formed(&row)
                    .or_else(|fault| bail!("line {}: {fault}", row.line))?;
            }
            if is_header {
                // Spaces belong to a cell, unless the header shows that the file is padded.
                rows.dialect.trims_padding = row.is_padded;
                return Ok(Some((row, rows)));
            }
        }
        if self.is_stated {
            bail!("the file has no header at line {}", self.header_line);
        }
        Ok(None)
    }
}

fn observe_dates(row: &Row, columns: &mut [Column<'_>]) {
    for (text, column) in row.texts().zip(columns) {
        if column.field.is_some_and(|field| field.date_format.is_some()) {
            column.dates.observe(text, row.line);
        }
    }
}

fn convert_rows(
    header: &Row,
    rows: Rows<impl BufRead>,
    columns: Vec<Column<'_>>,
    options: &Options,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let are_quotes_in_doubt = options.quotes.is_none() && rows.reasons.is_none();
    let mut quote_check = are_quotes_in_doubt.then(|| QuoteCheck::new(header, rows.dialect));
    let mut check_quotes = |row: &Row| {
        quoting::check_well_formed(row)?;
        quote_check.as_mut().map_or(Ok(()), |check| check.check(row))
    };
    check_quotes(header).or_else(|fault| bail!("line {}: {fault}", header.line))?;
    let Dialect { delimiter, trims_padding, .. } = rows.dialect;
    if trims_padding {
        tell("The header has spaces around a name, so spaces around cells are dropped too.");
    }
    sink.begin_table(delimiter.byte(), &header.texts().map(Vec::from).collect())?;
    let mut converter = Converter::new(header, columns, options);
    for row in rows {
        let mut row = row?;
        if let Err(fault) = check_quotes(&row) {
            sink.file_fault(row.line, &fault)?;
            continue;
        }
        if trims_padding {
            row.trim_quoted_cells();
        }
        sink.record(row.line, converter.payload(&row), || converter.standalone_cells(&row))?;
    }
    let quote_notes = quote_check.map(QuoteCheck::finish).transpose()?.unwrap_or_default();
    quote_notes.into_iter().chain(converter.finish(delimiter)?).for_each(tell);
    Ok(())
}

#[cfg(test)]
mod tests;
