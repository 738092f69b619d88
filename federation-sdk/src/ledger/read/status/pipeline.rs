//! What a status reads beyond the counts when a batch has follow-ups or joins.
//! A batch of records alone needs none of these statements.

use super::{
    counts::{Counts, Group, Role},
    forecast::Stage,
};
use crate::{
    error::Error,
    ledger::state::{BatchId, State},
    postgres::{Statements, row},
};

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
    let descendants =
        counts.jobs(|it| it.role != Role::Record && it.state != State::Done && !it.is_withdrawn);
    if done == 0 || descendants == 0 {
        return Ok(done);
    }
    // Both count the done records that have an unfinished descendant. The first looks each
    // such record up, and the second also has to hash every unfinished record.
    let open = if descendants < unfinished {
        sql!("open_records_by_lookup")
    } else {
        sql!("open_records_by_scan")
    };
    let open: u64 = database.value(open.bind(batch.0)).await?;
    Ok(done.saturating_sub(open))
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
    let blocked: u64 = database.value(sql!("count_blocked").bind(batch.0)).await?;
    let is_blocked = blocked > 0
        && waiting == counts.jobs(|it| it.state.is_pending())
        && !database.value::<bool>(sql!("can_join_go_on").bind(batch.0)).await?;
    Ok((blocked, is_blocked))
}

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

row! {
    struct Row {
        queue: String,
        has_parent: bool,
        is_last_step: bool,
        has_run: bool,
        maker_queue: Option<String>,
        maker_has_parent: bool,
        is_maker_last_step: bool,
        jobs: i64,
        cost: f64,
    }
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
    let sample = sql!("sample_jobs").bind(batch.0).bind(&queues).bind(strides.collect::<Vec<_>>());
    let position = |queue: &str, has_parent, is_last_step| {
        let role = Role::of(has_parent, is_last_step);
        stages.iter().position(|it| it.queue == queue && it.role == role)
    };
    let sampled = |row: Row| {
        let stage = position(&row.queue, row.has_parent, row.is_last_step)?;
        let weight = stride(&row.queue, (stages[stage].role == Role::FollowUp, row.has_run)) as f64;
        Some(Sampled {
            stage,
            has_run: row.has_run,
            parent_stage: row
                .maker_queue
                .and_then(|queue| position(&queue, row.maker_has_parent, row.is_maker_last_step)),
            jobs: row.jobs as f64 * weight,
            cost: row.cost * weight,
        })
    };
    Ok(database.all(sample).await?.into_iter().filter_map(sampled).collect())
}
