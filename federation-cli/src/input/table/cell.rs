//! Converts a cell's text to JSON of the type that the schema asks for.

use serde_json::Value;

use super::{columns::Column, date::DateOptions, number::DecimalMark};
use crate::input::{json::compact, schema::Kind};

/// What the operator has said about how the file writes its values.
#[derive(Clone, Copy)]
pub(super) struct Notation {
    pub decimal_mark: Option<DecimalMark>,
    pub dates: DateOptions,
}

/// The cell as JSON, or `None` to leave the field out.
pub(super) fn convert(
    cell: &str,
    line: u64,
    column: &mut Column<'_>,
    notation: Notation,
) -> Result<Option<String>, String> {
    let string = |text: &str| Ok(Some(Value::from(text).to_string()));
    let Some(field) = column.field else { return string(cell) };
    let allows = |kind| field.kinds.contains(&kind);
    let is_free_text =
        field.kinds.is_empty() || (allows(Kind::Text) && field.date_format.is_none());
    let text = cell.trim();
    let mut enum_values = field.enum_values.iter().filter(|value| value.eq_ignore_ascii_case(text));
    if let (Some(value), None) = (enum_values.next(), enum_values.next()) {
        return string(value);
    }
    let is_missing = text.is_empty() || (!is_free_text && is_missing_marker(text));
    let is_explicit_null = allows(Kind::Null) && text.eq_ignore_ascii_case("null");
    let mark = notation.decimal_mark;
    let json = if is_missing && !field.is_required && !is_explicit_null {
        return Ok(None);
    } else if is_missing && allows(Kind::Null) {
        "null".to_owned()
    } else if is_free_text {
        return string(cell);
    } else if text.is_empty() {
        return Err("it is required, and the cell is empty".into());
    } else if let Some(format) = field.date_format {
        return string(&column.dates.convert(text, format, notation.dates)?);
    } else if allows(Kind::Nested) && text.starts_with(['[', '{']) {
        compact(text)?
    } else if let Some(flag) = boolean(text).filter(|_| allows(Kind::Boolean))
        && !((allows(Kind::Number) || allows(Kind::Integer)) && text.starts_with(['0', '1']))
    {
        flag.to_string()
    } else if allows(Kind::Number) {
        column.numbers.convert(text, line, mark)?
    } else if allows(Kind::Integer) {
        column.numbers.convert_integer(text, line, mark)?
    } else if allows(Kind::Boolean) {
        return Err(format!("{text:?} is not true or false"));
    } else {
        return Err(format!("{text:?} is not a JSON array or object"));
    };
    Ok(Some(json))
}

/// Whether this is how a database, R or a spreadsheet writes that there is no value.
pub(super) fn is_missing_marker(text: &str) -> bool {
    ["null", r"\N", "NA", "N/A", "#N/A"].iter().any(|marker| marker.eq_ignore_ascii_case(text))
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "true" | "t" | "yes" | "y" | "1" | "1.0" => Some(true),
        "false" | "f" | "no" | "n" | "0" | "0.0" => Some(false),
        _ => None,
    }
}
