//! What a status reads beyond the counts when a batch has follow-ups or joins.
//! A batch of records alone needs none of these statements.

use sqlx::query;

use super::{
    counts::{Counts, Group, Role, State},
    forecast::Stage,
};
use crate::{error::Error, ledger::BatchId, postgres::Statements};

/// About this many jobs of each queue show who made them and what they cost.
const SAMPLE_JOBS: u64 = 1000;

/// How many records are done with all their descendants.
pub(super) async fn records_done(
    database: &impl Statements,
    batch: BatchId,
    counts: &Counts,
) -> Result<u64, Error> {
    let done = counts.jobs(|it| it.role == Role::Record && it.state == State::Done);
    let unfinished = counts.jobs(|it| it.role == Role::Record && it.state != State::Done);
    let descendants = counts.jobs(|it| it.role != Role::Record && it.state != State::Done);
    if done == 0 || descendants == 0 {
        return Ok(done);
    }
    // Both count the done records that have an unfinished descendant. The first looks each
    // such record up, and the second also has to hash every unfinished record.
    let open = if descendants < unfinished {
        query(
            "SELECT count(*) FROM (
                 SELECT DISTINCT root FROM federation.jobs WHERE batch = $1 AND root IS NOT NULL AND state <> 'done'
             ) AS open
             WHERE (SELECT state = 'done' AND join_rule IS NULL FROM federation.jobs WHERE batch = $1 AND id = open.root)",
        )
    } else {
        query(
            "SELECT count(*) FROM (
                 SELECT FROM federation.jobs WHERE batch = $1 AND state <> 'done'
                 GROUP BY coalesce(root, id)
                 HAVING bool_and(root IS NOT NULL)
                    AND coalesce(root, id) IS DISTINCT FROM (SELECT last_step FROM federation.batches WHERE id = $1)
             ) AS open",
        )
    };
    let (open,): (i64,) = database.one(open.bind(batch.0)).await?;
    Ok(done.saturating_sub(open.unsigned_abs()))
}

/// How many last steps a dead job blocks, and whether nothing else can go on.
pub(super) async fn blocked_joins(
    database: &impl Statements,
    batch: BatchId,
    counts: &Counts,
) -> Result<(u64, bool), Error> {
    let waiting = counts.jobs(|it| it.state == State::Waiting);
    if waiting == 0 || counts.jobs(|it| it.state == State::Dead) == 0 {
        return Ok((0, false));
    }
    // Any dead job blocks the batch's own last step.
    let blocked = query(
        "SELECT count(*) FROM (
             SELECT join_id FROM federation.jobs WHERE batch = $1 AND state = 'dead'
             UNION SELECT last_step FROM federation.batches WHERE id = $1
         ) AS step
         WHERE (SELECT state = 'waiting' AND join_rule = 'all_done' FROM federation.jobs
                WHERE batch = $1 AND id = step.join_id)",
    );
    let (blocked,): (i64,) = database.one(blocked.bind(batch.0)).await?;
    if blocked == 0 || waiting < counts.jobs(|it| it.state.is_pending()) {
        return Ok((blocked.unsigned_abs(), false));
    }
    // A join whose last child has just ended is still waiting, until a worker decides it.
    let can_go_on = query(
        "SELECT EXISTS (
             SELECT FROM federation.jobs step
             WHERE batch = $1 AND state = 'waiting' AND parent IS NOT NULL AND (
                 SELECT count(*) = 0 OR NOT bool_or(state = 'waiting')
                        AND (step.join_rule = 'all_ended' OR bool_or(state = 'cancelled'))
                 FROM federation.jobs WHERE batch = $1 AND join_id = step.id AND state <> 'done'
             )
         )",
    );
    let (can_go_on,): (bool,) = database.one(can_go_on.bind(batch.0)).await?;
    Ok((blocked.unsigned_abs(), !can_go_on))
}

/// Joining every row to its parent would take seconds in a large batch, hence the sample.
const SAMPLE: &str = "
    WITH sample AS MATERIALIZED (
        SELECT id, queue, state, parent, join_rule FROM federation.jobs
        WHERE batch = $1 AND hashint8(seq) % ($3::bigint[])[
            array_position($2::text[], queue) * 4 - 3
            + (state IN ('done', 'dead'))::int + 2 * (parent IS NULL OR join_rule IS NOT NULL)::int
        ] = 0
    )
    SELECT job.queue, job.parent IS NOT NULL, job.join_rule IS NOT NULL, job.state IN ('done', 'dead'),
           maker.queue, maker.parent IS NOT NULL, maker.join_rule IS NOT NULL, count(*),
           coalesce(sum((SELECT sum(amount) FROM federation.job_costs WHERE batch = $1 AND id = job.id)), 0)::float8
    FROM sample job LEFT JOIN LATERAL (
        SELECT queue, parent, join_rule FROM federation.jobs WHERE batch = $1 AND id = job.parent LIMIT 1
    ) AS maker ON true
    GROUP BY 1, 2, 3, 4, 5, 6, 7";

/// Sampled jobs that are alike, scaled up to the whole batch. Stages are given by their positions.
struct Sampled {
    stage: usize,
    has_run: bool,
    parent_stage: Option<usize>,
    jobs: f64,
    cost: f64,
}

/// The batch's stages, with what each one's jobs make and cost.
pub(super) async fn stages(
    database: &impl Statements,
    batch: BatchId,
    counts: &Counts,
) -> Result<Vec<Stage>, Error> {
    let mut stages: Vec<Stage> = Vec::new();
    for Group { queue, role, state, jobs, .. } in &counts.0 {
        let known = stages.iter().position(|it| (&it.queue, it.role) == (queue, *role));
        let at = known.unwrap_or_else(|| {
            stages.push(Stage::new(queue, *role));
            stages.len() - 1
        });
        stages[at].count(*state, *jobs);
    }
    if stages.len() < 2 || counts.jobs(|it| it.state.is_pending()) == 0 {
        return Ok(stages);
    }
    let sample = sample(database, batch, counts, &stages).await?;
    for at in 0..stages.len() {
        let own = || sample.iter().filter(|it| it.stage == at);
        let ran = || own().filter(|it| it.has_run);
        let (jobs, cost) = ran().fold((0.0, 0.0), |sum, it| (sum.0 + it.jobs, sum.1 + it.cost));
        stages[at].relative_cost = if jobs > 0.0 { cost / jobs } else { 0.0 };
        let jobs_per_sampled = stages[at].total / own().map(|it| it.jobs).sum::<f64>();
        for (parent, jobs) in own().filter_map(|it| Some((it.parent_stage?, it.jobs))) {
            stages[parent].made.push((at, jobs * jobs_per_sampled));
        }
    }
    Ok(stages)
}

async fn sample(
    database: &impl Statements,
    batch: BatchId,
    counts: &Counts,
    stages: &[Stage],
) -> Result<Vec<Sampled>, Error> {
    // Each queue has four strides, so that neither a few records among many follow-ups
    // nor a few ended jobs among many pending ones are missed.
    let queues: Vec<String> = counts.by_queue().into_iter().map(|it| it.queue).collect();
    let stride = |queue: &str, stratum: (bool, bool)| {
        let is_in = |it: &Group| (it.role == Role::FollowUp, it.state.has_run()) == stratum;
        (counts.jobs(|it| it.queue == queue && is_in(it)) / SAMPLE_JOBS).max(1) as i64
    };
    let strata = [(true, false), (true, true), (false, false), (false, true)];
    let strides = queues.iter().flat_map(|queue| strata.map(|stratum| stride(queue, stratum)));
    let sample = query(SAMPLE).bind(batch.0).bind(&queues).bind(strides.collect::<Vec<_>>());
    type Row = (String, bool, bool, bool, Option<String>, bool, bool, i64, f64);
    let position = |queue: &str, has_parent, is_last_step| {
        let role = Role::of(has_parent, is_last_step);
        stages.iter().position(|it| it.queue == queue && it.role == role)
    };
    let sampled = |row: Row| {
        let stage = position(&row.0, row.1, row.2)?;
        let weight = stride(&row.0, (stages[stage].role == Role::FollowUp, row.3)) as f64;
        Some(Sampled {
            stage,
            has_run: row.3,
            parent_stage: row.4.and_then(|queue| position(&queue, row.5, row.6)),
            jobs: row.7 as f64 * weight,
            cost: row.8 * weight,
        })
    };
    Ok(database.all(sample).await?.into_iter().filter_map(sampled).collect())
}
