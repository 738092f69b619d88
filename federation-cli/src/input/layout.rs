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
        let rows = &self.rows;
        let is_set_apart =
            |at: usize| rows.get(at + 1).is_some_and(|next| next.line > rows[at].line + 1);
        let unclear = |at: usize| {
            let line = rows[at].line;
            anyhow::anyhow!("line {line} could be the header or a title: give --header-line")
        };
        let most_known = rows.iter().map(|row| row.known(is_known)).max().unwrap_or(0);
        let named = rows.iter().position(|row| most_known > 0 && row.known(is_known) == most_known);
        let least_filled = rows.iter().map(Row::filled).max().unwrap_or(0).min(2);
        let is_wide = |row: &Row| row.filled() >= least_filled && !row.is_remark();
        let Some(first) = rows.iter().position(is_wide) else { return Ok(1) };
        let is_number = |cell: &[u8]| {
            String::from_utf8_lossy(cell).trim().parse::<f64>().is_ok_and(f64::is_finite)
        };
        if let Some(at) =
            named.filter(|at| *at <= first || most_known > 1 || rows[*at].cells.len() == self.width)
        {
            return Ok(rows[at].line);
        }
        let widest = rows.iter().map(Row::filled).max().unwrap_or(0);
        let full =
            rows.iter().position(|row| is_wide(row) && row.filled() >= widest.min(self.width));
        let at = match full.unwrap_or(first) {
            at if at > first && is_set_apart(at - 1) => at,
            // Rows that end in a delimiter, or a header with an unnamed column.
            at if at > first && rows[first].cells.len() >= self.width.min(widest) => first,
            at if at > first => return Err(unclear(first)),
            at => at,
        };
        let has_space =
            |at: usize| rows.get(at).map(|row| row.cells.as_slice().trim_ascii().contains(&b' '));
        let looks_like_title = (is_set_apart(at) && !is_set_apart(at + 1) && at + 2 < rows.len())
            || (widest == 1
                && has_space(at) == Some(true)
                && rows.get(at + 1).is_some_and(|next| {
                    next.cells
                        .as_slice()
                        .iter()
                        .all(|byte| byte.is_ascii_alphabetic() || *byte == b'_')
                }));
        if looks_like_title
            && (widest == 1 || has_space(at) == Some(true) && has_space(at + 1) == Some(false))
        {
            return Err(unclear(at));
        }
        if rows[at].cells.iter().any(is_number) {
            let line = rows[at].line;
            bail!(
                "line {line} has a number where a column's name should be: add a header, or give --header-line {line}"
            );
        }
        Ok(rows[at].line)
    }
}
