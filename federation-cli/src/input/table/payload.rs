//! Makes a JSON object of each row.

use anyhow::Result;
use serde_json::Value;

use super::{
    cell::{self, Notation},
    columns::Column,
    date::DateOptions,
    dialect::Delimiter,
    number::{self, DecimalMark},
    rows::Row,
};
use crate::input::{NOT_UTF8, Options, rejects::Original};

pub(super) struct Converter<'a> {
    header: &'a Row,
    columns: Vec<Column<'a>>,
    /// How many cells a row needs, which leaves out unnamed columns at the end.
    least_cells: usize,
    notation: Notation,
    /// The last row number that an unnamed first column gave.
    row_number: Option<u64>,
    /// Whether the latest row starts with its number.
    has_row_number: bool,
    /// The latest row's line, if that row starts with a word such as `Total`.
    totals_line: Option<u64>,
}

impl<'a> Converter<'a> {
    pub(super) fn new(header: &'a Row, columns: Vec<Column<'a>>, options: &Options) -> Self {
        let decimal_mark = match (options.decimal_comma, options.decimal_point) {
            (true, _) => Some(DecimalMark::Comma),
            (_, true) => Some(DecimalMark::Point),
            _ => None,
        };
        let dates = DateOptions { order: options.date_order, utc_offset: options.utc_offset };
        let last_named = columns.iter().rposition(|column| !column.name.is_empty());
        Self {
            header,
            columns,
            least_cells: last_named.map_or(0, |at| at + 1),
            notation: Notation { decimal_mark, dates },
            row_number: None,
            has_row_number: false,
            totals_line: None,
        }
    }

    pub(super) fn payload(&mut self, row: &Row) -> Result<String, String> {
        self.totals_line = is_totals(row).then_some(row.line);
        self.has_row_number = self.take_row_number(row);
        self.check_cells(row)?;
        // The cells after a bad one are read too, since their numbers show the decimal mark.
        let (mut members, mut faults) = (Vec::new(), Vec::new());
        for (cell, column) in row.cells.iter().zip(&mut self.columns) {
            if column.name.is_empty() {
                continue;
            }
            let value = cell.text().ok_or_else(|| NOT_UTF8.to_owned());
            let value = value.and_then(|text| cell::convert(text, row.line, column, self.notation));
            match value {
                Ok(Some(value)) => members.push(format!("{}:{value}", Value::from(&*column.name))),
                Ok(None) => {}
                Err(fault) => faults.push(format!("field {}: {fault}", column.name)),
            }
        }
        if faults.is_empty() {
            Ok(format!("{{{}}}", members.join(",")))
        } else {
            Err(faults.join("; "))
        }
    }

    /// The latest row's cells, written so that they mean the same without the other rows.
    pub(super) fn standalone_cells(&self, row: &Row) -> Original {
        let mut cells: Original = row.cells.iter().map(|cell| cell.bytes.clone()).collect();
        if self.has_row_number {
            cells[0].clear();
        }
        for ((cell, text), column) in cells.iter_mut().zip(row.texts()).zip(&self.columns) {
            if let Some(format) = column.field.and_then(|field| field.date_format)
                && let Some(date) = column.dates.spell_out(text, format, self.notation.dates)
            {
                *cell = date.into();
            }
        }
        cells
    }

    /// pandas and R write row numbers in an unnamed first column. Numbers that count up
    /// from 0 or 1 can be left out with no loss. Any others may be data.
    fn take_row_number(&mut self, row: &Row) -> bool {
        let is_next =
            |number: &u64| self.row_number.map_or(*number <= 1, |last| *number == last + 1);
        let number =
            row.text(0).parse().ok().filter(|_| self.columns[0].name.is_empty()).filter(is_next);
        self.row_number = number.or(self.row_number);
        number.is_some()
    }

    /// Checks that the row's cells line up with the named columns.
    fn check_cells(&self, row: &Row) -> Result<(), String> {
        let cells = row.cells.len();
        if cells < self.least_cells {
            let missing = self.columns[cells..].iter().find(|column| !column.name.is_empty());
            let name = missing.map_or("", |column| &column.name);
            return Err(format!("field {name}: the row ends before it, after {cells} cells"));
        }
        if row.texts().eq(self.header.texts()) {
            return Err("the header is repeated here: remove the line".to_owned());
        }
        let is_unnamed = |at: usize| self.columns.get(at).is_none_or(|it| it.name.is_empty());
        let mut others = usize::from(self.has_row_number)..cells;
        match others.find(|at| is_unnamed(*at) && !row.cells[*at].is_blank()) {
            None => Ok(()),
            Some(at) if at < self.columns.len() => Err(format!(
                "cell {} has no column name: name the column on line {}, or remove it",
                at + 1,
                self.header.line
            )),
            Some(at) => Err(format!(
                "cell {} has no column name: name it, quote a cell that holds the delimiter, \
                 or give --delimiter",
                at + 1
            )),
        }
    }

    /// Judges the file as a whole, and returns what the operator should be told.
    pub(super) fn finish(self, delimiter: Delimiter) -> Result<Vec<String>> {
        let notes = [
            number::check_decimal_marks(
                &Vec::from_iter(self.columns.iter().map(|it| (&*it.name, &it.numbers))),
                delimiter,
            )?,
            self.row_number
                .map(|_| "The first column only numbers the rows, and is left out.".into()),
            self.totals_line.map(|line| {
                format!("Line {line} looks like a row of totals. It is read as a job.")
            }),
        ];
        Ok(notes.into_iter().flatten().collect())
    }
}

fn is_totals(row: &Row) -> bool {
    let first = row.text(0).trim_end_matches(':');
    ["total", "totals", "grand total", "sum"].iter().any(|word| word.eq_ignore_ascii_case(first))
}
