//! A table's rows, each with the line where it starts.

use std::{
    io::{self, BufRead, Bytes, Read},
    iter::Peekable,
};

use anyhow::{Result, bail};
use csv::ByteRecord;

use super::{MAX_RECORD_BYTES, layout::Delimiter};

pub(super) struct Row {
    pub line: u64,
    pub cells: ByteRecord,
}

impl Row {
    pub(super) fn texts(&self) -> impl Iterator<Item = Result<&str, std::str::Utf8Error>> {
        self.cells.iter().map(std::str::from_utf8)
    }

    /// How many cells are not blank.
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
    }

    /// How many cells are names that the schema knows.
    pub(super) fn known(&self, is_known: &dyn Fn(&str) -> bool) -> usize {
        self.texts().flatten().filter(|text| is_known(text)).count()
    }

    /// Whether a cell has spaces around it.
    pub(super) fn is_padded(&self) -> bool {
        self.cells.iter().any(|cell| cell.trim_ascii() != cell)
    }

    /// Takes off the padding, and the quotes that it hid.
    pub(super) fn unpad(&mut self) {
        let bare = self.cells.iter().map(|cell| match cell.trim_ascii() {
            [b'"', inner @ .., b'"'] if cell.starts_with(b" ") => inner,
            trimmed => trimmed,
        });
        self.cells = bare.collect();
    }

    /// A comment, or Excel's `sep=;`.
    pub(super) fn is_remark(&self) -> bool {
        self.cells
            .get(0)
            .is_some_and(|first| first.starts_with(b"# ") || first.starts_with(b"sep="))
    }
}

/// The input with every line, the last one too, ended by a bare line feed.
struct Lines<R: Read> {
    bytes: Peekable<Bytes<R>>,
    at_line_start: bool,
    is_spent: bool,
    /// What the row being read may still take.
    allowance: usize,
}

impl<R: BufRead> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut given = 0;
        while given < buffer.len().min(self.allowance) {
            buffer[given] = match self.bytes.next().transpose()? {
                Some(b'\r') => {
                    self.bytes.next_if(|next| matches!(next, Ok(b'\n')));
                    b'\n'
                }
                Some(byte) => byte,
                None if self.at_line_start => break,
                None => b'\n',
            };
            self.at_line_start = buffer[given] == b'\n';
            given += 1;
        }
        self.allowance -= given;
        self.is_spent = given == 0;
        Ok(given)
    }
}

pub(super) struct Rows<R: Read>(csv::Reader<Lines<R>>);

impl<R: BufRead> Rows<R> {
    pub(super) fn new(input: R, delimiter: Delimiter) -> Self {
        let bytes = input.bytes().peekable();
        let lines = Lines { bytes, at_line_start: true, is_spent: false, allowance: 0 };
        let mut builder = csv::ReaderBuilder::new();
        Self(
            builder
                .delimiter(delimiter.byte())
                .has_headers(false)
                .flexible(true)
                .from_reader(lines),
        )
    }

    /// The `csv` crate forgives a stray quote, and reads the rows after it as
    /// part of one cell. Those jobs would be lost, so both forms are caught.
    fn read(&mut self) -> Result<Option<Row>> {
        let (mut cells, start) = (ByteRecord::new(), self.0.position().byte());
        self.0.get_mut().allowance = MAX_RECORD_BYTES;
        if !self.0.read_byte_record(&mut cells)? {
            return Ok(None);
        }
        let count = |text: &[u8], wanted| text.iter().filter(|byte| **byte == wanted).count();
        let Lines { is_spent, allowance, .. } = *self.0.get_ref();
        let breaks = count(cells.as_slice(), b'\n') + usize::from(!is_spent);
        let line = self.0.position().line() - breaks as u64;
        let quoting =
            cells.iter().filter(|cell| cell.contains(&b'\n')).map(|cell| 2 + count(cell, b'"'));
        let least_size = cells.as_slice().len() + cells.len() + quoting.sum::<usize>();
        if is_spent && allowance == 0 {
            bail!("line {line}: the row is over the limit of 8 MiB, or a quote is never closed");
        } else if is_spent || self.0.position().byte() - start < least_size as u64 {
            bail!("line {line}: a quote is opened and never closed");
        }
        Ok(Some(Row { line, cells }))
    }
}

impl<R: BufRead> Iterator for Rows<R> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.read().transpose()
    }
}
