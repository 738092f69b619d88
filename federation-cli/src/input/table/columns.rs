//! Gives each column its name in the payload, and its field in the schema.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};

use super::{date::DateColumn, number::NumberColumn, rows::Row};
use crate::{
    input::{NOT_UTF8, schema::Field},
    output::tell,
    text::short,
};

/// How many renamed columns are listed to the operator.
const MAX_RENAMES_SHOWN: usize = 20;

/// The names that the schema and `--key` lead us to expect.
pub(super) struct KnownNames<'a> {
    fields: HashMap<&'a str, &'a Field>,
    key: Option<&'a str>,
    by_folded_name: HashMap<String, &'a str>,
}

impl<'a> KnownNames<'a> {
    pub(super) fn new(fields: &'a [Field], key: Option<&'a str>) -> Self {
        // Reversed, so that the first of two similar names is the one that stays in the map.
        let names = fields.iter().map(|field| &*field.name).chain(key).rev();
        Self {
            by_folded_name: names.map(|name| (folded(name), name)).collect(),
            fields: fields.iter().map(|field| (&*field.name, field)).collect(),
            key,
        }
    }

    pub(super) fn has_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    /// How many of the row's cells are known names.
    pub(super) fn count_in(&self, row: &Row) -> usize {
        row.texts().filter(|text| self.find(text).is_some()).count()
    }

    /// The known name that `written` is, or differs from only in case and punctuation.
    fn find<'b>(&'b self, written: &'b str) -> Option<&'b str> {
        if written.is_empty() || self.by_folded_name.is_empty() {
            None
        } else if self.fields.contains_key(written) || self.key == Some(written) {
            Some(written)
        } else {
            self.by_folded_name.get(&folded(written)).copied()
        }
    }
}

pub(super) struct Column<'a> {
    /// Empty if the header gives the column no name.
    pub name: String,
    pub field: Option<&'a Field>,
    pub dates: DateColumn,
    pub numbers: NumberColumn,
}

pub(super) fn from_header<'a>(
    header: &Row,
    known: &KnownNames<'a>,
    keeps_names: bool,
) -> Result<Vec<Column<'a>>> {
    let (mut columns, mut names, mut renames) = (Vec::new(), HashSet::new(), Vec::new());
    for cell in &header.cells {
        let Some(written) = cell.text().map(str::trim) else {
            bail!("line {}: {NOT_UTF8}", header.line)
        };
        let name = match known.find(written) {
            _ if keeps_names => written.to_owned(),
            Some(name) => name.to_owned(),
            // NumPy and others write the header as a comment.
            None if columns.is_empty() => snake_case(written.strip_prefix("# ").unwrap_or(written)),
            None => snake_case(written),
        };
        if !name.is_empty() && !names.insert(name.clone()) {
            bail!("line {}: two columns are named {}: rename one", header.line, short(&name, 80));
        } else if name != written && known.find(written).is_none() {
            renames.push(format!("{written:?} as {name}"));
        }
        let field = known.fields.get(&*name).copied();
        columns.push(Column { name, field, dates: <_>::default(), numbers: <_>::default() });
    }
    if renames.len() > MAX_RENAMES_SHOWN {
        let others = renames.drain(MAX_RENAMES_SHOWN..).count();
        renames.push(format!("and {others} more alike"));
    }
    if !renames.is_empty() {
        tell(format!("Reading {}; --keep-headers would keep the names.", renames.join(", ")));
    }
    Ok(columns)
}

/// The name in lower case, with only its letters and digits.
pub(super) fn folded(name: &str) -> String {
    name.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

/// `Scan Path` and `SCAN_PATH` become `scan_path`. A name in mixed case, such as
/// `nameOrig`, was written so on purpose and stays.
fn snake_case(name: &str) -> String {
    let is_plain =
        |word: &str| word == word.to_uppercase() || !word.chars().skip(1).any(char::is_uppercase);
    match name.split([' ', '_', '-']).all(is_plain) {
        true => name.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase(),
        false => name.to_owned(),
    }
}
