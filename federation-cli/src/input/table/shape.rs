//! Tells a row of column names from a row of data, by comparing it with the rows below.

use std::sync::LazyLock;

use regex::RegexSet;

use super::{cell::is_missing_marker, rows::Row};

/// What a cell's text looks like, if that is not a word or a phrase.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// A number, date, time or the like.
    Digits,
    Boolean,
    /// A file's path or name, or a URL.
    Location,
    Email,
    /// A UUID or a hash.
    Hexadecimal,
}

const PATTERNS: [(Shape, &str); 7] = [
    (Shape::Digits, r"^[-+(.$€£]?[0-9][-+0-9.,:/ TZEe%)]*$"),
    (Shape::Digits, r"^[0-9]{1,2}[- ][A-Za-z]{3,9}[- ][0-9]{2,4}$"),
    (Shape::Boolean, r"^(true|false|True|False|TRUE|FALSE)$"),
    (Shape::Location, r"^([.~]{0,2}/|[A-Za-z]:\\|\\\\|[a-z0-9]+://)"),
    (Shape::Location, r"\.(?i-u:pdf|png|jpe?g|tiff?|gif|txt|csv|docx?|xlsx?|zip|gz|mp[34]|wav)$"),
    (Shape::Email, r"^[^@ ]+@[^@ ]+\.[^@ ]+$"),
    (Shape::Hexadecimal, r"^[-0-9a-fA-F]{24,}$"),
];

impl Shape {
    fn of(text: &str) -> Option<Self> {
        static SET: LazyLock<RegexSet> = LazyLock::new(|| {
            RegexSet::new(PATTERNS.map(|(_, pattern)| pattern)).expect("the patterns are valid")
        });
        SET.is_match(text).then(|| SET.matches(text).iter().next().map(|at| PATTERNS[at].0))?
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Likeness<'a> {
    /// This cell is like those below it.
    Data(&'a str),
    /// A word stands above a column of numbers, dates, paths or the like.
    Names,
    Unclear,
}

impl<'a> Likeness<'a> {
    pub(super) fn of(row: &'a Row, below: &[Row]) -> Self {
        // Each cell may speak for a header or for data.
        let (mut names, mut like_values) = (0, Vec::new());
        let (mut repeated, mut missing) = (None, None);
        for (column, text) in row.texts().enumerate().filter(|(_, text)| !text.is_empty()) {
            let values = || {
                let texts = below.iter().map(|row| row.text(column));
                texts.filter(|text| !text.is_empty() && !is_missing_marker(text))
            };
            let (has_values, shape) = (values().next().is_some(), Shape::of(text));
            if [r"\N", "#N/A"].contains(&text) {
                return Self::Data(text);
            } else if ["NULL", "null", "NA", "N/A", "n/a", "NaN", "nan"].contains(&text) {
                // These may be names too, as in `region,NA,EU`.
                missing.get_or_insert(text);
            } else if let Some(shape) = shape {
                let is_alike =
                    |value| Shape::of(value) == Some(shape) && marks(value) == marks(text);
                if below.is_empty() || values().any(is_alike) {
                    if !matches!(shape, Shape::Digits | Shape::Boolean) {
                        return Self::Data(text);
                    }
                    like_values.push(text);
                }
            } else if has_values && values().all(|value| Shape::of(value).is_some()) {
                names += 1;
            } else {
                repeated =
                    repeated.or(values().any(|it| differ_only_in_digits(text, it)).then_some(text));
            }
        }
        match like_values.first().copied() {
            Some(text) if names <= like_values.len() => Self::Data(text),
            _ if names > 0 => Self::Names,
            _ => missing.or(repeated).map_or(Self::Unclear, Self::Data),
        }
    }
}

/// Whether a text that has a shape is a date or range, a time, and a percentage. Any of
/// these may name a column of plain numbers, as in a time series.
fn marks(text: &str) -> [bool; 3] {
    let has_digits = Shape::of(text) == Some(Shape::Digits);
    let is_date = text.starts_with(|c: char| c.is_ascii_digit()) && text.contains(['-', '/']);
    [is_date, !is_date && text.contains(':'), text.ends_with('%')].map(|has| has && has_digits)
}

/// Whether both are numbers, dates, paths or the like, or codes of one pattern.
pub(super) fn are_like_ids(one: &str, other: &str) -> bool {
    Shape::of(one).is_some_and(|shape| Shape::of(other) == Some(shape))
        || (one.contains(|c: char| c.is_ascii_digit()) && differ_only_in_digits(one, other))
}

/// True of two equal words, and of two codes such as `INV-17` and `INV-204`.
fn differ_only_in_digits(one: &str, other: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let [rest, other_rest] = [one, other].map(|text| text.chars().filter(|c| !is_digit(*c)));
    one.contains(is_digit) == other.contains(is_digit) && rest.eq(other_rest)
}
