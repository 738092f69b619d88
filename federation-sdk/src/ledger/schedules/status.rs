//! Reads schedules and their records of ticks.

use chrono::{DateTime, FixedOffset, TimeDelta, Utc};
use federation_core::JobId;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{ScheduleName, Timetable};
use crate::{
    error::Error,
    postgres::{Statements, row},
};

/// Workers poll once a second, so a tick that has waited this long has no worker.
const OVERDUE_AFTER: TimeDelta = TimeDelta::seconds(10);

#[derive(Debug, Serialize)]
pub struct ScheduleStatus {
    pub name: String,
    pub queue: String,
    pub cron: String,
    pub tz: String,
    /// The expression in plain English, if this program can read it.
    pub description: Option<String>,
    pub payload: Box<RawValue>,
    pub overlap: bool,
    pub state: ScheduleState,
    /// In the schedule's local time. A paused schedule has none.
    pub next_at: Option<DateTime<FixedOffset>>,
    /// Why the next tick could not be fired.
    pub error: Option<String>,
    /// The latest first.
    pub ticks: Vec<Tick>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleState {
    Active,
    Paused,
    /// Its tick is due, and no worker has fired it.
    Overdue,
    /// A worker tried to fire its tick, and could not.
    Failing,
    /// Its last three ticks were skipped, because its last job has not ended.
    Skipping,
}

row! {
    #[derive(Debug, Serialize)]
    pub struct Tick {
        #[serde(skip)]
        name: String,
        /// A run that an operator asked for was never due.
        pub due_at: Option<DateTime<Utc>>,
        pub fired_at: DateTime<Utc>,
        pub skipped: bool,
        pub job: Option<JobId>,
        /// As in the view `job_status`, until the job is pruned.
        pub job_state: Option<String>,
    }
}

row! {
    struct ScheduleRow {
        name: String,
        queue: String,
        cron: String,
        zone: String,
        payload: Box<RawValue>,
        overlap: bool,
        paused: bool,
        next_at: DateTime<Utc>,
        error: Option<String>,
        now: DateTime<Utc>,
        is_skipping: bool,
    }
}

/// One schedule or all of them, each with its latest `ticks`.
pub(super) async fn read(
    database: &impl Statements,
    only: Option<&ScheduleName>,
    ticks: u16,
) -> Result<Vec<ScheduleStatus>, Error> {
    let rows = database.all(sql!("schedules/list").bind(only.map(ScheduleName::as_str))).await?;
    let mut schedules = rows.into_iter().map(status).collect::<Vec<_>>();
    let names: Vec<&str> = schedules.iter().map(|schedule| &*schedule.name).collect();
    let ticks: Vec<Tick> =
        database.all(sql!("schedules/ticks").bind(names).bind(i64::from(ticks))).await?;
    for tick in ticks {
        if let Some(schedule) = schedules.iter_mut().find(|schedule| schedule.name == tick.name) {
            schedule.ticks.push(tick);
        }
    }
    Ok(schedules)
}

fn status(row: ScheduleRow) -> ScheduleStatus {
    let ScheduleRow {
        name,
        queue,
        cron,
        zone: tz,
        payload,
        overlap,
        paused,
        next_at,
        error,
        now,
        is_skipping,
    } = row;
    let timetable = Timetable::stored(&cron, &tz).ok();
    let state = match (paused, &error) {
        (true, _) => ScheduleState::Paused,
        (false, Some(_)) => ScheduleState::Failing,
        (false, None) if now - next_at > OVERDUE_AFTER => ScheduleState::Overdue,
        (false, None) if is_skipping => ScheduleState::Skipping,
        (false, None) => ScheduleState::Active,
    };
    let local = timetable.as_ref().map_or(next_at.fixed_offset(), |it| it.local(next_at));
    ScheduleStatus {
        name,
        queue,
        cron,
        tz,
        description: timetable.as_ref().map(Timetable::describe),
        payload,
        overlap,
        state,
        next_at: (!paused).then_some(local),
        error,
        ticks: Vec::new(),
    }
}
