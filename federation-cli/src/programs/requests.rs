//! Carries out what a program asks for a job that it has in hand.

use std::{sync::Arc, time::Duration};

use super::{
    joins::Joins,
    protocol::{
        CallResult, ChildPage, Code, JobOp, Loaded, Published, Refusal, Reply, Saved, Signalled,
    },
    run::Run,
    steps::OpenCall,
};

/// What the worker remembers between the requests of one connection.
#[derive(Default)]
pub(super) struct Connection {
    joins: Joins,
    call: Option<OpenCall>,
}

impl Connection {
    pub(super) async fn carry_out(&mut self, run: &Arc<Run>, op: JobOp) -> Result<Reply, Refusal> {
        let (Self { joins, call }, ctx) = (self, &run.ctx);
        let step_of = |key: &str| run.calls.step(key).ok_or_else(step_has_ended);
        match op {
            JobOp::Publish { .. }
            | JobOp::Join(_)
            | JobOp::SetResult(_)
            | JobOp::Sleep { .. }
            | JobOp::Wait { .. }
                if call.as_ref().is_some_and(|call| call.is_of(run)) =>
            {
                return Err(Refusal::new(
                    Code::DeadLetter,
                    "this cannot be inside a step, which a later run passes: put it after the step",
                ));
            }
            JobOp::Publish { payload, options } => {
                // The block delays the call, which must begin inside the job's span.
                let id = run.call(async { ctx.publish_with(&payload, options).await }).await?;
                return Ok(Reply::Published(Published { id }));
            }
            JobOp::LoadCheckpoint => {
                return Ok(Reply::Loaded(Loaded {
                    checkpoint: run.call(ctx.load_checkpoint()).await?,
                }));
            }
            JobOp::SaveCheckpoint(value) => {
                run.call(ctx.save_checkpoint(&value)).await?;
                return Ok(Reply::Saved(Saved { kept: ctx.keeps_checkpoints() }));
            }
            JobOp::Progress { done, total, note: None } => ctx.progress(done, total),
            JobOp::Progress { done, total, note: Some(note) } => {
                ctx.progress_with_note(done, total, &note)
            }
            JobOp::SetResult(result) => ctx.set_result(&result)?,
            JobOp::AddCost { amount, step } => match step.and_then(|key| run.calls.step(&key)) {
                Some(step) => step.add_cost(amount),
                None => ctx.add_cost(amount),
            },
            JobOp::AddUsage { name, amount, step } => step_of(&step)?.add_usage(&name, amount),
            JobOp::SetUnits { step, units } => step_of(&step)?.set_units(units),
            JobOp::RetryAfter { step, wait } => {
                run.calls.set_retry_after(&step, wait).then_some(()).ok_or_else(step_has_ended)?
            }
            JobOp::Step(step) => {
                if call.take().is_some_and(|call| call.is_of(run)) {
                    return Err(Refusal::invalid("it began a second step on one connection"));
                }
                return Ok(Reply::Step(run.call(OpenCall::begin(run, step, call)).await?));
            }
            JobOp::FinishStep(given) => {
                let has_failed = matches!(given, CallResult::Failed(_));
                let open = call.take().filter(|call| call.is_of(run));
                let open =
                    open.ok_or_else(|| Refusal::invalid("no step was begun on this connection"))?;
                match run.call(open.finish(run, given, call)).await {
                    Err(_) if has_failed => {}
                    state => return Ok(Reply::Step(state?)),
                }
            }
            JobOp::Sleep { name, duration } => run.call(ctx.sleep(&name, duration)).await?,
            JobOp::Wait { name, timeout } => {
                let value = run.call(ctx.wait_for(&name, timeout.unwrap_or(Duration::MAX))).await?;
                return Ok(Reply::Signalled(Signalled { timed_out: value.is_none(), value }));
            }
            JobOp::AddChildren { children, options } => joins.of(run).add(children, &options)?,
            JobOp::Join(join) => {
                let added = joins.of(run).added();
                // Children that went to another connection would be left out unnoticed.
                if added != join.count {
                    return Err(Refusal::invalid(&format!(
                        "count is {}, but {added} children were added on this connection",
                        join.count
                    )));
                }
                return Ok(Reply::Published(Published {
                    id: run.call(joins.join(ctx, join)).await?,
                }));
            }
            JobOp::List { listing, from } => {
                let children = run.call(joins.of(run).page(ctx, listing, from)).await?;
                return Ok(Reply::Children(ChildPage { children }));
            }
        }
        Ok(Reply::Empty {})
    }
}

fn step_has_ended() -> Refusal {
    Refusal::new(Code::NoJob, "the step has ended")
}
