//! When a schedule fires: a cron expression, read in a time zone.

use chrono::{DateTime, FixedOffset, NaiveDate, SubsecRound, TimeZone, Utc};
use chrono_tz::{GapInfo, TZ_VARIANTS, Tz};
use croner::{
    Cron, JobType, YEAR_UPPER_LIMIT,
    parser::{CronParser, FixedTimeRule},
};

use crate::error::Error;

const MAX_EXPRESSION_BYTES: usize = 1000;
/// Within a century, the dates fall on the same weekdays again after this many years.
const CALENDAR_CYCLE_YEARS: i32 = 28;

/// A cron expression that fires at least once, and the zone whose clock it follows.
#[derive(Debug, Clone)]
pub struct Timetable {
    expression: String,
    cron: Cron,
    zone: Tz,
}

impl Timetable {
    /// `expression` has five fields, or six with seconds first. `zone` is an IANA name.
    pub fn new(expression: &str, zone: &str) -> Result<Self, Error> {
        if expression.len() > MAX_EXPRESSION_BYTES {
            let text = format!("a cron expression has at most {MAX_EXPRESSION_BYTES} bytes");
            return Err(Error::config(text));
        }
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        let cron = parse(&expression).map_err(|why| {
            Error::config(format!("{expression:?} is not a valid cron expression: {why}"))
        })?;
        Ok(Self { expression, cron, zone: find_zone(zone)? })
    }

    /// The expression, with one space between its fields.
    pub fn expression(&self) -> &str {
        &self.expression
    }

    /// The zone's name, as IANA spells it.
    pub fn zone(&self) -> &'static str {
        self.zone.name()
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
        time.with_timezone(&self.zone).fixed_offset()
    }

    /// The first tick after `after`, for a schedule that must have one.
    pub(super) fn required_after(&self, after: DateTime<Utc>) -> Result<DateTime<Utc>, Error> {
        let none = || Error::config(format!("{:?} never fires after {after}", self.expression));
        self.next_after(after).ok_or_else(none)
    }

    fn next_after(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let after = after.trunc_subsecs(0).with_timezone(&self.zone);
        let next = match self.cron.determine_job_type() {
            JobType::FixedTime => self.next_fixed_time(after)?,
            JobType::IntervalWildcard => self.cron.find_next_occurrence(&after, false).ok()?,
        };
        Some(next.to_utc())
    }

    /// Searches the wall clock, and then places the result in the zone. Left to itself,
    /// croner drops a skipped time whose gap ends on the next day, as Greenland's does.
    fn next_fixed_time(&self, after: DateTime<Tz>) -> Option<DateTime<Tz>> {
        let wall_times = self.cron.iter_after(after.naive_local().and_utc());
        wall_times
            .map(|wall| wall.naive_utc())
            .filter_map(|wall| {
                let first = self.zone.from_local_datetime(&wall).earliest();
                first.or_else(|| GapInfo::new(&wall, &self.zone)?.end)
            })
            .find(|tick| *tick > after)
    }
}

fn parse(expression: &str) -> Result<Cron, String> {
    let fields = expression.split_whitespace().count();
    if !matches!(fields, 5 | 6) && !expression.starts_with('@') {
        return Err(format!(
            "it needs five fields (minute, hour, day, month, weekday), or six with seconds \
             first, and has {fields}"
        ));
    }
    // By croner's default rule, `30 2,14 * * *` would lose its run in a skipped hour.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let cron = parser.parse(expression).map_err(|error| error.to_string())?;
    check_steps(expression)?;
    // The search gives up only at croner's last year, so start one cycle before it.
    let start = NaiveDate::from_yo_opt(YEAR_UPPER_LIMIT - CALENDAR_CYCLE_YEARS - 1, 1);
    let start = start.unwrap_or_default().and_time(<_>::default()).and_utc();
    match cron.find_next_occurrence(&start, true) {
        Ok(_) => Ok(cron),
        Err(_) => Err("no date matches it, so it would never fire".into()),
    }
}

/// A step starts again in each larger unit, so `*/90` minutes would fire every hour.
fn check_steps(expression: &str) -> Result<(), String> {
    let sizes =
        [(7, "weekday"), (12, "month"), (31, "day"), (24, "hour"), (60, "minute"), (60, "second")];
    for (field, (size, name)) in expression.rsplit(' ').zip(sizes) {
        let mut steps = field.split(',').filter_map(|part| part.split_once('/')?.1.parse().ok());
        if let Some(step) = steps.find(|step: &u32| *step > size) {
            return Err(format!(
                "a step of {step} does not fit in the {name} field, which has {size} values"
            ));
        }
    }
    Ok(())
}

fn find_zone(name: &str) -> Result<Tz, Error> {
    TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
        Error::config(format!(
            "{name:?} is not a known time zone: give an IANA name, such as Europe/Berlin or UTC"
        ))
    })
}

#[cfg(test)]
mod tests;
