//! Shows and steers schedules. Each change goes on the record of activity.

use anyhow::Result;
pub use federation_sdk::internal::{
    SavedSchedule, Schedule, ScheduleChange, ScheduleName, ScheduleState, ScheduleStatus, Tick,
    Timetable,
};
use federation_sdk::{Config, JobId, internal::Schedules};

use super::activity::{self, Actor, NewActivity};

/// Every schedule by name, each with its last tick.
pub async fn list(config: &Config) -> Result<Vec<ScheduleStatus>> {
    Ok(Schedules::new(config)?.list().await?)
}

/// One schedule, with all of its ticks that are on record.
pub async fn get(config: &Config, name: &ScheduleName) -> Result<ScheduleStatus> {
    Ok(Schedules::new(config)?.get(name).await?)
}

pub async fn add(config: &Config, actor: &Actor, schedule: &Schedule) -> Result<SavedSchedule> {
    let saved = Schedules::new(config)?.save(schedule).await?;
    if saved.change != ScheduleChange::Unchanged {
        let ScheduleStatus { queue, cron, tz, .. } = &saved.status;
        let detail = format!("{queue} at {cron} in {tz}");
        record(config, actor, "schedule add", &schedule.name, Some(&detail)).await?;
    }
    Ok(saved)
}

pub async fn run(config: &Config, actor: &Actor, name: &ScheduleName) -> Result<JobId> {
    let id = Schedules::new(config)?.run(name).await?;
    record(config, actor, "schedule run", name, Some(&format!("made job {id}"))).await?;
    Ok(id)
}

pub async fn pause(config: &Config, actor: &Actor, name: &ScheduleName) -> Result<ScheduleStatus> {
    let status = Schedules::new(config)?.pause(name).await?;
    record(config, actor, "schedule pause", name, None).await?;
    Ok(status)
}

pub async fn resume(config: &Config, actor: &Actor, name: &ScheduleName) -> Result<ScheduleStatus> {
    let status = Schedules::new(config)?.resume(name).await?;
    record(config, actor, "schedule resume", name, None).await?;
    Ok(status)
}

pub async fn remove(config: &Config, actor: &Actor, name: &ScheduleName) -> Result<()> {
    Schedules::new(config)?.remove(name).await?;
    record(config, actor, "schedule remove", name, None).await
}

async fn record(
    config: &Config,
    actor: &Actor,
    action: &'static str,
    name: &ScheduleName,
    detail: Option<&str>,
) -> Result<()> {
    let activity = NewActivity { action, subject: name.as_str(), reason: None, detail };
    activity::record(config, actor, activity).await
}
