//! When a schedule fires: a cron expression, read in a time zone by the machine's zone files.

use chrono::{DateTime, FixedOffset, SubsecRound, TimeDelta, Utc};
use croner::{Cron, JobType};
use jiff::{
    Timestamp,
    tz::{Offset, TimeZone},
};

use super::expression;
use crate::error::Error;

const MAX_EXPRESSION_BYTES: usize = 1000;

/// A cron expression that fires at least once, and the zone whose clock it follows.
#[derive(Debug, Clone)]
pub struct Timetable {
    expression: String,
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    /// `expression` has five fields, or six with seconds first. `zone` is an IANA name.
    pub fn new(expression: &str, zone: &str) -> Result<Self, Error> {
        if expression.len() > MAX_EXPRESSION_BYTES {
            let text = format!("a cron expression has at most {MAX_EXPRESSION_BYTES} bytes");
            return Err(Error::invalid(text));
        }
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        let timetable = Self::stored(&expression, zone)?;
        expression::check_days(&expression).map_err(invalid(&expression)).map(|()| timetable)
    }

    /// For a schedule that was saved. It keeps its meaning, even if other crons have another.
    pub(super) fn stored(expression: &str, zone: &str) -> Result<Self, Error> {
        let cron = expression::parse(expression).map_err(invalid(expression))?;
        let zone = TimeZone::get(zone).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            Error::invalid(format!(
                "{zone:?} is not a known time zone: give an IANA name, such as Europe/Berlin or \
                 UTC, and see that this machine has the package tzdata"
            ))
        })?;
        Ok(Self { expression: expression.to_owned(), cron, zone })
    }

    /// The expression, with one space between its fields.
    pub fn expression(&self) -> &str {
        &self.expression
    }

    /// The zone's name, as IANA spells it.
    pub fn zone(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// The expression in plain English.
    pub fn describe(&self) -> String {
        self.cron.describe()
    }

    /// The ticks after `after`, in the zone's local time. They end with the year 4999.
    pub fn ticks_after(
        &self,
        after: DateTime<Utc>,
    ) -> impl Iterator<Item = DateTime<FixedOffset>> + '_ {
        std::iter::successors(self.next_after(after), |tick| self.next_after(*tick))
            .map(|tick| self.local(tick))
    }

    pub(super) fn local(&self, time: DateTime<Utc>) -> DateTime<FixedOffset> {
        let offset = FixedOffset::east_opt(self.zone.to_offset(timestamp(time)).seconds());
        offset.map_or(time.fixed_offset(), |offset| time.with_timezone(&offset))
    }

    /// The first tick after `after`, for a schedule that must have one.
    pub(super) fn required_after(&self, after: DateTime<Utc>) -> Result<DateTime<Utc>, Error> {
        let none = || Error::invalid(format!("{:?} never fires after {after}", self.expression));
        self.next_after(after).ok_or_else(none)
    }

    /// Searches the wall clock, from one change of the zone's offset to the next.
    fn next_after(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let first = after.trunc_subsecs(0) + TimeDelta::seconds(1);
        let is_fixed = matches!(self.cron.determine_job_type(), JobType::FixedTime);
        // A change in the last day may have skipped or repeated the times that come next.
        let mut start = first - TimeDelta::days(1);
        let mut offset = delta(self.zone.to_offset(timestamp(start)));
        let mut reached = start + offset;
        let mut changes = self.zone.following(timestamp(start));
        loop {
            // A fixed time fires when the clock first reaches or passes it.
            let from = match is_fixed {
                true if first <= start => reached,
                true => reached.max(first + offset),
                false => first.max(start) + offset,
            };
            let tick = (self.cron.find_next_occurrence(&from, true).ok()? - offset).max(start);
            let Some(change) = changes.next() else { return Some(tick) };
            start = DateTime::from_timestamp(change.timestamp().as_second(), 0)?;
            if tick < start {
                return Some(tick);
            }
            (reached, offset) = (start + offset, delta(change.offset()));
        }
    }
}

fn invalid(expression: &str) -> impl Fn(String) -> Error {
    move |why| Error::invalid(format!("{expression:?} is not a valid cron expression: {why}"))
}

fn timestamp(time: DateTime<Utc>) -> Timestamp {
    Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
}

fn delta(offset: Offset) -> TimeDelta {
    TimeDelta::seconds(offset.seconds().into())
}

#[cfg(test)]
mod tests;
