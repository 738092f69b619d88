//! Finds the line that names a table's columns.
//!
//! A row of data that is taken for the header or for a title is a lost job. So the
//! header is the first row that spans the table, and any doubt about it is an error.

use anyhow::{Result, bail};

use super::{columns::KnownNames, rows::Row, sample::Sample, shape::Likeness};
use crate::text::short;

pub(super) fn find_line(sample: &Sample, known: &KnownNames<'_>) -> Result<u64> {
    if let Some(fence) = sample.rows.first().filter(|row| row.text(0).starts_with("```")) {
        bail!("line {}: remove the lines with ``` from around the table", fence.line);
    }
    let most_filled = sample.rows.iter().map(Row::filled).max().unwrap_or(0);
    let search =
        Search { rows: &sample.rows, width: sample.width, columns: most_filled.min(sample.width) };
    let Some(first) = search.rows.iter().position(|row| search.spans_table(row)) else {
        return Ok(1);
    };
    let at = match search.by_known_names(first, known)? {
        Some(at) => at,
        None => search.by_position(first, known)?,
    };
    Ok(search.rows[at].line)
}

/// Rows are referred to by their index in `rows`.
struct Search<'a> {
    rows: &'a [Row],
    /// How many cells most rows have.
    width: usize,
    /// As `width`, without the columns that are empty throughout.
    columns: usize,
}

impl Search<'_> {
    /// The row with the most names that the schema or `--key` has.
    fn by_known_names(&self, first: usize, known: &KnownNames<'_>) -> Result<Option<usize>> {
        let counts: Vec<usize> = self.rows.iter().map(|row| known.count_in(row)).collect();
        let most = counts.iter().copied().max().unwrap_or(0).max(1);
        let Some(at) = counts.iter().position(|count| *count == most) else { return Ok(None) };
        if at > first && most == 1 && self.rows[at].cells.len() != self.width {
            return Ok(None);
        }
        let full = self.rows[..at].iter().filter(|row| self.is_full(row));
        // One known name may be a mere value, in a table whose header is further up.
        let may_be_value = most == 1 && full.clone().count() > 1 && !self.is_set_apart(at - 1);
        let is_data = |row: &&Row| matches!(self.likeness(row, at), Likeness::Data(_));
        // Details of an export, such as `Rows,25`, have a blank line below them.
        let mut adjoining = full.filter(|_| !self.is_set_apart(at - 1));
        if let Some(row) = adjoining.find(|row| may_be_value || is_data(row)) {
            let (line, header) = (row.line, self.rows[at].line);
            bail!(
                "line {header} has a field's name, but line {line} above it looks like part of \
                 the table: move the header to the top, or give --header-line"
            );
        }
        Ok(Some(at))
    }

    fn by_position(&self, first: usize, known: &KnownNames<'_>) -> Result<usize> {
        let at = match self.rows.iter().position(|row| self.is_full(row)) {
            Some(full) if full == first || self.is_set_apart(full - 1) => full,
            // The header has a column without a name.
            _ if self.rows[first].cells.len() >= self.columns => first,
            None => first,
            Some(full) => return Err(self.header_or_title(first, full)),
        };
        let (row, line) = (&self.rows[at], self.rows[at].line);
        let rival = self.rival(first, at);
        let number = row.texts().find(|text| text.parse().is_ok_and(f64::is_finite));
        let doubt = match number.map_or_else(|| self.likeness(row, at), Likeness::Data) {
            _ if self.could_be_title(at) => return Err(self.header_or_title(at, at + 1)),
            Likeness::Data(text) => format!("looks like data ({:?})", short(text, 40)),
            Likeness::Unclear if let Some(rival) = rival => {
                return Err(self.header_or_title(rival, at));
            }
            Likeness::Names
                if let Some(rival) = rival.filter(|it| self.is_commented_header(*it)) =>
            {
                return Err(self.header_or_title(rival, at));
            }
            Likeness::Unclear if known.has_fields() => "names none of the schema's fields".into(),
            Likeness::Unclear | Likeness::Names => return Ok(at),
        };
        let likeliest = rival.map_or(line, |above| self.rows[above].line);
        bail!(
            "line {line} {doubt}, so it is not taken for the header: add a header above it, \
             or give --header-line {likeliest} if line {likeliest} names the columns"
        )
    }

    fn header_or_title(&self, upper: usize, lower: usize) -> anyhow::Error {
        let (upper, lower) = (self.rows[upper].line, self.rows[lower].line);
        anyhow::anyhow!(
            "line {upper} could be the header or a title: give --header-line {upper} if it \
             names the columns, or --header-line {lower} if line {lower} does"
        )
    }

    /// Compares `row` with the rows below the one at `header`.
    fn likeness<'a>(&self, row: &'a Row, header: usize) -> Likeness<'a> {
        Likeness::of(row, &self.rows[header + 1..])
    }

    fn spans_table(&self, row: &Row) -> bool {
        self.is_full(row) || (row.filled() >= 2 && !is_comment(row))
    }

    /// Whether the row has a cell for each column. Data frames leave the first unnamed.
    fn is_full(&self, row: &Row) -> bool {
        let has_index = row.cells.len() == self.width && row.cells[0].is_blank();
        row.filled() + usize::from(has_index) >= self.columns && !is_comment(row)
    }

    /// Whether a blank line follows this row.
    fn is_set_apart(&self, at: usize) -> bool {
        self.rows.get(at + 1).is_some_and(|next| next.line > self.rows[at].line + 1)
    }

    /// A row above the one at `at` that may be the header in its place.
    fn rival(&self, first: usize, at: usize) -> Option<usize> {
        let above = at.checked_sub(1)?;
        if first < at && self.rows[first].filled() * 2 > self.columns {
            return Some(first);
        }
        let row = &self.rows[above];
        let is_sentence = |text: &str| text.trim_start_matches('#').split_whitespace().count() > 2;
        let is_title = row.text(0).contains([':', '='])
            || is_heading(row)
            || row.texts().filter(|text| !text.is_empty()).all(is_sentence);
        let could_be_header = if is_comment(row) {
            row.filled() >= self.columns && !is_title
        } else if self.is_set_apart(above) {
            // A blank line means nothing in a file that has one after each row.
            self.is_set_apart(at) && !is_title
        } else {
            // Rows such as `Smith, Pat` may be the values of a single column.
            !is_title || (row.cells.len() == 1 && self.rows[at].is_padded)
        };
        could_be_header.then_some(above)
    }

    /// Whether the row is like `# path,language`, which is how NumPy writes a header.
    fn is_commented_header(&self, at: usize) -> bool {
        let row = &self.rows[at];
        is_comment(row) && row.filled() > 1 && !row.is_padded
    }

    /// For a row that spans the table: whether it may be a title, with the header below.
    fn could_be_title(&self, at: usize) -> bool {
        let Some([row, next]) = self.rows[at..].first_chunk() else { return false };
        let has_spaces = |row: &Row| row.texts().any(|text| text.contains(' '));
        let is_prose = has_spaces(row) && !has_spaces(next);
        let stands_alone =
            self.is_set_apart(at) && !self.is_set_apart(at + 1) && at + 2 < self.rows.len();
        let precedes_name = next.text(0).chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        match self.columns {
            1 => stands_alone || (is_prose && precedes_name),
            _ => stands_alone && is_prose,
        }
    }
}

/// A lone cell such as `List of staff`. One or two words may be a header that names only its
/// first column.
fn is_heading(row: &Row) -> bool {
    let text = row.text(0);
    row.filled() == 1 && text.starts_with(char::is_uppercase) && text.split(' ').count() > 2
}

/// A line such as `# Exported today`, or Excel's `sep=;`.
fn is_comment(row: &Row) -> bool {
    row.text(0).starts_with("# ") || row.text(0).starts_with("sep=")
}
