//! Converts the dates of a table to the forms that JSON Schema asks for.

use std::{collections::HashMap, sync::LazyLock};

use chrono::{DateTime, FixedOffset, Month, NaiveDate, NaiveTime, SecondsFormat};
use regex::{Captures, Regex};

use crate::input::schema::DateFormat;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, clap::ValueEnum)]
pub(in crate::input) enum DateOrder {
    /// 01/02/2026 is in February
    DayFirst,
    /// 01/02/2026 is in January
    MonthFirst,
}

/// What the operator has said about the file's dates.
#[derive(Clone, Copy)]
pub(super) struct DateOptions {
    pub order: Option<DateOrder>,
    pub utc_offset: Option<FixedOffset>,
}

/// The orders of day and month that a column's dates prove.
#[derive(Default)]
pub(super) struct DateColumn {
    /// The first line that proves each order, for each separator. A spreadsheet rewrites
    /// only the dates that it understands, so `14.03.2026` says nothing of `3/4/2026`.
    proofs: HashMap<(char, DateOrder), u64>,
}

impl DateColumn {
    /// Must see all of the column's cells before the first is converted.
    pub(super) fn observe(&mut self, text: &str, line: u64) {
        if let Some((Date::Numeric { separator, day_first, month_first }, _)) = parse(text) {
            let order = match (day_first, month_first) {
                (Some(_), None) => DateOrder::DayFirst,
                (None, Some(_)) => DateOrder::MonthFirst,
                _ => return,
            };
            self.proofs.entry((separator, order)).or_insert(line);
        }
    }

    pub(super) fn convert(
        &self,
        text: &str,
        format: DateFormat,
        options: DateOptions,
    ) -> Result<String, String> {
        let is_rfc_3339 =
            text.get(10..11) != Some(" ") && DateTime::parse_from_rfc3339(text).is_ok();
        if format == DateFormat::DateTime && is_rfc_3339 {
            return Ok(text.to_owned());
        }
        let unreadable = || format!("{text:?} is not a {}: {}", format.name(), format.advice());
        let (date, time) = parse(text).ok_or_else(unreadable)?;
        let date = self.resolve(date, options.order).map_err(|why| format!("{text:?} {why}"))?;
        let date = date.ok_or_else(unreadable)?;
        match (format, time.offset.or(options.utc_offset)) {
            // Databases and data frames write a date with the time 00:00:00.
            (DateFormat::Date, _) if time.of_day == NaiveTime::MIN => Ok(date.to_string()),
            (DateFormat::Date, _) => {
                Err(format!("{text:?} has a time of day, which would be lost: {}", format.advice()))
            }
            (DateFormat::DateTime, Some(offset)) => {
                let moment = date.and_time(time.of_day).and_local_timezone(offset).single();
                Ok(moment.ok_or_else(unreadable)?.to_rfc3339_opts(SecondsFormat::AutoSi, true))
            }
            (DateFormat::DateTime, None) => Err(format!(
                "{text:?} has no time zone: give --utc-offset, such as +00:00, or {}",
                format.advice()
            )),
        }
    }

    /// The date in its standard form, if only the column's other dates show how to read it.
    pub(super) fn spell_out(
        &self,
        text: &str,
        format: DateFormat,
        options: DateOptions,
    ) -> Option<String> {
        let needs_proof = Self::default().convert(text, format, options).is_err();
        self.convert(text, format, options).ok().filter(|_| needs_proof)
    }

    /// `None` if the calendar has no such day.
    fn resolve(&self, date: Date, stated: Option<DateOrder>) -> Result<Option<NaiveDate>, String> {
        let (separator, day_first, month_first) = match date {
            Date::Unambiguous(date) => return Ok(Some(date)),
            Date::Numeric { day_first, month_first, .. } if day_first == month_first => {
                return Ok(day_first);
            }
            Date::Numeric { separator, day_first, month_first } => {
                (separator, day_first, month_first)
            }
        };
        let proof = |order| self.proofs.get(&(separator, order));
        match (stated, proof(DateOrder::DayFirst), proof(DateOrder::MonthFirst)) {
            (Some(DateOrder::DayFirst), ..) | (None, Some(_), None) => day_first
                .map(Some)
                .ok_or("is no date with the day first: check --date-order".into()),
            (Some(DateOrder::MonthFirst), ..) | (None, None, Some(_)) => month_first
                .map(Some)
                .ok_or("is no date with the month first: check --date-order".into()),
            (None, Some(day), Some(month)) => Err(format!(
                "is in a column that has the day first on line {day} and the month first on \
                 line {month}: write them all as YYYY-MM-DD"
            )),
            (None, None, None) => Err(format!(
                "could be {} or {}: give --date-order day-first or --date-order month-first",
                day_first.unwrap_or_default(),
                month_first.unwrap_or_default()
            )),
        }
    }
}

enum Date {
    /// The year comes first, or the month has a name.
    Unambiguous(NaiveDate),
    /// As in `01/02/2026`, with the reading in each order that gives a real day.
    Numeric { separator: char, day_first: Option<NaiveDate>, month_first: Option<NaiveDate> },
}

struct Time {
    /// Midnight if the text has only a date.
    of_day: NaiveTime,
    offset: Option<FixedOffset>,
}

/// A year has four digits, since two would leave the century and the order open.
const DATE_PATTERNS: [&str; 5] = [
    r"(?<year>\d{4})[-/.](?<month>\d\d?|[a-z]{3})[-/.](?<day>\d\d?)",
    r"(?<year>(19|20)\d\d)(?<month>\d\d)(?<day>\d\d)",
    r"(?<day>\d\d?)(?<separator>[-/.])(?<month>\d\d?)[-/.](?<year>\d{4})",
    r"(?<day>\d\d?)[-/. ]{0,2}(?<month>[a-z]{3,9})[-/., ]{0,2}(?<year>\d{4})",
    r"(?<month>[a-z]{3,9})[-. ]{1,2}(?<day>\d\d?)[-, ]{1,2}(?<year>\d{4})",
];
const TIME_PATTERN: &str = concat!(
    r"(T|,? +)(?<hour>\d\d?):(?<minute>\d\d)(:(?<second>\d\d)(\.(?<fraction>\d{1,9}))?)?",
    r" ?(?<half>[ap]m)? ?(?<zone>Z|UTC|GMT|[-+]\d\d(:?\d\d)?)?"
);

fn parse(text: &str) -> Option<(Date, Time)> {
    static PATTERNS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
        DATE_PATTERNS.map(|date| {
            Regex::new(&format!("(?i-u)^{date}({TIME_PATTERN})?$")).expect("the patterns are valid")
        })
    });
    let parts = PATTERNS.iter().find_map(|pattern| pattern.captures(text))?;
    let named_month = || Some(parts["month"].parse::<Month>().ok()?.number_from_month());
    let (year, day) = (parts["year"].parse().ok()?, parts["day"].parse().ok()?);
    let month = parts["month"].parse().ok().or_else(named_month)?;
    let as_written = NaiveDate::from_ymd_opt(year, month, day);
    let date = match parts.name("separator") {
        Some(separator) => Date::Numeric {
            separator: separator.as_str().parse().ok()?,
            day_first: as_written,
            month_first: NaiveDate::from_ymd_opt(year, day, month),
        },
        None => Date::Unambiguous(as_written?),
    };
    Some((date, parse_time(&parts)?))
}

fn parse_time(parts: &Captures<'_>) -> Option<Time> {
    let part = |name| parts.name(name).map(|part| part.as_str());
    let number = |name| part(name).unwrap_or("0").parse::<u32>().ok();
    let hour = match (number("hour")?, part("half")) {
        (hour, None) => hour,
        (hour @ 1..=12, Some(half)) => hour % 12 + 12 * u32::from(half.eq_ignore_ascii_case("pm")),
        _ => return None,
    };
    let nanoseconds = format!("{:0<9}", part("fraction").unwrap_or_default()).parse().ok()?;
    Some(Time {
        of_day: NaiveTime::from_hms_nano_opt(
            hour,
            number("minute")?,
            number("second")?,
            nanoseconds,
        )?,
        offset: part("zone").map(parse_offset).transpose().ok()?,
    })
}

/// Reads `Z`, `UTC`, `GMT`, `+01`, `+0100` or `+01:00`.
pub(in crate::input) fn parse_offset(text: &str) -> Result<FixedOffset, &'static str> {
    let full = match &*text.to_uppercase() {
        "Z" | "UTC" | "GMT" => "+00:00".to_owned(),
        hours if hours.len() == "+01".len() => format!("{hours}:00"),
        full => full.to_owned(),
    };
    let offset = full.parse().ok().filter(|_| full.len() <= "+01:00".len());
    offset.ok_or("write an offset from UTC, such as +01:00 or -05:00")
}
