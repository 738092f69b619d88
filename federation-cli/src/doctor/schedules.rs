//! Schedules that do not fire.

use federation_sdk::internal::{ScheduleState, ScheduleStatus};

use super::{Check, Finding};

pub fn stalled_schedule(schedule: &ScheduleStatus) -> Option<Finding> {
    let ScheduleStatus { name, queue, state, error, .. } = schedule;
    let (fault, remedy) = match state {
        ScheduleState::Active | ScheduleState::Paused => return None,
        ScheduleState::Overdue => (
            "a schedule is overdue".to_owned(),
            format!("start a worker of {queue} that has the database, or `fedctl relay {queue}`"),
        ),
        ScheduleState::Skipping => (
            "a schedule keeps skipping its ticks, because its last job has not ended".to_owned(),
            "find that job with `fedctl schedule list NAME`, and mend or cancel it; or give the \
             schedule a longer interval, or --overlap"
                .to_owned(),
        ),
        ScheduleState::Failing => (
            format!("a schedule cannot fire: {}", error.as_deref().unwrap_or_default()),
            "mend the cause, or replace it with `fedctl schedule add`".to_owned(),
        ),
    };
    Some(Finding::new(Check::Schedule, name, fault, remedy))
}
