//! What operators set and read of the limits.

use std::num::NonZeroU32;

use federation_core::{
    QueueName,
    internal::{LimitState, LimitUse, Rule},
};
use serde::Serialize;

use super::Limit;
use crate::{
    error::Error,
    postgres::{Database, Statements, row},
};

/// A limit's figures and its use. A limit for each key has one of these for each key in use.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LimitStatus {
    /// The limit's name.
    pub name: String,
    /// The key, if it is for one.
    pub key: Option<String>,
    /// What it allows.
    #[serde(flatten)]
    pub rule: Rule,
    /// What is in use, and who waits.
    #[serde(flatten)]
    pub usage: LimitUse,
}

impl LimitStatus {
    /// The service's words, if it has taken no call for some seconds.
    pub fn refusal(&self) -> Option<&str> {
        self.usage
            .cause
            .as_deref()
            .filter(|_| self.usage.refused_seconds.is_none_or(|seconds| seconds > 5.0))
    }
}

row! {
    /// The caps on a queue's tracked and batch jobs.
    #[derive(Debug, Clone, PartialEq, Eq, Serialize)]
    #[non_exhaustive]
    pub struct QueueLimit {
        /// The queue.
        pub queue: String,
        /// How many may run at once.
        pub running: Option<u32>,
        /// How many of one partition may.
        pub running_per_partition: Option<u32>,
        /// How many run or are about to.
        pub in_use: u32,
        /// How many wait for their turn, counted up to 10,000.
        pub waiting: u32,
    }
}

row! {
    struct Listed {
        now: f64,
        name: String,
        key: Option<String>,
        rule: Option<Rule>,
        state: Option<LimitState>,
    }
}

/// With `only_busy`, those that a process has visited in the last seconds.
pub(crate) async fn list(
    database: &impl Statements,
    only_busy: bool,
) -> Result<Vec<LimitStatus>, Error> {
    let status = |Listed { now, name, key, rule, state }| {
        let mut state: LimitState = state.unwrap_or_default();
        state.rule = rule.map_or(state.own_rule, |rule: Rule| rule.or(state.own_rule));
        LimitStatus { name, key, rule: state.rule, usage: state.usage(now) }
    };
    Ok(database.all(sql!("list").bind(only_busy)).await?.into_iter().map(status).collect())
}

pub(crate) async fn list_queues(database: &impl Statements) -> Result<Vec<QueueLimit>, Error> {
    database.all(sql!("list_queues")).await
}

/// What becomes of the figures that a change does not give.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Others {
    Kept,
    Removed,
}

pub(crate) async fn set(database: &Database, limit: &Limit, others: Others) -> Result<Rule, Error> {
    limit.check()?;
    let rule = serde_json::to_string(&limit.rule).unwrap_or_default();
    database.value(sql!("set").bind(&limit.name).bind(rule).bind(others == Others::Removed)).await
}

pub(crate) async fn set_queue(
    database: &Database,
    queue: &QueueName,
    running: Option<NonZeroU32>,
    per_partition: Option<NonZeroU32>,
    others: Others,
) -> Result<(), Error> {
    let [running, per_partition] =
        [running, per_partition].map(|it| it.map(|it| i64::from(it.get())));
    let set = sql!("set_queue")
        .bind(queue.as_str())
        .bind(running)
        .bind(per_partition)
        .bind(others == Others::Removed);
    database
        .values::<bool>(set)
        .await?
        .pop()
        .map(drop)
        .ok_or_else(|| caps_and_hand_off(queue.as_str()))
}

pub(crate) fn caps_and_hand_off(queue: &str) -> Error {
    Error::conflict(format!(
        "{queue} cannot have both caps and `relay --hand-off`, since nobody sees when a job that was handed off ends"
    ))
}

/// Returns whether a limit or a queue's limits had that name.
pub(crate) async fn remove(database: &Database, name: &str) -> Result<bool, Error> {
    database.value(sql!("remove").bind(name)).await
}
