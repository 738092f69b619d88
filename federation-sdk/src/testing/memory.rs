//! The harness's ledger and checkpoints, in memory.

use std::{
    collections::{HashMap, VecDeque},
    future::ready,
    sync::Arc,
};

use federation_core::{Envelope, JobId, JobState};
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{PipelineJob, report::Published};
use crate::{
    error::Error,
    handler::{
        CheckpointKey, Checkpoints, Child, FollowUps, JoinRule, Joins, Members, NewJoin, Reply,
    },
    publish::{Outgoing, PublishOptions},
};

/// Rows refer to each other by their positions.
pub(super) struct Row {
    pub job: PipelineJob,
    pub attempt: u32,
    parent: Option<usize>,
    join: Option<usize>,
    rule: Option<JoinRule>,
    is_waiting: bool,
    /// The last step of the first join that this job made.
    first_join: Option<usize>,
    /// In a last step, the rows that it waits for.
    members: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub rows: Vec<Row>,
    pub ready: VecDeque<usize>,
    positions: HashMap<JobId, usize>,
}

impl Ledger {
    /// Adds a job that is ready to run, unless its id is known.
    pub(super) fn add(&mut self, envelope: Envelope, parent: Option<usize>) {
        let join = parent.and_then(|parent| self.rows[parent].join);
        let added = self.insert(envelope, parent, join);
        self.ready.extend(added);
    }

    /// Makes the job at `at` a last step whose children are done, with these results.
    pub(super) fn add_done_children(&mut self, at: usize, children: Vec<(Envelope, String)>) {
        for (envelope, result) in children {
            if let Some(child) = self.insert(envelope, None, Some(at)) {
                let job = &mut self.rows[child].job;
                (job.state, job.result) = (JobState::Done, Some(result));
            }
        }
    }

    fn insert(
        &mut self,
        envelope: Envelope,
        parent: Option<usize>,
        join: Option<usize>,
    ) -> Option<usize> {
        let at = self.rows.len();
        if *self.positions.entry(envelope.id()).or_insert(at) != at {
            return None;
        }
        if let Some(join) = join {
            self.rows[join].members.push(at);
        }
        self.rows.push(Row {
            job: PipelineJob::pending(envelope),
            attempt: 1,
            parent,
            join,
            rule: None,
            is_waiting: false,
            first_join: None,
            members: Vec::new(),
        });
        Some(at)
    }

    /// The next job to run. When none is ready, the joins are decided.
    pub(super) fn next(&mut self) -> Option<usize> {
        if self.ready.is_empty() {
            for at in 0..self.rows.len() {
                let row = &self.rows[at];
                let lets_it_run = |member: &usize| match self.rows[*member].job.state {
                    JobState::Done => true,
                    state => state.has_ended() && row.rule == Some(JoinRule::AllEnded),
                };
                if row.is_waiting && row.members.iter().all(lets_it_run) {
                    self.rows[at].is_waiting = false;
                    self.ready.push_back(at);
                }
            }
        }
        self.ready.pop_front()
    }

    fn child(&self, id: JobId) -> Option<Child> {
        let own = &self.rows[*self.positions.get(&id)?];
        let mut last = own;
        while let (JobState::Done, None, Some(step)) =
            (last.job.state, &last.job.result, last.first_join)
        {
            last = &self.rows[step];
        }
        let PipelineJob { state, result, error, .. } = last.job.clone();
        Some(Child { envelope: own.job.envelope.clone(), state, result, error })
    }
}

/// The ledger as the run of the job at `at` sees it.
pub(super) struct RunLedger {
    pub ledger: Arc<Mutex<Ledger>>,
    pub at: usize,
    pub published: Mutex<Published>,
}

fn decode(job: &Outgoing) -> Result<Envelope, Error> {
    Envelope::decode(&job.body).map_err(|error| Error::invalid(error.to_string()))
}

impl RunLedger {
    fn add_follow_up(&self, job: &Outgoing, options: &PublishOptions) -> Result<(), Error> {
        let (envelope, mut published) = (decode(job)?, self.published.lock());
        published.follow_ups.push(envelope.clone());
        published.follow_up_options.push(options.clone());
        self.ledger.lock().add(envelope, Some(self.at));
        Ok(())
    }

    fn add_join(&self, join: &NewJoin) -> Result<(), Error> {
        let children = join.children.iter().map(decode).collect::<Result<Vec<_>, _>>()?;
        let (last_step, mut published) = (decode(&join.last_step)?, self.published.lock());
        published.children.extend(children.iter().cloned());
        published.last_steps.push(last_step.clone());
        let (mut ledger, parent) = (self.ledger.lock(), Some(self.at));
        let outer = ledger.rows[self.at].join;
        let Some(step) = ledger.insert(last_step, parent, outer) else { return Ok(()) };
        ledger.rows[self.at].first_join.get_or_insert(step);
        (ledger.rows[step].rule, ledger.rows[step].is_waiting) = (Some(join.rule), true);
        for child in children {
            let added = ledger.insert(child, parent, Some(step));
            ledger.ready.extend(added);
        }
        Ok(())
    }
}

impl FollowUps for RunLedger {
    fn publish<'a>(&'a self, job: &'a Outgoing, options: &'a PublishOptions) -> Reply<'a, ()> {
        ready(self.add_follow_up(job, options)).boxed()
    }
}

impl Joins for RunLedger {
    fn add<'a>(&'a self, join: &'a NewJoin) -> Reply<'a, JobId> {
        ready(self.add_join(join).map(|()| join.last_step.id)).boxed()
    }

    fn members(&self, members: Members) -> Reply<'_, Vec<JobId>> {
        let ledger = self.ledger.lock();
        let step = &ledger.rows[self.at];
        let rows = step.members.iter().map(|at| &ledger.rows[*at]).filter(|row| match members {
            Members::Children => row.parent == step.parent,
            Members::Failures => row.job.state != JobState::Done,
        });
        ready(Ok(rows.map(|row| row.job.envelope.id()).collect())).boxed()
    }

    fn read<'a>(&'a self, ids: &'a [JobId]) -> Reply<'a, Vec<Child>> {
        let ledger = self.ledger.lock();
        ready(Ok(ids.iter().filter_map(|id| ledger.child(*id)).collect())).boxed()
    }
}

#[derive(Default)]
pub(super) struct MemoryCheckpoints(Mutex<HashMap<CheckpointKey, String>>);

impl MemoryCheckpoints {
    pub(super) fn clear(&self, job: JobId) {
        self.0.lock().retain(|key, _| key.job != job);
    }
}

impl Checkpoints for MemoryCheckpoints {
    fn load(&self, key: CheckpointKey) -> Reply<'_, Option<String>> {
        Box::pin(async move { Ok(self.0.lock().get(&key).cloned()) })
    }

    fn save<'a>(&'a self, key: CheckpointKey, json: &'a str) -> Reply<'a, ()> {
        self.0.lock().insert(key, json.to_owned());
        Box::pin(async { Ok(()) })
    }
}
