//! Schedules: rows that make a tracked job at each tick of a cron expression, by
//! Postgres's clock. The upkeep of a queue's workers fires them.
#![allow(missing_docs)]

mod expression;
mod fire;
mod status;
mod timetable;

use chrono::{DateTime, FixedOffset, Utc};
use federation_core::{
    JobId, QueueName,
    internal::{ScheduleName, id_from_uuid},
};
use serde::Serialize;
use serde_json::value::RawValue;

pub(super) use self::fire::fire_due;
pub use self::{
    status::{ScheduleState, ScheduleStatus, Tick},
    timetable::Timetable,
};
use crate::{
    config::Config,
    error::{Error, ErrorKind},
    postgres::{Database, Statements, Transaction, row},
};

/// What a schedule does, and when.
#[derive(Debug)]
pub struct Schedule {
    pub name: ScheduleName,
    pub queue: QueueName,
    pub timetable: Timetable,
    pub payload: Box<RawValue>,
    /// Whether a tick makes a job while the last one's job has not ended.
    pub overlap: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleChange {
    Added,
    Updated,
    Unchanged,
}

#[derive(Debug, Serialize)]
pub struct SavedSchedule {
    pub change: ScheduleChange,
    #[serde(flatten)]
    pub status: ScheduleStatus,
    /// The next three ticks, unless the schedule is paused.
    pub next: Vec<DateTime<FixedOffset>>,
}

row! {
    /// A schedule's row, and Postgres's time.
    struct Locked {
        cron: String,
        zone: String,
        next_at: DateTime<Utc>,
        now: DateTime<Utc>,
    }
}

/// The schedules of one database.
#[derive(Clone)]
pub struct Schedules(Database);

impl Schedules {
    /// Connects on first use.
    pub fn new(config: &Config) -> Result<Self, Error> {
        Database::required(config).map(Self)
    }

    /// Adds a schedule, or replaces the one of that name. A paused one stays paused.
    pub async fn save(&self, schedule: &Schedule) -> Result<SavedSchedule, Error> {
        let Schedule { name, queue, timetable, payload, overlap } = schedule;
        let transaction = self.0.begin().await?;
        // A trial that is undone refuses today what every tick would refuse later.
        transaction.script("SAVEPOINT trial").await?;
        let trial = sql!("schedules/try_enqueue");
        transaction.execute(trial.bind(queue.as_str()).bind(payload.get())).await?;
        transaction.script("ROLLBACK TO trial").await?;

        let now = transaction.value(sql!("now")).await?;
        let save = sql!("schedules/save").bind(name.as_str()).bind(queue.as_str());
        let save = save.bind(timetable.expression()).bind(timetable.zone()).bind(payload.get());
        let save = save.bind(overlap).bind(timetable.required_after(now)?);
        let change = match transaction.optional(save).await? {
            Some((true,)) => ScheduleChange::Added,
            Some((false,)) => ScheduleChange::Updated,
            None => ScheduleChange::Unchanged,
        };
        let status = commit_and_show(transaction, name).await?;
        let from_first = |first: DateTime<FixedOffset>| {
            std::iter::once(first).chain(timetable.ticks_after(now.max(first.to_utc())))
        };
        let next = status.next_at.into_iter().flat_map(from_first).take(3).collect();
        Ok(SavedSchedule { change, status, next })
    }

    /// Every schedule by name, each with its last tick.
    pub async fn list(&self) -> Result<Vec<ScheduleStatus>, Error> {
        status::read(&self.0, None, 1).await
    }

    /// One schedule, with all of its ticks that are on record.
    pub async fn get(&self, name: &ScheduleName) -> Result<ScheduleStatus, Error> {
        status::read(&self.0, Some(name), u16::MAX).await?.pop().ok_or_else(|| not_found(name))
    }

    /// Makes a job at once, even if the schedule is paused or its last job has not ended.
    /// The next tick stays where it is.
    pub async fn run(&self, name: &ScheduleName) -> Result<JobId, Error> {
        let (transaction, _) = self.lock(name).await?;
        let job = fire::enqueue(&transaction, name.as_str()).await?;
        fire::record(&transaction, name.as_str(), None, Some(job)).await?;
        transaction.commit().await.map(|()| id_from_uuid(job))
    }

    /// No tick is fired after this returns.
    pub async fn pause(&self, name: &ScheduleName) -> Result<ScheduleStatus, Error> {
        let (transaction, _) = self.lock(name).await?;
        let pause = sql!("schedules/pause");
        transaction.execute(pause.bind(name.as_str())).await?;
        commit_and_show(transaction, name).await
    }

    /// Goes on from the next tick. The ticks of the pause are not made up for.
    pub async fn resume(&self, name: &ScheduleName) -> Result<ScheduleStatus, Error> {
        let (transaction, Locked { cron, zone, now, .. }) = self.lock(name).await?;
        let next_at = Timetable::stored(&cron, &zone)?.required_after(now)?;
        let resume = sql!("schedules/resume");
        transaction.execute(resume.bind(name.as_str()).bind(next_at)).await?;
        commit_and_show(transaction, name).await
    }

    /// Deletes a schedule and its record of ticks. The jobs that it made stay.
    pub async fn remove(&self, name: &ScheduleName) -> Result<(), Error> {
        let remove = sql!("schedules/remove");
        let removed: Option<(bool,)> = self.0.optional(remove.bind(name.as_str())).await?;
        removed.map(drop).ok_or_else(|| not_found(name))
    }

    /// Locks a schedule's row.
    async fn lock(&self, name: &ScheduleName) -> Result<(Transaction, Locked), Error> {
        let transaction = self.0.begin().await?;
        let lock = sql!("schedules/lock");
        let row = transaction.optional(lock.bind(name.as_str())).await?;
        Ok((transaction, row.ok_or_else(|| not_found(name))?))
    }
}

async fn commit_and_show(
    transaction: Transaction,
    name: &ScheduleName,
) -> Result<ScheduleStatus, Error> {
    let status = status::read(&transaction, Some(name), 1).await?.pop();
    transaction.commit().await?;
    status.ok_or_else(|| not_found(name))
}

fn not_found(name: &ScheduleName) -> Error {
    let text = format!("there is no schedule {name}: `fedctl schedule list` shows them");
    Error::new(ErrorKind::NotFound, text)
}
