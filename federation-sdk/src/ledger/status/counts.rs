//! Counts a batch's rows by queue, role and state.

use std::collections::HashMap;

use sqlx::query;

use super::QueueCounts;
use crate::{error::Error, ledger::BatchId, postgres::Statements};

/// A rate is taken over the shortest span that holds this many jobs: a minute, an hour or a day.
const ENOUGH_JOBS: u64 = 20;

/// How a job came into its batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Record,
    FollowUp,
    LastStep,
}

impl Role {
    pub(super) fn of(has_parent: bool, is_last_step: bool) -> Self {
        match (has_parent, is_last_step) {
            (_, true) => Self::LastStep,
            (true, _) => Self::FollowUp,
            _ => Self::Record,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Scheduled,
    Waiting,
    Held,
    Queued,
    Running,
    Done,
    Dead,
    Cancelled,
}

impl State {
    /// A cancel takes effect before it has reached every row's state.
    fn of(name: &str, is_leased: bool, is_cancelled: bool) -> Self {
        match name {
            "done" => Self::Done,
            "dead" => Self::Dead,
            "cancelled" => Self::Cancelled,
            _ if is_leased => Self::Running,
            _ if is_cancelled => Self::Cancelled,
            "scheduled" => Self::Scheduled,
            "waiting" => Self::Waiting,
            "held" => Self::Held,
            _ => Self::Queued,
        }
    }

    pub(super) fn is_pending(self) -> bool {
        !matches!(self, Self::Done | Self::Dead | Self::Cancelled)
    }

    /// Whether the job has run to an end.
    pub(super) fn has_run(self) -> bool {
        matches!(self, Self::Done | Self::Dead)
    }
}

/// Rows that are alike.
pub(super) struct Group {
    pub queue: String,
    pub role: Role,
    pub state: State,
    pub jobs: u64,
    /// The seconds until the last of them is due, if they are delayed.
    pub due_in: Option<f64>,
    /// 3 if they ended in the last minute, 2 in the last hour and 1 in the last day.
    recency: i32,
    /// The seconds since the first of them ended.
    age: f64,
    first_seq: i64,
}

/// The facts of a row are packed into one number, because every further key of the
/// grouping slows the scan of a large batch.
macro_rules! count {
    ($rows:literal) => {
        concat!(
            "SELECT queue, state,
                    CASE WHEN finished_at IS NOT NULL THEN width_bucket(finished_at, (SELECT ARRAY[
                             now() - interval '1 day', now() - interval '1 hour', now() - interval '1 minute']))
                         WHEN lease_until > now() THEN 4 WHEN cancelled_at IS NOT NULL THEN 5
                         WHEN due > now() THEN 6 ELSE 0 END
                    + CASE WHEN join_rule IS NOT NULL THEN 16 WHEN parent IS NOT NULL THEN 8 ELSE 0 END,
                    count(*), min(seq),
                    date_part('epoch', now() - min(finished_at)), date_part('epoch', max(due) - now())
             FROM (", $rows, ") AS job GROUP BY 1, 2, 3"
        )
    };
}
/// A job's first delay may be stored with its body alone. Only the queued rows are few
/// enough to look that up.
const COUNT_QUEUED: &str = count!(
    "SELECT *, greatest(not_before, (SELECT not_before FROM federation.job_bodies WHERE batch = $1 AND id = j.id)) AS due
     FROM federation.jobs j WHERE batch = $1 AND state = 'queued' OFFSET 0"
);
const COUNT_OTHERS: &str = count!(
    "SELECT *, not_before AS due FROM federation.jobs WHERE batch = $1 AND state <> 'queued'"
);
const LEASED: i32 = 4;
const CANCELLED: i32 = 5;
const DELAYED: i32 = 6;
const HAS_PARENT: i32 = 8;
const IS_LAST_STEP: i32 = 16;

pub(super) struct Counts(pub Vec<Group>);

impl Counts {
    pub(super) async fn read(
        database: &impl Statements,
        batch: BatchId,
        is_cancelled: bool,
    ) -> Result<Self, Error> {
        type Row = (String, String, i32, i64, i64, Option<f64>, Option<f64>);
        let group = |(queue, state, facts, jobs, first_seq, age, due_in): Row| {
            let timing = facts % HAS_PARENT;
            let state = State::of(&state, timing == LEASED, is_cancelled || timing == CANCELLED);
            Group {
                queue,
                role: Role::of(facts & HAS_PARENT != 0, facts & IS_LAST_STEP != 0),
                state,
                jobs: jobs.unsigned_abs(),
                due_in: due_in.filter(|_| timing == DELAYED && state.is_pending()),
                recency: if state.has_run() { timing } else { 0 },
                age: age.unwrap_or_default(),
                first_seq,
            }
        };
        let mut rows = database.all(query(COUNT_QUEUED).bind(batch.0)).await?;
        rows.extend(database.all::<Row>(query(COUNT_OTHERS).bind(batch.0)).await?);
        let mut groups: Vec<Group> = rows.into_iter().map(group).collect();
        // A last step is recorded before its children but runs after them, and an outer
        // join's runs after an inner one's.
        let mut first_of_queue = HashMap::new();
        for group in &groups {
            let first = first_of_queue.entry(group.queue.clone()).or_insert((true, i64::MAX));
            *first = (group.role == Role::LastStep, group.first_seq).min(*first);
        }
        groups.sort_by_key(|group| match first_of_queue[&group.queue] {
            (true, seq) => (true, -seq),
            first => first,
        });
        Ok(Self(groups))
    }

    pub(super) fn jobs(&self, filter: impl Fn(&Group) -> bool) -> u64 {
        self.0.iter().filter(|it| filter(it)).map(|it| it.jobs).sum()
    }

    /// Jobs ended per second.
    pub(super) fn rate(&self, filter: impl Fn(&Group) -> bool) -> Option<f64> {
        let within = |recency| {
            let groups = self.0.iter().filter(|it| it.recency >= recency && filter(it));
            groups.fold((0, 1.0), |(jobs, seconds), it| (jobs + it.jobs, it.age.max(seconds)))
        };
        let [minute, hour, day] = [3, 2, 1].map(within);
        let (jobs, seconds) =
            [minute, hour].into_iter().find(|it| it.0 >= ENOUGH_JOBS).unwrap_or(day);
        (jobs > 0).then(|| jobs as f64 / seconds)
    }

    pub(super) fn by_queue(&self) -> Vec<QueueCounts> {
        let mut queues: Vec<QueueCounts> = Vec::new();
        for Group { queue, .. } in &self.0 {
            if queues.iter().any(|known| known.queue == *queue) {
                continue;
            }
            let count =
                |filter: fn(&Group) -> bool| self.jobs(|it| it.queue == *queue && filter(it));
            queues.push(QueueCounts {
                queue: queue.clone(),
                total: count(|_| true),
                done: count(|it| it.state == State::Done),
                dead: count(|it| it.state == State::Dead),
                cancelled: count(|it| it.state == State::Cancelled),
                pending: count(|it| it.state.is_pending()),
                running: count(|it| it.state == State::Running),
                joining: count(|it| it.state == State::Waiting),
                delayed: count(|it| it.due_in.is_some() && it.state != State::Waiting),
            });
        }
        queues
    }
}
