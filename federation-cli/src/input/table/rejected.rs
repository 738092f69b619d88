//! Reads a table that `--rejects` wrote: it has a column of reasons, and escaped cells.

use clap::ValueEnum;

use super::{
    columns::folded,
    dialect::{Delimiter, Dialect, Quotes},
    sample::Sample,
};
use crate::input::rejects::REASON_COLUMN;

/// Where the column of reasons is.
#[derive(Clone, Copy)]
pub(super) struct ReasonColumn {
    pub dialect: Dialect,
    pub header_line: u64,
    pub index: usize,
}

impl ReasonColumn {
    /// Looks for the column's name in the start of a file. A spreadsheet may have saved
    /// the file with another delimiter.
    pub(super) fn find(start: &[u8]) -> Option<Self> {
        let name = folded(REASON_COLUMN);
        Delimiter::value_variants().iter().find_map(|delimiter| {
            let dialect =
                Dialect { delimiter: *delimiter, quotes: Quotes::Standard, trims_padding: true };
            let rows = Sample::new(start, dialect, 1).rows;
            let (at, index) = rows.iter().enumerate().find_map(|(at, row)| {
                Some((at, row.texts().position(|text| folded(text) == name)?))
            })?;
            // Below a row as wide as its own, the name is a mere value.
            let width = rows[at].filled();
            let is_header = width > 1 && rows[..at].iter().all(|title| title.filled() < width);
            is_header.then_some(Self { dialect, header_line: rows[at].line, index })
        })
    }
}
