use chrono::{Datelike, NaiveDateTime, TimeZone as _, Timelike};
use proptest::{collection::btree_set, prelude::*, sample::select};

use super::*;

#[track_caller]
fn assert_ticks(expression: &str, zone: &str, from: &str, expected: &[&str]) {
    let timetable = Timetable::new(expression, zone).unwrap();
    let ticks = timetable.ticks_after(from.parse().unwrap()).take(expected.len());
    let ticks: Vec<_> = ticks.map(|tick| tick.format("%m-%d %T%:z").to_string()).collect();
    assert_eq!(ticks, expected, "{expression}");
}

#[test]
fn a_skipped_fixed_time_runs_once_at_the_end_of_the_gap() {
    let (zone, from) = ("America/New_York", "2026-03-08T00:00:00Z");
    assert_ticks("30 2 * * *", zone, from, &["03-08 03:00:00-04:00", "03-09 02:30:00-04:00"]);
    assert_ticks("30 2,14 * * *", zone, from, &["03-08 03:00:00-04:00", "03-08 14:30:00-04:00"]);
    assert_ticks("0,30 2-3 * * *", zone, from, &["03-08 03:00:00-04:00", "03-08 03:30:00-04:00"]);
}

#[test]
fn a_skipped_fixed_time_runs_even_if_its_gap_ends_on_the_next_day() {
    let expected = ["03-29 00:00:00-01:00", "04-04 23:30:00-01:00"];
    assert_ticks("30 23 * * SAT", "America/Nuuk", "2026-03-27T00:00:00Z", &expected);
}

#[test]
fn a_repeated_fixed_time_runs_only_the_first_time() {
    let (zone, next_day) = ("America/New_York", "11-02 01:30:00-05:00");
    assert_ticks("30 1 * * *", zone, "2026-11-01T00:00:00Z", &["11-01 01:30:00-04:00", next_day]);
    assert_ticks("30 1 * * *", zone, "2026-11-01T01:10:00-05:00", &[next_day]);
}

#[test]
fn an_interval_keeps_its_pace_through_both_changes() {
    let autumn = ["10-25 02:00:00+02:00", "10-25 02:00:00+01:00", "10-25 03:00:00+01:00"];
    assert_ticks("0 * * * *", "Europe/Berlin", "2026-10-25T01:30:00+02:00", &autumn);
    let spring = ["03-29 01:30:00+01:00", "03-29 03:30:00+02:00"];
    assert_ticks("30 * * * *", "Europe/Berlin", "2026-03-29T01:00:00+01:00", &spring);
}

#[test]
fn days_are_read_as_cron_reads_them() {
    let from = "2026-06-01T12:00:00Z";
    for sunday in ["0 0 * * 0", "0 0 * * 7", "0 0 * * sun", "@weekly"] {
        assert_ticks(sunday, "UTC", from, &["06-07 00:00:00+00:00"]);
    }
    assert_ticks("0 0 * * 1", "utc", from, &["06-08 00:00:00+00:00"]);
    let either = ["06-03 00:00:00+00:00", "06-05 00:00:00+00:00"];
    assert_ticks("0 0 3 * FRI", "UTC", from, &either);
    assert_ticks("0 0 L * *", "UTC", from, &["06-30 00:00:00+00:00"]);
    assert_ticks("0 0 * * MON#2", "UTC", from, &["06-08 00:00:00+00:00"]);
    assert_ticks("0 0 29 2 +MON", "UTC", from, &["02-29 00:00:00+00:00"]);
}

#[test]
fn each_meaning_of_a_refused_expression_can_be_written_and_a_stored_one_keeps_its_own() {
    let from = "2026-06-01T12:00:00Z";
    assert_ticks("0 0 */2 * +MON", "UTC", from, &["06-15 00:00:00+00:00"]);
    assert_ticks("0 0 1-31/2 * MON", "UTC", from, &["06-03 00:00:00+00:00"]);
    assert_ticks("0 0 * * SAT-SUN", "UTC", from, &["06-06 00:00:00+00:00", "06-07 00:00:00+00:00"]);
    let next =
        Timetable::stored("0 0 1 * */1", "UTC").unwrap().required_after(from.parse().unwrap());
    assert_eq!(next.unwrap().day(), 2);
}

#[test]
fn six_fields_start_with_seconds_and_a_tick_is_a_whole_second_after_the_start() {
    let expected = ["06-01 12:00:20+00:00", "06-01 12:00:40+00:00"];
    assert_ticks("*/20 * * * * *", "UTC", "2026-06-01T12:00:00.5Z", &expected);
    assert_ticks(" */20  *\t* * * * ", "UTC", "2026-06-01T12:00:19.999Z", &expected);
}

#[test]
fn a_bad_expression_or_zone_is_refused_with_the_reason() {
    for (expression, zone, reason) in [
        ("", "UTC", "and has 0"),
        ("0 3 * *", "UTC", "and has 4"),
        ("0 0 3 * * * 2030", "UTC", "and has 7"),
        ("61 * * * *", "UTC", "not a valid cron expression"),
        ("*/0 * * * *", "UTC", "not a valid cron expression"),
        ("*/90 * * * *", "UTC", "a step of 90 does not fit in the minute field"),
        ("0 0 1,*/36 * * *", "UTC", "a step of 36 does not fit in the hour field"),
        ("0 22-2 * * *", "UTC", "write 22-23,0-2 to go past the end of the hour field, or 2-22"),
        ("0 9 * * FRI-MON", "UTC", "write 5-6,0-1"),
        ("0 0 1 * */1", "UTC", r#"write "0 0 1 * *" if they must, or "0 0 * * *" if"#),
        ("0 0 1-31 * MON", "UTC", r#"write "0 0 * * MON" if they must"#),
        ("0 0 */2 * MON", "UTC", r#""0 0 */2 * +MON" if they must, or "0 0 1-31/2 * MON" if"#),
        ("0 0 9 ? * 2-6", "UTC", "name the weekdays"),
        ("@reboot", "UTC", "not a time"),
        ("0 0 30 2 *", "UTC", "would never fire"),
        ("* * * 31 4,6 *", "UTC", "would never fire"),
        ("0 0 1 * +MON#2", "UTC", "would never fire"),
        (&"1,".repeat(600), "UTC", "at most 1000 bytes"),
        ("0 3 * * *", "Berlin", "IANA name"),
        ("0 3 * * *", "+01:00", "IANA name"),
    ] {
        let error = Timetable::new(expression, zone).unwrap_err().to_string();
        assert!(error.contains(reason), "{expression}: {error}");
    }
}

/// Zones whose clocks change by an hour or half of one, at night or at midnight.
const ZONES: [&str; 6] = [
    "America/New_York",
    "Europe/Berlin",
    "Australia/Lord_Howe",
    "America/Nuuk",
    "America/Santiago",
    "America/Havana",
];
const STEP: TimeDelta = TimeDelta::minutes(15);

fn wall_clock(zone: &str, time: DateTime<Utc>) -> NaiveDateTime {
    (time + delta(TimeZone::get(zone).unwrap().to_offset(timestamp(time)))).naive_utc()
}

/// A time less than a day before a change of the zone's clock.
fn before_a_change(zone: &str, month: u32) -> DateTime<Utc> {
    let offset = |time: DateTime<Utc>| wall_clock(zone, time) - time.naive_utc();
    let (start, day) = (Utc.with_ymd_and_hms(2026, month, 1, 0, 0, 0).unwrap(), TimeDelta::days(1));
    (0..366).map(|days| start + day * days).find(|at| offset(*at) != offset(*at + day)).unwrap()
}

fn list(values: &std::collections::BTreeSet<u32>) -> String {
    values.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// The model watches a wall clock. A fixed time fires when the clock first reaches or
    /// passes it, and an interval whenever the clock shows it.
    #[test]
    fn ticks_around_a_clock_change_are_those_of_a_watched_clock(
        zone in select(&ZONES[..]),
        month in 1u32..=12,
        minutes in btree_set(select(&[0u32, 15, 30, 45][..]), 1..3),
        hours in proptest::option::weighted(0.8, btree_set(select(&[23u32, 0, 1, 2, 3][..]), 1..4)),
        weekdays in btree_set(select(&[5u32, 6, 0, 1][..]), 1..4),
        asked_at in 0i32..150,
    ) {
        let hour_field = hours.as_ref().map_or("*".into(), list);
        let expression = format!("{} {hour_field} * * {}", list(&minutes), list(&weekdays));
        let matches = |wall: NaiveDateTime| {
            minutes.contains(&wall.minute())
                && hours.as_ref().is_none_or(|hours| hours.contains(&wall.hour()))
                && weekdays.contains(&wall.weekday().num_days_from_sunday())
        };
        let start = before_a_change(zone, month) - TimeDelta::hours(6);
        let (from, end) = (start + STEP * asked_at, start + STEP * 200);
        let (mut expected, mut reached) = (Vec::new(), wall_clock(zone, start));
        for now in (1..=200).map(|steps| start + STEP * steps) {
            let (wall, mut has_passed) = (wall_clock(zone, now), false);
            while reached < wall {
                reached += STEP;
                has_passed |= matches(reached);
            }
            if now > from && if hours.is_some() { has_passed } else { matches(wall) } {
                expected.push(now);
            }
        }
        let timetable = Timetable::new(&expression, zone).unwrap();
        let ticks = timetable.ticks_after(from).map(|tick| tick.to_utc());
        prop_assert_eq!(ticks.take_while(|tick| *tick <= end).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn any_text_is_refused_or_fires_later(
        fields in proptest::collection::vec(
            prop_oneof![6 => "\\*|[1-7]", 2 => "[0-9*L]{1,2}[-,/#W][0-9L]{0,6}", 1 => "\\PC{1,3}"],
            5..=6,
        ),
    ) {
        if let Ok(timetable) = Timetable::new(&fields.join(" "), "Europe/Berlin") {
            let from = before_a_change("Europe/Berlin", 1);
            prop_assert!(timetable.required_after(from).unwrap() > from);
            prop_assert!(!timetable.describe().is_empty());
        }
    }
}
