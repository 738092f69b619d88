//! Reads a table's rows, and how each cell was quoted.

use std::{io::BufRead, sync::LazyLock};

use anyhow::{Result, bail};
use csv_core::{ReadFieldResult, ReaderBuilder};
use regex::bytes::Regex;

use super::dialect::{Dialect, Quotes};
use crate::{input::MAX_RECORD_BYTES, spreadsheet};

/// More than any job has room for. The limit bounds the memory of a row of empty cells.
const MAX_COLUMNS: usize = 1_000_000;

pub(super) const UNCLOSED_QUOTE: &str = "a quote is opened and never closed: \
     close it, or give --quotes none if quotes are plain text in this file";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Quoting {
    Unquoted,
    Quoted,
    /// Text follows the closing quote, as in `"Blue" door`.
    Malformed,
}

pub(super) struct Cell {
    /// The content, without its quotes. Every line break in it is a line feed.
    pub bytes: Vec<u8>,
    pub quoting: Quoting,
    /// Whether spaces were dropped before the cell, as in `a, "b"`.
    pub is_indented: bool,
}

impl Cell {
    /// `None` if the cell is not UTF-8.
    pub(super) fn text(&self) -> Option<&str> {
        std::str::from_utf8(&self.bytes).ok()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    pub(super) fn spans_lines(&self) -> bool {
        self.bytes.contains(&b'\n')
    }
}

pub(super) struct Row {
    /// The line where the row starts, counted from 1.
    pub line: u64,
    pub cells: Vec<Cell>,
    /// Whether a cell was written with spaces around it.
    pub is_padded: bool,
}

impl Row {
    /// Makes it what it was in the file from which it was rejected.
    fn restore(&mut self, reasons: usize) {
        if reasons < self.cells.len() {
            self.cells.remove(reasons);
        }
        for cell in &mut self.cells {
            cell.bytes = spreadsheet::unescape(&cell.bytes).to_vec();
        }
    }

    /// Drops the spaces inside each cell's quotes, unless its padding is outside them.
    /// A batch knows a record by its payload, so this rule must not change between releases.
    pub(super) fn trim_quoted_cells(&mut self) {
        for cell in self.cells.iter_mut().filter(|cell| !cell.is_indented) {
            cell.bytes = cell.bytes.trim_ascii().to_vec();
        }
    }

    /// How many cells are not blank.
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_blank()).count()
    }

    /// Each cell's text, trimmed. That of a cell that is not UTF-8 is empty.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.text().unwrap_or_default().trim())
    }

    /// The text of one cell, as [`Row::texts`] gives it. That of a missing cell is empty.
    pub(super) fn text(&self, column: usize) -> &str {
        self.cells.get(column).and_then(Cell::text).unwrap_or_default().trim()
    }
}

/// The rows that are not blank.
pub(super) struct Rows<R: BufRead> {
    input: R,
    splitter: csv_core::Reader,
    pub dialect: Dialect,
    /// The column of reasons in a rejects file, whose rows are given as they were before.
    pub reasons: Option<usize>,
    /// The line of the next byte.
    line: u64,
    is_after_return: bool,
    row_bytes: usize,
}

impl<R: BufRead> Rows<R> {
    pub(super) fn new(input: R, dialect: Dialect) -> Self {
        let splitter = ReaderBuilder::new()
            .delimiter(dialect.delimiter.byte())
            .quoting(dialect.quotes != Quotes::None)
            .escape((dialect.quotes == Quotes::Backslash).then_some(b'\\'))
            .build();
        Self {
            input,
            splitter,
            dialect,
            reasons: None,
            line: 1,
            is_after_return: false,
            row_bytes: 0,
        }
    }

    fn read_row(&mut self) -> Result<Option<Row>> {
        while let [b'\r' | b'\n', ..] = self.input.fill_buf()? {
            self.take(1, &mut Vec::new())?;
        }
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.row_bytes = 0;
        let mut row = Row { line: self.line, cells: Vec::new(), is_padded: false };
        while self.read_cell(&mut row)? {
            if row.cells.len() == MAX_COLUMNS {
                bail!("line {}: the row is over the limit of 1,000,000 cells", row.line);
            }
        }
        if let Some(reasons) = self.reasons {
            row.restore(reasons);
        }
        Ok(Some(row))
    }

    /// Adds a cell to `row`, and returns whether another follows it.
    fn read_cell(&mut self, row: &mut Row) -> Result<bool> {
        let Dialect { quotes, trims_padding, .. } = self.dialect;
        let (line, mut padding, mut written) = (self.line, Vec::new(), Vec::new());
        // The splitter knows a quote only at the very start of a cell.
        while trims_padding
            && self.row_bytes <= MAX_RECORD_BYTES
            && self.input.fill_buf()?.starts_with(b" ")
        {
            self.take(1, &mut padding)?;
        }
        // The splitter would pass over a line of spaces, and join the next one to this row.
        if row.cells.is_empty() && matches!(self.input.fill_buf()?, [b'\r' | b'\n', ..]) {
            return Ok(false);
        }
        let has_more = loop {
            if self.row_bytes > MAX_RECORD_BYTES {
                bail!(
                    "line {}: the row is over the limit of 8 MiB, or a quote is never closed",
                    row.line
                );
            }
            // The splitter's own copy of the cell is of no use, since it hides the quotes.
            let (found, length, _) =
                self.splitter.read_field(self.input.fill_buf()?, &mut [0; 256]);
            self.take(length, &mut written)?;
            match found {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::End => break false,
                ReadFieldResult::Field { record_end } => {
                    written.truncate(written.len().saturating_sub(length.min(1)));
                    break !record_end;
                }
            }
        };
        let (bytes, quoting, outside) =
            match written.strip_prefix(b"\"").filter(|_| quotes != Quotes::None) {
                None if trims_padding => {
                    (written.trim_ascii().to_vec(), Quoting::Unquoted, &written[..])
                }
                None => (written.clone(), Quoting::Unquoted, &written[..]),
                Some(opened) => match unquote(opened, quotes) {
                    None => bail!("line {line}: {UNCLOSED_QUOTE}"),
                    Some((bytes, after)) if after.trim_ascii().is_empty() => {
                        (bytes, Quoting::Quoted, after)
                    }
                    Some((bytes, after)) => ([&bytes, after].concat(), Quoting::Malformed, after),
                },
            };
        let is_indented = !padding.is_empty();
        row.is_padded |=
            is_indented || [outside, &bytes].iter().any(|it| it.trim_ascii().len() < it.len());
        row.cells.push(Cell { bytes, quoting, is_indented });
        Ok(has_more)
    }

    /// Moves `length` bytes of the input to `text`, with any line ending as one line feed.
    fn take(&mut self, length: usize, text: &mut Vec<u8>) -> Result<()> {
        for &byte in &self.input.fill_buf()?[..length] {
            match (std::mem::replace(&mut self.is_after_return, byte == b'\r'), byte) {
                (true, b'\n') => {}
                (_, b'\r' | b'\n') => {
                    self.line += 1;
                    text.push(b'\n');
                }
                _ => text.push(byte),
            }
        }
        self.row_bytes += length;
        self.input.consume(length);
        Ok(())
    }
}

/// The text up to the closing quote, and what follows that.
fn unquote(opened: &[u8], quotes: Quotes) -> Option<(Vec<u8>, &[u8])> {
    static MARKS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r#"""?"#, r#"""?|\\["\\]"#].map(|it| Regex::new(it).expect("the patterns are valid"))
    });
    let (mut text, mut from) = (Vec::new(), 0);
    for mark in MARKS[usize::from(quotes == Quotes::Backslash)].find_iter(opened) {
        text.extend(&opened[from..mark.start()]);
        if mark.len() == 1 {
            return Some((text, &opened[mark.end()..]));
        }
        // An escape stands for its second byte.
        from = mark.start() + 1;
    }
    None
}

impl<R: BufRead> Iterator for Rows<R> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        loop {
            match self.read_row() {
                Ok(Some(row)) if row.filled() == 0 => {}
                row => return row.transpose(),
            }
        }
    }
}
