//! From a cell's text to JSON of the type that the schema asks for.

use serde_json::Value;

use super::{json::compact, schema::Field};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    Number,
    Text,
    /// An array or object, written as JSON in the cell.
    Nested,
}

impl Kind {
    /// The kinds that a schema names, by `type` or by listing values.
    pub(super) fn allowed_by(schema: &Value) -> Vec<Self> {
        let types =
            schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let named = types.iter().filter_map(|name| match name.as_str()? {
            "null" => Some(Self::Null),
            "boolean" => Some(Self::Boolean),
            "integer" => Some(Self::Integer),
            "number" => Some(Self::Number),
            "string" => Some(Self::Text),
            _ => Some(Self::Nested),
        });
        let values = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
        let listed = values.map(|value| match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_f64() => Self::Number,
            Value::Number(_) => Self::Integer,
            Value::String(_) => Self::Text,
            Value::Array(_) | Value::Object(_) => Self::Nested,
        });
        named.chain(listed).collect()
    }
}

/// What a comma in a number means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comma {
    /// The decimal mark. Points then group thousands.
    Decimal,
    /// Whichever it can only be.
    Unstated,
}

/// The cell as JSON, or `None` to leave the field out.
pub(super) fn convert(
    cell: &str,
    field: Option<&Field>,
    comma: Comma,
) -> Result<Option<String>, String> {
    let as_text = || Ok(Some(Value::from(cell).to_string()));
    let Some(field) = field else { return as_text() };
    let allows = |kind| field.kinds.contains(&kind);
    let text = cell.trim();
    let mut keywords = field.keywords.iter().filter(|keyword| keyword.eq_ignore_ascii_case(text));
    if let (Some(keyword), None) = (keywords.next(), keywords.next()) {
        return Ok(Some(Value::from(&**keyword).to_string()));
    } else if text.is_empty() && !field.is_required {
        return Ok(None);
    } else if text.is_empty() && allows(Kind::Null) {
        return Ok(Some("null".into()));
    } else if field.kinds.is_empty() || allows(Kind::Text) {
        return as_text();
    } else if text.is_empty() {
        return Err("it is required, and the cell is empty".into());
    }
    let converted = if allows(Kind::Nested) && text.starts_with(['[', '{']) {
        compact(text)
    } else if let Some(flag) = boolean(text).filter(|_| allows(Kind::Boolean))
        && !((allows(Kind::Number) || allows(Kind::Integer)) && number(text, comma).is_ok())
    {
        Ok(flag.to_string())
    } else if allows(Kind::Null) && text.eq_ignore_ascii_case("null") {
        Ok("null".into())
    } else if allows(Kind::Number) {
        number(text, comma)
    } else if allows(Kind::Integer) {
        number(text, comma)
            .and_then(|digits| whole(&digits).ok_or(format!("{text:?} is not a whole number")))
    } else if allows(Kind::Boolean) {
        Err(format!("{text:?} is not true or false"))
    } else {
        Err(format!("{text:?} is not a JSON array or object"))
    };
    converted.map(Some)
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "true" | "yes" | "1" | "1.0" => Some(true),
        "false" | "no" | "0" | "0.0" => Some(false),
        _ => None,
    }
}

/// Spreadsheets write the integer 1 as `1.0`, which a handler's `u64` would refuse.
fn whole(number: &str) -> Option<String> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    (fraction.bytes().all(|digit| digit == b'0') && !whole.contains(['e', 'E']))
        .then(|| whole.to_owned())
}

/// A JSON number with the same digits.
fn number(text: &str, comma: Comma) -> Result<String, String> {
    let (sign, rest) = match text.strip_prefix(['-', '−']) {
        Some(rest) => ("-", rest),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (mantissa, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    let read = |mark: char, group: char| {
        let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
        let groups: Vec<_> = whole.split([group, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
        let is_grouped = (1..=3).contains(&groups[0].len())
            && !whole.starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        let whole = groups.concat();
        let digits = whole.clone() + fraction;
        if (groups.len() > 1 && !is_grouped)
            || digits.is_empty()
            || !digits.bytes().all(|b| b.is_ascii_digit())
        {
            return None;
        }
        let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
        let point = if fraction.is_empty() { "" } else { "." };
        compact(&format!("{sign}{whole}{point}{fraction}{exponent}")).ok()
    };
    match (read('.', ','), read(',', '.'), comma) {
        (_, Some(number), Comma::Decimal) => Ok(number),
        (Some(point), Some(comma), _) if point != comma && mantissa.contains(',') => Err(format!(
            "{text:?} could be {point} or {comma}: give --decimal-comma, or save it without the separator"
        )),
        (Some(number), _, Comma::Unstated) | (None, Some(number), _) => Ok(number),
        _ => Err(format!("{text:?} is not a number")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn numbers_are_read_as_people_write_them() {
        for (text, json) in [
            ("+007", "7"),
            (".50", "0.50"),
            ("1,234.5", "1234.5"),
            ("1.234,5", "1234.5"),
            ("12,5", "12.5"),
            ("1.234", "1.234"),
            ("-1E+5", "-1E+5"),
        ] {
            assert_eq!(number(text, Comma::Unstated).as_deref(), Ok(json));
        }
        assert_eq!(number("1.234", Comma::Decimal).as_deref(), Ok("1234"));
        assert!(number("1,234", Comma::Unstated).unwrap_err().contains("--decimal-comma"));
        for text in ["", "-", "1.2.3", "1,2,3", "NaN", "1e", "$5", "1 2"] {
            assert!(number(text, Comma::Unstated).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_json_number_keeps_every_digit(text in "-?(0|[1-9][0-9]{0,40})(\\.[0-9]{1,40})?([eE][+-]?[0-9]{1,2})?") {
            prop_assert_eq!(number(&text, Comma::Unstated), Ok(text));
        }

        #[test]
        fn whatever_is_accepted_is_a_json_number(text in "[-+0-9.,eE '−\u{a0}]{0,10}") {
            if let Ok(json) = number(&text, Comma::Unstated) {
                prop_assert!(json.parse::<f64>().is_ok() && compact(&json).is_ok());
            }
        }
    }
}
