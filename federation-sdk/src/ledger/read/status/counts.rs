//! Counts a batch's rows by queue, role and state.

use std::collections::HashMap;

use super::QueueCounts;
use crate::{
    error::Error,
    ledger::state::{BatchId, State},
    postgres::{Statements, row},
};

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

impl State {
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
    pub is_withdrawn: bool,
    pub jobs: u64,
    /// The seconds until the last of them is due, if they are delayed.
    pub due_in: Option<f64>,
    /// 3 if they ended in the last minute, 2 in the last hour and 1 in the last day.
    recency: i64,
    pub awaits_signal: bool,
    awaits_pilot: bool,
    is_retrying: bool,
    /// The seconds since the first of them ended.
    age: f64,
    first_seq: i64,
}

row! {
    struct Row {
        queue: String,
        state: State,
        /// A recency or one of the first four constants below, plus the flags.
        facts: i64,
        jobs: u64,
        first_seq: i64,
        age: Option<f64>,
        due_in: Option<f64>,
    }
}

const LEASED: i64 = 4;
const CANCELLED: i64 = 5;
const DELAYED: i64 = 6;
const AWAITS_SIGNAL: i64 = 7;
const HAS_PARENT: i64 = 8;
const IS_LAST_STEP: i64 = 16;
const IS_WITHDRAWN: i64 = 32;
const AWAITS_PILOT: i64 = 64;
const HAS_FAILED: i64 = 128;

pub(super) struct Counts(pub Vec<Group>);

impl Counts {
    pub(super) async fn read(
        database: &impl Statements,
        batch: BatchId,
        is_cancelled: bool,
    ) -> Result<Self, Error> {
        let group = |Row { queue, state, facts, jobs, first_seq, age, due_in }| {
            let timing = facts % HAS_PARENT;
            let state = match state {
                _ if timing == LEASED || !state.is_pending() => state,
                // A cancel takes effect before it has reached every row's state.
                _ if is_cancelled || timing == CANCELLED => State::Cancelled,
                // Its lease has lapsed, so it waits for a worker again.
                State::Running => State::Queued,
                state => state,
            };
            Group {
                queue,
                role: Role::of(facts & HAS_PARENT != 0, facts & IS_LAST_STEP != 0),
                state,
                is_withdrawn: facts & IS_WITHDRAWN != 0,
                jobs,
                due_in: due_in.filter(|_| timing >= DELAYED && state.is_pending()),
                awaits_signal: timing == AWAITS_SIGNAL && state.is_pending(),
                awaits_pilot: facts & AWAITS_PILOT != 0 && state == State::Scheduled,
                is_retrying: facts & HAS_FAILED != 0
                    && timing == DELAYED
                    && state == State::Scheduled,
                recency: if state.has_run() { timing } else { 0 },
                age: age.unwrap_or_default(),
                first_seq,
            }
        };
        let rows = database.all(sql!("count_jobs").bind(batch.0)).await?;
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
                awaiting_signal: count(|it| it.awaits_signal),
                retrying: count(|it| it.is_retrying),
                is_failing: false,
                error: None,
                awaiting_pilot: count(|it| it.awaits_pilot),
                delayed: count(|it| it.due_in.is_some() && it.state != State::Waiting),
            });
        }
        queues
    }
}
