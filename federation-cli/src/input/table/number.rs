//! Converts the numbers of a table to JSON numbers with the same digits.

use anyhow::{Result, bail};

use super::dialect::Delimiter;
use crate::input::json::compact;

/// An integer with an exponent and more digits than this is likely a rounded id.
const MAX_DIGITS_WITH_EXPONENT: usize = 11;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

/// What a column's numbers have shown of its decimal mark.
#[derive(Default)]
pub(super) struct NumberColumn {
    /// Whether a number such as `12.5` proves that the point is the decimal mark.
    has_decimal_point: bool,
    /// The first line with a number such as `12,5`.
    decimal_comma: Option<u64>,
    /// The first number such as `1.234`, whose point could group thousands, and its line.
    unclear_point: Option<(u64, String)>,
    /// Whether such a number ends in 0, as `1.250` does.
    has_trailing_zero: bool,
    /// Whether the column has a number with no point or comma.
    has_plain_integer: bool,
    /// Whether the column's field takes only integers.
    is_integer: bool,
}

impl NumberColumn {
    pub(super) fn convert(
        &mut self,
        text: &str,
        line: u64,
        stated: Option<DecimalMark>,
    ) -> Result<String, String> {
        let number = match (stated, read(text, DecimalMark::Point), read(text, DecimalMark::Comma))
        {
            (Some(DecimalMark::Point), number, _) | (Some(DecimalMark::Comma), _, number) => number,
            (None, Some(point), Some(comma)) if point == comma => {
                self.has_plain_integer = true;
                Some(point)
            }
            (None, Some(point), Some(comma)) if text.contains(',') => {
                return Err(format!("{text:?} could be {point} or {comma}: {OPTIONS}"));
            }
            (None, Some(point), Some(_)) => {
                self.unclear_point.get_or_insert_with(|| (line, text.to_owned()));
                self.has_trailing_zero |= text.ends_with('0');
                Some(point)
            }
            (None, point @ Some(_), None) => {
                self.has_decimal_point = true;
                point
            }
            (None, None, comma) => comma.inspect(|_| _ = self.decimal_comma.get_or_insert(line)),
        };
        number.ok_or_else(|| format!("{text:?} is not a number"))
    }

    /// Data frames write the integer 1 as `1.0`, and R writes 100000 as `1e+05`. A
    /// handler's `u64` would refuse both.
    pub(super) fn convert_integer(
        &mut self,
        text: &str,
        line: u64,
        stated: Option<DecimalMark>,
    ) -> Result<String, String> {
        self.is_integer = true;
        let number = self.convert(text, line, stated)?;
        let not_whole = || match read(text, DecimalMark::Comma) {
            Some(other) if stated.is_none() && other != number => {
                format!("{text:?} is not a whole number: give --decimal-comma if it means {other}")
            }
            _ => format!("{text:?} is not a whole number"),
        };
        let Some((mantissa, _)) = number.split_once(['e', 'E']) else {
            let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
            let is_whole = fraction.bytes().all(|digit| digit == b'0');
            return is_whole.then(|| whole.to_owned()).ok_or_else(not_whole);
        };
        // Printing a float gives back its digits exactly if they are this few.
        let plain = number.parse::<f64>().map_err(|_| not_whole())?.to_string();
        let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
        let has_underflowed =
            plain.ends_with('0') && digits(&plain) == 1 && mantissa.parse() != Ok(0.0);
        // Spreadsheets round an id to `1.23457E+10` or `1E+10`. R's `1e+05` is exact.
        let significant = |text: &str| digits(text.trim_start_matches(['-', '0', '.']));
        let is_exact = significant(mantissa) >= significant(&plain)
            || (digits(mantissa) == 1 && number.contains('e'));
        if plain.contains(['.', 'i']) || has_underflowed {
            Err(not_whole())
        } else if !is_exact || digits(&plain).max(digits(mantissa)) > MAX_DIGITS_WITH_EXPONENT {
            Err(format!(
                "{text:?} may have lost digits: export it again from its source, \
                with the column formatted as text or as a number with no decimals"
            ))
        } else {
            Ok(plain)
        }
    }
}

const OPTIONS: &str = "give --decimal-point or --decimal-comma";

/// The text as a JSON number, if it is a number with this decimal mark.
fn read(text: &str, mark: DecimalMark) -> Option<String> {
    let (mark, separator) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let (sign, rest) = match text.strip_prefix(['-', '−']) {
        Some(rest) => ("-", rest),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (mantissa, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let groups: Vec<_> = whole.split([separator, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    // A number with an exponent has no groups of thousands.
    let is_grouped = (1..=3).contains(&groups[0].len())
        && exponent.is_empty()
        && !whole.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let whole = groups.concat();
    let digits = whole.clone() + fraction;
    if (groups.len() > 1 && !is_grouped)
        || digits.is_empty()
        || !digits.bytes().all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
    let point = if fraction.is_empty() { "" } else { "." };
    compact(&format!("{sign}{whole}{point}{fraction}{exponent}")).ok()
}

/// `1.234` was read with a decimal point. This refuses the file if it suggests that the
/// point groups thousands, and returns a note if it only leaves that open.
pub(super) fn check_decimal_marks(
    columns: &[(&str, &NumberColumn)],
    delimiter: Delimiter,
) -> Result<Option<String>> {
    let comma_in_file = columns.iter().find_map(|(_, numbers)| numbers.decimal_comma);
    let point_in_file = columns.iter().any(|(_, numbers)| numbers.has_decimal_point);
    // Where the comma is the decimal mark, programs separate cells with something else.
    let has_commas = delimiter == Delimiter::Comma && columns.len() > 1;
    let mut note = None;
    for (name, numbers) in columns {
        let Some((line, text)) = &numbers.unclear_point else { continue };
        let comma = numbers.decimal_comma.or(comma_in_file.filter(|_| !numbers.has_decimal_point));
        // A program that wrote 1.25 as 1.250 would have written 500 as 500.000.
        let is_uneven = numbers.has_trailing_zero && numbers.has_plain_integer;
        let uneven = "other numbers in the column have no decimals";
        let reason = match comma {
            Some(line) => &format!("line {line} has a decimal comma"),
            None if numbers.is_integer && is_uneven => uneven,
            None if point_in_file => continue,
            None if delimiter == Delimiter::Semicolon => "semicolons separate the cells",
            None if !has_commas && numbers.is_integer => "the field is an integer",
            None if !has_commas && is_uneven => uneven,
            None => {
                if !has_commas || numbers.is_integer || is_uneven {
                    note.get_or_insert(format!(
                        "{text:?} on line {line} is read with a decimal point; \
                         --decimal-comma would read it as thousands."
                    ));
                }
                continue;
            }
        };
        bail!(
            "line {line}: field {name}: the point in {text:?} may group thousands, \
             since {reason}: give --decimal-comma if it does, or --decimal-point if not"
        );
    }
    Ok(note)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn number(text: &str, mark: Option<DecimalMark>) -> Result<String, String> {
        NumberColumn::default().convert(text, 1, mark)
    }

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
            assert_eq!(number(text, None).as_deref(), Ok(json));
        }
        assert_eq!(number("1.234", Some(DecimalMark::Comma)).as_deref(), Ok("1234"));
        assert!(number("1,234", None).unwrap_err().contains("--decimal-comma"));
        for text in ["", "-", "1.2.3", "1,2,3", "NaN", "1e", "$5", "1 2"] {
            assert!(number(text, None).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_json_number_keeps_every_digit(text in "-?(0|[1-9][0-9]{0,40})(\\.[0-9]{1,40})?([eE][+-]?[0-9]{1,2})?") {
            prop_assert_eq!(number(&text, None), Ok(text));
        }

        #[test]
        fn whatever_is_accepted_is_a_json_number(text in "[-+0-9.,eE '−\u{a0}]{0,10}") {
            if let Ok(json) = number(&text, None) {
                prop_assert!(json.parse::<f64>().is_ok() && compact(&json).is_ok());
            }
        }
    }
}
