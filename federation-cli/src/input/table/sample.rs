//! The first rows of a table, which show its delimiter and its header.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::{
    columns::KnownNames,
    dialect::{Delimiter, Dialect},
    rows::{Row, Rows},
};

const SAMPLE_ROWS: usize = 50;

pub(super) struct Sample {
    pub dialect: Dialect,
    pub rows: Vec<Row>,
    /// The most common number of cells in a row.
    pub width: usize,
}

impl Sample {
    /// Reads the rows from `first_line` on.
    pub(super) fn new(bytes: &[u8], dialect: Dialect, first_line: u64) -> Self {
        let rows = Rows::new(bytes, dialect).map_while(Result::ok);
        let rows: Vec<Row> = rows.filter(|row| row.line >= first_line).take(SAMPLE_ROWS).collect();
        let widths = || rows.iter().map(|row| row.cells.len());
        let width =
            widths().max_by_key(|width| (widths().filter(|it| it == width).count(), *width));
        Self { dialect, width: width.unwrap_or(0), rows }
    }

    /// Chooses the delimiter that reveals the most known names, then the one that gives
    /// the most rows of equal width, then the widest. `default` serves for one column.
    pub(super) fn with_best_delimiter(
        bytes: &[u8],
        default: Dialect,
        first_line: u64,
        known: &KnownNames<'_>,
    ) -> Result<Self> {
        let sample = |delimiter| Self::new(bytes, Dialect { delimiter, ..default }, first_line);
        if let Some(delimiter) = declared_delimiter(bytes) {
            return Ok(sample(delimiter));
        }
        let samples = Delimiter::value_variants().iter().map(|delimiter| sample(*delimiter));
        let mut ranked: Vec<_> = samples.map(|sample| (sample.score(known), sample)).collect();
        ranked.sort_by_key(|(score, sample)| {
            Reverse((*score, sample.dialect.delimiter == default.delimiter))
        });
        let ((score, best), (next_score, next)) = (ranked.remove(0), ranked.remove(0));
        if score == next_score && best.width > 1 {
            let [one, other] = [best, next].map(|it| format!("{:?}", it.dialect.delimiter));
            let names = format!("{one} or {other}").to_lowercase();
            bail!("the cells could be separated by {names}: give --delimiter");
        }
        Ok(best)
    }

    fn score(&self, known: &KnownNames<'_>) -> (Option<usize>, Option<(usize, usize)>) {
        let known_names = self.rows.iter().map(|row| known.count_in(row)).max();
        let regular = self.rows.iter().filter(|row| row.cells.len() == self.width).count();
        (known_names, (self.width > 1).then(|| (1000 * regular / self.rows.len(), self.width)))
    }
}

/// The delimiter that a first line such as `sep=;` declares, as Excel reads it.
fn declared_delimiter(bytes: &[u8]) -> Option<Delimiter> {
    let [byte, b'\r' | b'\n', ..] = bytes.strip_prefix(b"sep=")? else { return None };
    Delimiter::value_variants().iter().copied().find(|delimiter| delimiter.byte() == *byte)
}
