//! What the test knows of each job, and what the ledger may therefore say of it.

use super::system::Row;

#[derive(Debug)]
#[allow(dead_code, reason = "the fields are read by whoever reads the failure")]
pub enum Violation {
    RowsDifferFromTheJobsMade { rows: Vec<usize>, made: usize },
    DoneWithoutASuccess(Row),
    CancelledWithoutACause(Row),
    EndWasNotFinal(Row),
    LastStepWasReleasedTwice(Row),
    LastStepWasEarly { job: usize, member: usize },
    StartedAfterACancelOrInAPause(usize),
    StartedBeforeItsTime(usize),
    StartedAfterItWasDone(usize),
    UnclaimedJobWasResent(usize),
    KeyGaveTheWrongJob { holder: Option<usize> },
    NothingMoves(Vec<Row>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Job,
    LastStep { despite_failures: bool },
    LastOfBatch,
}

#[derive(Debug, Clone)]
pub struct Job {
    pub kind: Kind,
    pub is_in_batch: bool,
    pub parent: Option<usize>,
    /// The nearest last step that waits for it.
    pub join: Option<usize>,
    pub has_join: bool,
    pub is_early: bool,
    pub has_succeeded: bool,
    /// It was dead once, so a join that runs despite failures may have passed it.
    pub has_died: bool,
    pub is_cancelled: bool,
    /// A duplicate of its message may be claiming it at the very moment of a pause.
    pub was_duplicated: bool,
    /// Another client took its message, and the test has not delivered it again.
    pub is_intercepted: bool,
    /// The runs that the test has seen begin, and the most that may, while it is stopped.
    pub runs: usize,
    pub allowed_runs: Option<usize>,
    /// Its state after the last step.
    pub state: String,
}

/// Jobs are numbered by their position.
#[derive(Default)]
pub struct Expected {
    pub jobs: Vec<Job>,
    pub is_paused: bool,
    pub is_batch_cancelled: bool,
}

impl Expected {
    pub fn add(&mut self, kind: Kind, is_in_batch: bool, parent: Option<usize>) -> &mut Job {
        let is_stopped = is_in_batch && self.is_paused;
        self.jobs.push(Job {
            kind,
            is_in_batch,
            parent,
            join: parent.and_then(|parent| self.jobs[parent].join),
            has_join: false,
            is_early: false,
            has_succeeded: false,
            has_died: false,
            is_cancelled: false,
            was_duplicated: false,
            is_intercepted: false,
            runs: 0,
            allowed_runs: is_stopped.then_some(0),
            state: String::new(),
        });
        self.jobs.last_mut().unwrap()
    }

    pub fn descends_from(&self, job: usize, ancestor: usize) -> bool {
        std::iter::successors(Some(job), |job| self.jobs[*job].parent).any(|it| it == ancestor)
    }

    /// The jobs that a last step waits for. Those of a batch that came after it ran are its successor's.
    fn members(&self, step: usize) -> impl Iterator<Item = (usize, &Job)> {
        let is_successor = move |at: &usize| *at > step && self.jobs[*at].kind == Kind::LastOfBatch;
        let end = (0..self.jobs.len()).find(is_successor).unwrap_or(self.jobs.len());
        self.jobs.iter().enumerate().filter(move |(at, job)| match self.jobs[step].kind {
            Kind::Job => false,
            Kind::LastStep { .. } => job.join == Some(step),
            // A successor takes the place of one that was cancelled.
            Kind::LastOfBatch if job.kind == Kind::LastOfBatch && job.state == "cancelled" => false,
            Kind::LastOfBatch => job.is_in_batch && *at < end && !self.descends_from(*at, step),
        })
    }

    fn is_lenient(&self, step: usize) -> bool {
        self.jobs[step].kind == Kind::LastStep { despite_failures: true }
    }

    fn may_be_cancelled(&self, job: usize) -> bool {
        self.jobs[job].is_cancelled
            || !self.is_lenient(job) && self.members(job).any(|(_, it)| it.state == "cancelled")
    }

    /// Whether the ledger must move this job on by itself, given a free slot.
    pub fn must_move(&self, row: &Row, has_free_slot: bool) -> bool {
        let job = &self.jobs[row.job];
        let lets_it_go = |(_, member): (usize, &Job)| match &*member.state {
            "done" | "cancelled" => true,
            state => state == "dead" && self.is_lenient(row.job),
        };
        match &*row.state {
            "done" | "dead" | "cancelled" => false,
            state if job.is_intercepted => state != "unclaimed" || job.is_cancelled,
            _ if row.is_leased => job.is_cancelled,
            "waiting" => self.members(row.job).all(lets_it_go),
            _ => has_free_slot && !job.is_early && !(job.is_in_batch && self.is_paused),
        }
    }

    pub fn started(&mut self, at: usize) -> Result<(), Violation> {
        self.jobs[at].runs += 1;
        let job = &self.jobs[at];
        let has_failed = |member: &Job| member.has_died || member.state == "cancelled";
        let open = self.members(at).find(|(_, member)| {
            !(member.has_succeeded || self.is_lenient(at) && has_failed(member))
        });
        if let Some((member, _)) = open {
            Err(Violation::LastStepWasEarly { job: at, member })
        } else if job.allowed_runs.is_some_and(|most| job.runs > most) && !job.was_duplicated {
            Err(Violation::StartedAfterACancelOrInAPause(at))
        } else if job.is_early {
            Err(Violation::StartedBeforeItsTime(at))
        } else if job.is_intercepted {
            Err(Violation::UnclaimedJobWasResent(at))
        } else if job.has_succeeded {
            Err(Violation::StartedAfterItWasDone(at))
        } else {
            Ok(())
        }
    }

    /// Checks the ledger, and takes its states as the current ones.
    pub fn observe(&mut self, rows: &[Row]) -> Result<(), Violation> {
        let mut numbers: Vec<_> = rows.iter().map(|row| row.job).collect();
        numbers.sort();
        if !numbers.iter().copied().eq(0..self.jobs.len()) {
            return Err(Violation::RowsDifferFromTheJobsMade {
                rows: numbers,
                made: self.jobs.len(),
            });
        }
        for row in rows {
            let job = &mut self.jobs[row.job];
            if matches!(&*job.state, "done" | "cancelled") && job.state != row.state {
                return Err(Violation::EndWasNotFinal(row.clone()));
            }
            job.has_died |= row.state == "dead";
            job.state.clone_from(&row.state);
        }
        rows.iter().try_for_each(|row| match &*row.state {
            "done" if !self.jobs[row.job].has_succeeded => {
                Err(Violation::DoneWithoutASuccess(row.clone()))
            }
            "cancelled" if !self.may_be_cancelled(row.job) => {
                Err(Violation::CancelledWithoutACause(row.clone()))
            }
            _ if row.releases > 1 => Err(Violation::LastStepWasReleasedTwice(row.clone())),
            _ => Ok(()),
        })
    }
}
