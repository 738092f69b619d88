//! Checks that a table's quotes are CSV quoting, and not part of its text.
//!
//! Some programs never quote, and some cut a text off after its opening quote. Read as
//! quoting, two such quotes would join all the rows between them into one cell.

use anyhow::{Result, bail};

use super::{
    dialect::{Delimiter, Dialect},
    rows::{Cell, Quoting, Row, UNCLOSED_QUOTE},
};

const OPTIONS: &str = "give --quotes none if quotes are plain text in this file, \
                       or --quotes standard if they enclose cells";

/// Refuses a row with text after a closing quote, which no CSV writer produces.
pub(super) fn check_well_formed(row: &Row) -> Result<(), String> {
    match row.cells.iter().position(|cell| cell.quoting == Quoting::Malformed) {
        None => Ok(()),
        Some(at) if row.cells[at].spans_lines() => Err(UNCLOSED_QUOTE.to_owned()),
        Some(at) => Err(format!(
            "cell {} has text after its closing quote: give --quotes none if quotes are plain \
             text in this file, or --quotes backslash if it writes them as \\\"",
            at + 1
        )),
    }
}

/// Looks for well-formed quoting that may be plain text all the same.
pub(super) struct QuoteCheck {
    dialect: Dialect,
    /// Whether this is a TSV file from a writer that does not quote every cell.
    may_never_quote: bool,
    /// The first line with a cell that spans lines.
    line_break: Option<u64>,
    /// The first line with a quoted cell that has no need of quotes.
    needless_quotes: Option<u64>,
    /// The first line with a quote in an unquoted cell.
    bare_quote: Option<u64>,
}

impl QuoteCheck {
    pub(super) fn new(header: &Row, dialect: Dialect) -> Self {
        let may_never_quote = dialect.delimiter == Delimiter::Tab
            && header.cells.iter().all(|cell| cell.quoting == Quoting::Unquoted);
        Self { dialect, may_never_quote, line_break: None, needless_quotes: None, bare_quote: None }
    }

    pub(super) fn check(&mut self, row: &Row) -> Result<(), String> {
        for (column, cell) in row.cells.iter().enumerate() {
            let first_line = match cell.quoting {
                _ if cell.spans_lines() => &mut self.line_break,
                Quoting::Unquoted if cell.bytes.contains(&b'"') => &mut self.bare_quote,
                Quoting::Quoted if !needs_tsv_quotes(cell) => &mut self.needless_quotes,
                _ => continue,
            };
            first_line.get_or_insert(row.line);
            if cell.spans_lines() && self.could_be_rows(cell, column, row.cells.len()) {
                return Err(format!(
                    "cell {} is quoted over several lines, each of which could be a row: {OPTIONS}",
                    column + 1
                ));
            }
        }
        Ok(())
    }

    /// Whether each line of the cell would be a whole row if its quotes were plain text.
    fn could_be_rows(&self, cell: &Cell, column: usize, width: usize) -> bool {
        let Dialect { delimiter, trims_padding, .. } = self.dialect;
        // A comma between a word and a space is punctuation.
        let is_prose = delimiter != Delimiter::Tab
            && !trims_padding
            && cell
                .bytes
                .windows(3)
                .any(|it| !it[0].is_ascii_digit() && it[1..] == [delimiter.byte(), b' ']);
        // A quote inside the cell was escaped, which only a writer that quotes would do.
        if width == 1 || is_prose || cell.bytes.contains(&b'"') {
            return false;
        }
        let lines: Vec<&[u8]> = cell.bytes.split(|byte| *byte == b'\n').collect();
        let [first, middle @ .., last] = &lines[..] else { return false };
        let delimiters =
            |line: &[u8]| line.iter().filter(|byte| **byte == delimiter.byte()).count();
        column + delimiters(first) == width - 1
            && middle.iter().all(|line| line.is_empty() || delimiters(line) == width - 1)
            && delimiters(last) == column
    }

    /// Judges the file as a whole, and returns what the operator should be told.
    pub(super) fn finish(self) -> Result<Vec<String>> {
        let needless_quotes = self.needless_quotes.filter(|_| self.may_never_quote);
        if let (Some(quoted), Some(bare)) = (needless_quotes, self.bare_quote) {
            bail!(
                "line {quoted}: a cell is in quotes, but line {bare} has a quote as plain text: \
                 {OPTIONS}"
            );
        }
        let notes = [
            self.line_break.map(|line| format!("A quoted cell on line {line} spans several lines")),
            needless_quotes.map(|line| format!("A cell on line {line} is read without its quotes")),
        ];
        let advise = |note| format!("{note}; --quotes none would read quotes as plain text.");
        Ok(notes.into_iter().flatten().map(advise).collect())
    }
}

/// Postgres quotes an empty string to tell it from NULL, and Excel quotes a comma.
fn needs_tsv_quotes(cell: &Cell) -> bool {
    cell.is_blank() || cell.bytes.iter().any(|byte| b"\t\",".contains(byte))
}
