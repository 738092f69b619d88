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
        let (mut has_name, mut repeated) = (false, None);
        for (column, text) in row.texts().enumerate().filter(|(_, text)| !text.is_empty()) {
            let values = || {
                let texts = below.iter().map(|row| row.text(column));
                texts.filter(|text| !text.is_empty() && !is_missing_marker(text))
            };
            let (has_values, shape) = (values().next().is_some(), Shape::of(text));
            if shape.is_some() {
                // A date may name a column of numbers, as it does in a time series.
                let is_alike = |value| Shape::of(value) == shape && is_date(value) == is_date(text);
                if below.is_empty() || values().any(is_alike) {
                    return Self::Data(text);
                }
            } else if has_values && values().all(|value| Shape::of(value).is_some()) {
                has_name |= !is_missing_marker(text);
            } else if values().any(|value| differ_only_in_digits(text, value)) {
                repeated.get_or_insert(text);
            }
        }
        if has_name { Self::Names } else { repeated.map_or(Self::Unclear, Self::Data) }
    }
}

/// For a text that has a shape: whether it is digits with a dash or slash among them.
fn is_date(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.contains(['-', '/'])
        && Shape::of(text) == Some(Shape::Digits)
}

/// True of two equal words, and of two codes such as `INV-17` and `INV-204`.
fn differ_only_in_digits(one: &str, other: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let [rest, other_rest] = [one, other].map(|text| text.chars().filter(|c| !is_digit(*c)));
    one.contains(is_digit) == other.contains(is_digit) && rest.eq(other_rest)
}
