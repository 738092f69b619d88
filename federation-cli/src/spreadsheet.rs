//! Keeps the cells of the CSV that we write from running as formulas.
//!
//! A spreadsheet runs a cell that starts with `=`, `+`, `-` or `@`, even in quotes. It
//! takes a cell that starts with an apostrophe as text.

use std::{borrow::Cow, io, sync::LazyLock};

use regex::Regex;

/// Spreadsheets for East Asian languages accept the full-width signs too.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// One line of CSV, with its cells escaped.
pub fn row(delimiter: u8, cells: impl IntoIterator<Item: AsRef<[u8]>>) -> io::Result<Vec<u8>> {
    let mut writer =
        csv::WriterBuilder::new().delimiter(delimiter).buffer_capacity(256).from_writer(vec![]);
    cells.into_iter().try_for_each(|cell| writer.write_field(escape(cell.as_ref())))?;
    writer.write_record(None::<&[u8]>)?;
    writer.into_inner().map_err(|error| error.into_error())
}

/// Puts an apostrophe before a cell that a spreadsheet might run.
fn escape(cell: &[u8]) -> Cow<'_, [u8]> {
    if needs_escape(cell) { [b"'", cell].concat().into() } else { cell.into() }
}

/// Gives back the cell that [`row`] was given.
pub fn unescape(cell: &[u8]) -> &[u8] {
    cell.strip_prefix(b"'").filter(|rest| needs_escape(rest)).unwrap_or(cell)
}

/// A cell that looks escaped is escaped again, so that the escape can always be undone.
fn needs_escape(cell: &[u8]) -> bool {
    static SIGNED_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("^[-+][0-9.,]+([eE][-+]?[0-9]+)?$").expect("the pattern is valid")
    });
    let text = String::from_utf8_lossy(cell);
    let text = text.trim_start_matches('\'');
    text.starts_with(['\t', '\r'])
        || (text.trim_start().starts_with(FORMULA_SIGNS) && !SIGNED_NUMBER.is_match(text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn formulas_are_escaped_and_numbers_are_not() {
        for cell in ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\n=1", "\tx", "＝1", "'=1"] {
            assert_eq!(escape(cell.as_bytes()), format!("'{cell}").as_bytes());
        }
        for cell in ["", "-5", "+1.5e-3", "-1.234,5", "a=b", "'quoted'", "'-5"] {
            assert_eq!(escape(cell.as_bytes()), cell.as_bytes());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_escape_can_be_undone(cell in "['=+@ \t1a＝-]{0,6}") {
            let escaped = escape(cell.as_bytes());
            prop_assert!(!escaped.starts_with(b"=") && !escaped.starts_with(b"@"));
            prop_assert_eq!(unescape(&escaped), cell.as_bytes());
        }
    }
}
