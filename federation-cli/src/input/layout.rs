//! Finds a table's delimiter and its header, from the start of the file.

use anyhow::{Result, bail};

use super::rows::{Row, Rows};

const SAMPLE_ROWS: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Delimiter {
    #[value(alias = ",")]
    Comma,
    #[value(alias = ";")]
    Semicolon,
    #[value(alias = "\t")]
    Tab,
    #[value(alias = "|")]
    Pipe,
}

impl Delimiter {
    pub(super) fn byte(self) -> u8 {
        match self {
            Self::Comma => b',',
            Self::Semicolon => b';',
            Self::Tab => b'\t',
            Self::Pipe => b'|',
        }
    }
}

/// The first rows that are not blank.
pub(super) struct Sample {
    pub delimiter: Delimiter,
    rows: Vec<Row>,
    /// The most common number of cells.
    width: usize,
}

impl Sample {
    pub(super) fn new(bytes: &[u8], delimiter: Delimiter) -> Self {
        let rows = Rows::new(bytes, delimiter).map_while(Result::ok).filter(|row| row.filled() > 0);
        let rows: Vec<Row> = rows.take(SAMPLE_ROWS).collect();
        let widths = || rows.iter().map(|row| row.cells.len());
        let width =
            widths().max_by_key(|width| (widths().filter(|it| it == width).count(), *width));
        Self { delimiter, width: width.unwrap_or(0), rows }
    }

    /// The delimiter that gives a header with known names, else the most regular
    /// table. `is_known` tells the names that the schema or `--key` has.
    pub(super) fn detect(
        bytes: &[u8],
        usual: Delimiter,
        is_known: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let all = <Delimiter as clap::ValueEnum>::value_variants();
        let mut samples: Vec<_> =
            all.iter().map(|delimiter| Self::new(bytes, *delimiter)).collect();
        let merit = |sample: &Self| {
            let known = sample.rows.iter().map(|row| row.known(is_known)).max();
            let regular = sample.rows.iter().filter(|row| row.cells.len() == sample.width).count();

            (known, (sample.width > 1).then(|| 1000 * regular / sample.rows.len()))
        };
        samples.sort_by_key(|sample| (merit(sample), sample.delimiter == usual));
        match &samples[..] {
            [.., second, best]
                if merit(second) == merit(best)
                    && second.width > 1
                    && second.width == best.width =>
            {
                let names =
                    [best, second].map(|sample| format!("{:?}", sample.delimiter).to_lowercase());
                bail!(
                    "the cells could be separated by {} or {}: give --delimiter",
                    names[0],
                    names[1]
                )
            }
            [.., second, best]
                if merit(second) == merit(best) && second.width > best.width.max(1) =>
            {
                Ok(Self::new(bytes, second.delimiter))
            }
            _ => Ok(samples.pop().unwrap_or_else(|| Self::new(bytes, usual))),
        }
    }

    pub(super) fn has_rows_above(&self, line: u64) -> bool {
        self.rows.first().is_some_and(|row| row.line < line)
    }

    /// The line of the header. A row above it is passed over only if it is
    /// plainly a title: taking a header for one would lose a job.
    pub(super) fn header_line(&self, is_known: &dyn Fn(&str) -> bool) -> Result<u64> {
        let (rows, columns) = (&self.rows, self.columns());
        let is_wide = |row: &Row| row.filled() >= columns.min(2) && !row.is_remark();
        let Some(first) = rows.iter().position(is_wide) else { return Ok(1) };

        let most_known = rows.iter().map(|row| row.known(is_known)).max().unwrap_or(0);
        if let Some(at) = rows.iter().position(|row| row.known(is_known) == most_known.max(1))
            && (at <= first || most_known > 1 || rows[at].cells.len() == self.width)
        {
            return Ok(rows[at].line);
        }

        let full = rows.iter().position(|row| is_wide(row) && row.filled() >= columns);
        let at = match full.unwrap_or(first) {
            at if at == first || self.is_set_apart(at - 1) => Some(at),
            // A header with a column that has no name.
            _ => Some(first).filter(|_| rows[first].cells.len() >= columns),
        };
        let line = rows[at.unwrap_or(first)].line;
        let Some(at) = at.filter(|at| !self.could_be_title(*at)) else {
            bail!("line {line} could be the header or a title: give --header-line");
        };
        if rows[at].texts().flatten().any(|text| text.trim().parse().is_ok_and(f64::is_finite)) {
            bail!(
                "line {line} has a number where a column's name should be: \
                 add a header, or give --header-line {line}"
            );
        }
        Ok(line)
    }

    /// Not counting those that are empty throughout.
    fn columns(&self) -> usize {
        self.rows.iter().map(Row::filled).max().unwrap_or(0).min(self.width)
    }

    /// Whether a blank row follows this one.
    fn is_set_apart(&self, at: usize) -> bool {
        self.rows.get(at + 1).is_some_and(|next| next.line > self.rows[at].line + 1)
    }

    /// For a row as wide as the table: it reads as prose, or stands alone, and
    /// the next could be a header too.
    fn could_be_title(&self, at: usize) -> bool {
        let Some([row, next]) = self.rows[at..].first_chunk() else { return false };
        let [text, next] = [row, next].map(|row| row.cells.as_slice().trim_ascii());
        let is_prose = text.contains(&b' ') && !next.contains(&b' ');
        let stands_alone =
            self.is_set_apart(at) && !self.is_set_apart(at + 1) && at + 2 < self.rows.len();
        let precedes_name = next.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'_');
        match self.columns() {
            1 => stands_alone || (is_prose && precedes_name),
            _ => stands_alone && is_prose,
        }
    }
}
