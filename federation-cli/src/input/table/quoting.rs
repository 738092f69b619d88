//! Checks that a table's quotes are CSV quoting, and not part of its text.
//!
//! Some programs never quote, and some cut a text off after its opening quote. Read as
//! quoting, two such quotes would join all the rows between them into one cell.

use anyhow::{Result, bail};

use super::{
    dialect::{Delimiter, Dialect},
    rows::{Cell, Quoting, Row, UNCLOSED_QUOTE},
    shape::are_like_ids,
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
            if cell.spans_lines()
                && (self.could_be_rows(cell, column, row.cells.len())
                    || self.could_be_ragged_rows(row, column))
            {
                return Err(format!(
                    "cell {} is quoted over several lines, which could be rows: {OPTIONS}",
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

    /// Whether the cell's lines look like rows, though some have too many cells or too few.
    fn could_be_ragged_rows(&self, row: &Row, column: usize) -> bool {
        let (cell, last_column) = (&row.cells[column], row.cells.len() - 1);
        let delimiter = char::from(self.dialect.delimiter.byte());
        let is_tsv = self.dialect.delimiter == Delimiter::Tab;
        let text = String::from_utf8_lossy(&cell.bytes);
        let lines: Vec<&str> = text.split('\n').collect();
        let [first, middle @ .., last] = &lines[..] else { return false };
        let is_row = |line: &str, delimiters: usize| {
            line.matches(delimiter).count() >= delimiters
                && (is_tsv || cell.is_indented || separates_cells(line, delimiter))
        };
        let last_id = last.split(delimiter).next().unwrap_or_default();
        if column > 0 && is_row(last, column) && are_like_ids(row.text(0), last_id) {
            return true;
        }
        // The first and last lines share their rows with the cells around this one.
        let whole = middle.iter().filter(|line| !line.is_empty()).map(|line| (*line, last_column));
        let verdicts: Vec<bool> = whole
            .chain([(*first, last_column - column), (*last, column)])
            .filter(|(_, delimiters)| *delimiters > 0)
            .map(|(line, delimiters)| is_row(line, delimiters))
            .collect();
        let rows = verdicts.iter().filter(|is_row| **is_row).count();
        // Text seldom has tabs, so half of the lines are enough in TSV.
        rows > 0 && rows * 2 + usize::from(is_tsv) > verdicts.len() && !text.contains('"')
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

/// Whether the line has a delimiter that is not punctuation, as those in `Dear Pat,`,
/// `Paris, France` and `about 1,000` are.
fn separates_cells(line: &str, delimiter: char) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    line.split(delimiter).zip(line.split(delimiter).skip(1)).any(|(before, after)| {
        let is_in_number =
            before.contains(' ') && before.ends_with(is_digit) && after.starts_with(is_digit);
        !after.is_empty() && !after.starts_with(' ') && !is_in_number
    })
}

/// Postgres quotes an empty string to tell it from NULL, and Excel quotes a comma.
fn needs_tsv_quotes(cell: &Cell) -> bool {
    cell.is_blank() || cell.bytes.iter().any(|byte| b"\t\",".contains(byte))
}
