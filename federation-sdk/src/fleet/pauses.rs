//! Pausing and resuming queues for the whole fleet. Each change and its entry in the record
//! of activity are one statement.

use std::time::Duration;

use chrono::{DateTime, Utc};
use federation_core::{QueueName, internal::bounded};
use serde::Serialize;
use sqlx::query;

use super::FleetRecords;
use crate::{error::Error, postgres::Statements};

/// Stands for every queue. No queue has this name.
const ALL: &str = "*";

/// Which queues an order is for.
#[derive(Debug, Clone)]
pub enum Scope {
    /// Every queue, including those that appear later.
    All,
    /// These queues.
    Queues(Vec<QueueName>),
}

impl Scope {
    fn keys(&self) -> Vec<&str> {
        match self {
            Self::All => vec![ALL],
            Self::Queues(queues) => queues.iter().map(QueueName::as_str).collect(),
        }
    }
}

/// Which pauses to lift.
#[derive(Debug, Clone)]
pub enum Resume {
    /// Those that were ordered for this scope. A queue's own pause outlasts the pause of all.
    Only(Scope),
    /// Every pause.
    Everything,
}

/// A pause that is in force.
#[derive(Debug, Clone, Serialize)]
pub struct Pause {
    /// What workers acknowledge.
    #[serde(skip)]
    pub id: i64,
    /// A queue's name, or `*` for all queues.
    pub queue: String,
    /// The queues that were resumed one by one from a pause of all.
    pub exempt: Vec<String>,
    /// Who paused.
    pub by: String,
    /// Why.
    pub reason: Option<String>,
    /// When.
    pub since: DateTime<Utc>,
    /// When it ends by itself.
    pub until: Option<DateTime<Utc>>,
    /// How long it had lasted when it was read, by Postgres's clock.
    #[serde(skip)]
    pub age: Duration,
}

type PauseRow =
    (i64, String, Vec<String>, String, Option<String>, DateTime<Utc>, Option<DateTime<Utc>>, f64);

macro_rules! columns {
    () => {
        "id, queue, exempt, actor, reason, paused_at, ends_at, date_part('epoch', now() - paused_at)"
    };
}

impl Pause {
    fn from_row((id, queue, exempt, by, reason, since, until, seconds): PauseRow) -> Self {
        let age = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Self { id, queue, exempt, by, reason, since, until, age }
    }

    /// Whether it keeps the jobs of `queue` from starting.
    pub fn binds(&self, queue: &str) -> bool {
        binds(&self.queue, &self.exempt, queue)
    }

    /// Whether it is a pause of all queues.
    pub fn is_for_all(&self) -> bool {
        self.queue == ALL
    }
}

pub(super) fn binds(paused: &str, exempt: &[String], queue: &str) -> bool {
    paused == queue || paused == ALL && !exempt.iter().any(|it| it == queue)
}

/// Pausing a queue that is paused replaces its reason and its end, and keeps its start.
const PAUSE: &str = concat!(
    "WITH paused AS (
        INSERT INTO federation.pauses AS p (queue, actor, reason, ends_at)
        SELECT DISTINCT queue, $2, $3, now() + make_interval(secs => $4)
        FROM unnest($1::text[]) AS queue ORDER BY queue
        ON CONFLICT (queue) DO UPDATE
        SET id = excluded.id, exempt = '{}', actor = $2, reason = $3, ends_at = excluded.ends_at,
            paused_at = CASE WHEN p.ends_at <= now() THEN now() ELSE p.paused_at END
        RETURNING *
    ), recorded AS (
        INSERT INTO federation.activity (actor, action, subject, reason, detail)
        SELECT actor, 'pause', queue, reason,
               'until ' || to_char(ends_at AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS\"Z\"')
        FROM paused
    )
    SELECT ",
    columns!(),
    " FROM paused ORDER BY queue"
);

/// `$1` is null to lift every pause. Otherwise its queues also leave a pause of all.
const RESUME: &str = "
    WITH lifted AS (
        DELETE FROM federation.pauses WHERE queue = ANY($1) OR $1 IS NULL
        RETURNING queue, coalesce(ends_at > now(), true) AS was_in_force
    ), freed AS (
        SELECT DISTINCT named FROM federation.pauses, unnest($1::text[]) AS named
        WHERE queue = '*' AND named <> '*' AND named <> ALL(exempt) AND coalesce(ends_at > now(), true)
    ), exempted AS (
        UPDATE federation.pauses SET exempt = exempt || array(SELECT named FROM freed)
        WHERE queue = '*' AND EXISTS (SELECT FROM freed)
    ), resumed AS (
        SELECT queue FROM lifted WHERE was_in_force UNION SELECT named FROM freed
    ), recorded AS (
        INSERT INTO federation.activity (actor, action, subject) SELECT $2, 'resume', queue FROM resumed
    )
    SELECT queue FROM resumed ORDER BY queue";

impl FleetRecords {
    /// The pauses that are in force, the oldest first.
    pub(super) async fn pauses(&self) -> Result<Vec<Pause>, Error> {
        let list = query(concat!(
            "SELECT ",
            columns!(),
            " FROM federation.pauses WHERE coalesce(ends_at > now(), true) ORDER BY paused_at, queue"
        ));
        Ok(self.database.all(list).await?.into_iter().map(Pause::from_row).collect())
    }

    /// Stores a pause for `length`, or until it is lifted. Workers obey it at their next report.
    pub async fn pause(
        &self,
        actor: &str,
        scope: &Scope,
        reason: Option<&str>,
        length: Option<Duration>,
    ) -> Result<Vec<Pause>, Error> {
        let pause = |text: fn(&str) -> String| {
            query(PAUSE)
                .bind(scope.keys())
                .bind(text(&bounded(actor)))
                .bind(reason.map(|reason| text(&bounded(reason))))
                .bind(length.map(|length| length.as_secs_f64()))
        };
        Ok(self.database.all_with_text(pause).await?.into_iter().map(Pause::from_row).collect())
    }

    /// Returns the queues that were paused, with `*` for all.
    pub async fn resume(&self, actor: &str, resume: &Resume) -> Result<Vec<String>, Error> {
        let keys = match resume {
            Resume::Only(scope) => Some(scope.keys()),
            Resume::Everything => None,
        };
        let resume =
            |text: fn(&str) -> String| query(RESUME).bind(&keys).bind(text(&bounded(actor)));
        Ok(self.database.all_with_text(resume).await?.into_iter().map(|(queue,)| queue).collect())
    }
}
