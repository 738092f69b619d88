//! Splits a table into rows and cells.
//!
//! The `csv` crate is not used because it hides what decides whether a file was read
//! rightly: which cells were quoted, and whether each quote was closed at its cell's end.

use std::{
    io::{self, BufRead, Bytes},
    iter::Peekable,
};

use anyhow::{Result, bail};

use super::{
    dialect::{Dialect, Quotes},
    rejected::ReasonColumn,
};
use crate::input::MAX_RECORD_BYTES;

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
    bytes: Peekable<Bytes<R>>,
    pub dialect: Dialect,
    /// Set for a rejects file, whose rows are given as they were before they were rejected.
    pub reasons: Option<ReasonColumn>,
    /// The line of the next byte.
    line: u64,
    /// The line where the row being read starts.
    row_line: u64,
    row_bytes: usize,
}

impl<R: BufRead> Rows<R> {
    pub(super) fn new(input: R, dialect: Dialect) -> Self {
        Self {
            bytes: input.bytes().peekable(),
            dialect,
            reasons: None,
            line: 1,
            row_line: 1,
            row_bytes: 0,
        }
    }

    fn read_row(&mut self) -> Result<Option<Row>> {
        if self.bytes.peek().is_none() {
            return Ok(None);
        }
        (self.row_line, self.row_bytes) = (self.line, 0);
        let mut row = Row { line: self.line, cells: Vec::new(), is_padded: false };
        while self.read_cell(&mut row)? == Some(self.dialect.delimiter.byte()) {
            if row.cells.len() == MAX_COLUMNS {
                bail!("line {}: the row is over the limit of 1,000,000 cells", row.line);
            }
        }
        if let Some(reasons) = self.reasons {
            reasons.restore(&mut row);
        }
        Ok(Some(row))
    }

    /// Adds a cell to `row`, and returns the delimiter or line feed that ended it.
    fn read_cell(&mut self, row: &mut Row) -> Result<Option<u8>> {
        let Dialect { delimiter, quotes, trims_padding } = self.dialect;
        let mut unquoted = Vec::new();
        while trims_padding && self.skip(b' ') {
            unquoted.push(b' ');
            self.count_byte()?;
        }
        let is_indented = !unquoted.is_empty();
        let has_quote = quotes != Quotes::None && self.skip(b'"');
        let quoted = has_quote.then(|| self.read_to_closing_quote()).transpose()?;
        let end = loop {
            match self.next_byte()? {
                Some(byte) if byte != b'\n' && byte != delimiter.byte() => unquoted.push(byte),
                end => break end,
            }
        };
        let trimmed = unquoted.trim_ascii();
        row.is_padded |= trimmed.len() < unquoted.len();
        let (bytes, quoting) = match quoted {
            None if trims_padding => (trimmed.to_vec(), Quoting::Unquoted),
            None => (unquoted, Quoting::Unquoted),
            Some(bytes) if trimmed.is_empty() => (bytes, Quoting::Quoted),
            Some(bytes) => ([bytes, unquoted].concat(), Quoting::Malformed),
        };
        row.is_padded |= bytes.trim_ascii().len() < bytes.len();
        row.cells.push(Cell { bytes, quoting, is_indented });
        Ok(end)
    }

    fn read_to_closing_quote(&mut self) -> Result<Vec<u8>> {
        let (mut bytes, line) = (Vec::new(), self.line);
        let has_escapes = self.dialect.quotes == Quotes::Backslash;
        loop {
            bytes.push(match self.next_byte()? {
                None => bail!("line {line}: {UNCLOSED_QUOTE}"),
                Some(b'\\') if has_escapes && self.skip(b'\\') => b'\\',
                Some(b'\\') if has_escapes && self.skip(b'"') => b'"',
                Some(b'"') if !self.skip(b'"') => return Ok(bytes),
                Some(byte) => byte,
            });
        }
    }

    /// Gives any line ending as one line feed.
    fn next_byte(&mut self) -> Result<Option<u8>> {
        self.count_byte()?;
        let mut byte = self.bytes.next().transpose()?;
        if byte == Some(b'\r') {
            self.skip(b'\n');
            byte = Some(b'\n');
        }
        self.line += u64::from(byte == Some(b'\n'));
        Ok(byte)
    }

    /// Consumes the next byte if it is `wanted`.
    fn skip(&mut self, wanted: u8) -> bool {
        let is_wanted = |byte: &io::Result<u8>| byte.as_ref().is_ok_and(|byte| *byte == wanted);
        self.bytes.next_if(is_wanted).is_some()
    }

    fn count_byte(&mut self) -> Result<()> {
        self.row_bytes += 1;
        if self.row_bytes > MAX_RECORD_BYTES {
            let line = self.row_line;
            bail!("line {line}: the row is over the limit of 8 MiB, or a quote is never closed");
        }
        Ok(())
    }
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
