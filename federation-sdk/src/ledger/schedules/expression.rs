//! Reads a cron expression, and refuses one that crons disagree on.

use chrono::NaiveDate;
use croner::{
    Cron, YEAR_UPPER_LIMIT,
    parser::{CronParser, FixedTimeRule},
};

/// Within a century, the dates fall on the same weekdays again after this many years.
const CALENDAR_CYCLE_YEARS: i32 = 28;

struct Field {
    name: &'static str,
    first: u32,
    last: u32,
    /// The names of its values, from the first.
    words: &'static str,
}

const WEEKDAY: Field =
    Field { name: "weekday", first: 0, last: 6, words: "SUN MON TUE WED THU FRI SAT" };
const DAY: Field = Field { name: "day", first: 1, last: 31, words: "" };
/// From the last field to the first, since the seconds may be missing.
const FIELDS: [Field; 6] = [
    WEEKDAY,
    Field {
        name: "month",
        first: 1,
        last: 12,
        words: "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC",
    },
    DAY,
    Field { name: "hour", first: 0, last: 23, words: "" },
    Field { name: "minute", first: 0, last: 59, words: "" },
    Field { name: "second", first: 0, last: 59, words: "" },
];

pub(super) fn parse(expression: &str) -> Result<Cron, String> {
    let fields = expression.split_whitespace().count();
    if !matches!(fields, 5 | 6) && !expression.starts_with('@') {
        return Err(format!(
            "it needs five fields (minute, hour, day, month, weekday), or six with seconds \
             first, and has {fields}"
        ));
    }
    for (text, field) in expression.rsplit(' ').zip(&FIELDS) {
        text.split(',').try_for_each(|part| field.check(part))?;
    }
    // By croner's default rule, `30 2,14 * * *` would lose its run in a skipped hour.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let cron = parser.parse(expression).map_err(|error| error.to_string())?;
    // The search gives up only at croner's last year, so start one cycle before it.
    let start = NaiveDate::from_yo_opt(YEAR_UPPER_LIMIT - CALENDAR_CYCLE_YEARS - 1, 1);
    let start = start.unwrap_or_default().and_time(<_>::default()).and_utc();
    match cron.find_next_occurrence(&start, true) {
        Ok(_) => Ok(cron),
        Err(_) => Err("no date matches it, so it would never fire".into()),
    }
}

impl Field {
    fn value(&self, text: &str) -> Option<u32> {
        let named = self
            .words
            .split(' ')
            .position(|word| !text.is_empty() && word.eq_ignore_ascii_case(text));
        named.map(|at| self.first + at as u32).or(text.parse().ok())
    }

    fn check(&self, part: &str) -> Result<(), String> {
        let Self { name, first, last, .. } = self;
        let (range, step) = part.split_once('/').unwrap_or((part, "1"));
        let size = last - first + 1;
        // A step starts again in each larger unit, so `*/90` minutes would fire every hour.
        if step.parse().is_ok_and(|step: u32| step > size) {
            return Err(format!(
                "a step of {step} does not fit in the {name} field, which has {size} values"
            ));
        }
        let Some((start, end)) = range.split_once('-') else { return Ok(()) };
        let ends_on_sunday = *name == WEEKDAY.name && self.value(end) == Some(0);
        match self.value(start).zip(self.value(end)) {
            Some((from, to)) if from > to && from <= *last && !ends_on_sunday => Err(format!(
                "crons disagree on the backward range {range}: write {from}-{last},{first}-{to} \
                 to go past the end of the {name} field, or {to}-{from} for the values between"
            )),
            _ => Ok(()),
        }
    }

    fn has_every_value(&self, text: &str) -> bool {
        let range = text.strip_suffix("/1").unwrap_or(text);
        let ends =
            range.split_once('-').and_then(|(from, to)| self.value(from).zip(self.value(to)));
        range == "*"
            || ends.is_some_and(|(from, to)| to.saturating_sub(from) >= self.last - self.first)
    }
}

/// Refuses a valid expression whose days mean one thing here and another in other crons.
pub(super) fn check_days(expression: &str) -> Result<(), String> {
    let [time @ .., day, month, weekday] = &expression.split(' ').collect::<Vec<_>>()[..] else {
        return Ok(());
    };
    let with = |day: &str, weekday: &str| format!("\"{} {day} {month} {weekday}\"", time.join(" "));
    let has_number = |part: &str| part.starts_with(|c: char| c.is_ascii_digit());
    if *day == "?" && weekday.split([',', '-']).any(has_number) {
        return Err("crons that write `?` count Sunday as 1, and others count Monday as 1: \
                    name the weekdays, such as MON-FRI"
            .into());
    } else if [day, weekday].iter().any(|it| ["*", "?"].contains(it)) || weekday.starts_with('+') {
        return Ok(());
    }
    let (both, either) = match (DAY.has_every_value(day), WEEKDAY.has_every_value(weekday)) {
        (true, _) => (with("*", weekday), with("*", "*")),
        (_, true) => (with(day, "*"), with("*", "*")),
        // Vixie cron needs both fields to match if either starts with a star.
        _ if day.starts_with('*') || weekday.starts_with('*') => (
            with(day, &format!("+{weekday}")),
            with(&day.replacen('*', "1-31", 1), &weekday.replacen('*', "0-6", 1)),
        ),
        _ => return Ok(()),
    };
    Err(format!(
        "crons disagree on whether the day and the weekday must both match: write {both} if \
         they must, or {either} if one is enough"
    ))
}
