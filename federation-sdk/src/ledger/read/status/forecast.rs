//! Estimates a batch's remaining jobs, time and cost.
//!
//! A pending job is expected to make as many follow-ups, and to cost as much, as the jobs
//! of its stage that have run.

use std::time::Duration;

use super::counts::{Counts, Role};
use crate::ledger::state::State;

/// A chain of follow-ups that has not died out after this many generations has no known end.
const MAX_GENERATIONS: usize = 10_000;
/// A generation that is expected to have fewer jobs than this ends the count.
const NEGLIGIBLE_JOBS: f64 = 0.001;

/// The jobs of one queue that have one role.
pub(super) struct Stage {
    pub queue: String,
    pub role: Role,
    pub total: f64,
    /// The jobs that this stage's jobs have made, by the position of their stage.
    pub made: Vec<(usize, f64)>,
    /// The mean cost of a job. Only its ratio to that of other stages matters.
    pub relative_cost: f64,
    /// Jobs that are done or dead.
    ran: f64,
    pending: f64,
}

impl Stage {
    pub(super) fn new(queue: &str, role: Role) -> Self {
        let (queue, made) = (queue.to_owned(), Vec::new());
        Self { queue, role, total: 0.0, made, relative_cost: 1.0, ran: 0.0, pending: 0.0 }
    }

    pub(super) fn count(&mut self, state: State, jobs: u64) {
        self.total += jobs as f64;
        if state.has_run() {
            self.ran += jobs as f64;
        } else if state.is_pending() {
            self.pending += jobs as f64;
        }
    }
}

pub(super) struct Forecast<'a> {
    stages: &'a [Stage],
    /// How many jobs each stage has yet to run, those that do not exist yet included.
    left: Vec<f64>,
}

impl<'a> Forecast<'a> {
    /// `None` if nothing shows yet what some pending job will make. Last steps are
    /// excepted, since a batch's own does not run before the very end.
    pub(super) fn new(stages: &'a [Stage]) -> Option<Self> {
        if stages.iter().any(|it| it.pending > 0.0 && it.ran == 0.0 && it.role != Role::LastStep) {
            return None;
        }
        let mut left = vec![0.0; stages.len()];
        let mut generation: Vec<f64> = stages.iter().map(|stage| stage.pending).collect();
        for _ in 0..MAX_GENERATIONS {
            if generation.iter().sum::<f64>() < NEGLIGIBLE_JOBS {
                return Some(Self { stages, left });
            }
            let mut next = vec![0.0; stages.len()];
            for ((stage, jobs), left) in stages.iter().zip(generation).zip(&mut left) {
                *left += jobs;
                for (child, made) in stage.made.iter().filter(|_| stage.ran > 0.0) {
                    next[*child] += jobs * made / stage.ran;
                }
            }
            generation = next;
        }
        None
    }

    fn sum_left(&self, weight: impl Fn(&Stage) -> f64) -> f64 {
        self.stages.iter().zip(&self.left).map(|(stage, left)| left * weight(stage)).sum()
    }

    pub(super) fn total_cost(&self, so_far: f64) -> f64 {
        let spent: f64 = self.stages.iter().map(|stage| stage.ran * stage.relative_cost).sum();
        let to_spend = self.sum_left(|stage| stage.relative_cost);
        if spent > 0.0 { so_far + so_far * to_spend / spent } else { so_far }
    }

    /// Queues work side by side, so the slowest decides, or else the latest delay.
    pub(super) fn time_left(&self, counts: &Counts) -> Option<Duration> {
        let mut seconds = counts.0.iter().filter_map(|group| group.due_in).reduce(f64::max);
        for queue in counts.by_queue() {
            let is_here = |stage: &Stage| stage.queue == queue.queue;
            let left = self.sum_left(|stage| f64::from(is_here(stage)));
            let others = self.sum_left(|it| f64::from(is_here(it) && it.role != Role::LastStep));
            // Last steps that only wait go at the pace of their children.
            if queue.pending > queue.joining || others >= NEGLIGIBLE_JOBS {
                let needed = left / counts.rate(|group| group.queue == queue.queue)?;
                seconds = Some(needed.max(seconds.unwrap_or_default()));
            }
        }
        Duration::try_from_secs_f64(seconds?).ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stage(role: Role, done: u64, pending: u64, made: &[(usize, u64)]) -> Stage {
        let mut stage = Stage::new("a.b", role);
        stage.count(State::Done, done);
        stage.count(State::Ready, pending);
        stage.made = made.iter().map(|(child, jobs)| (*child, *jobs as f64)).collect();
        stage
    }

    fn left(stages: &[Stage]) -> Option<Vec<f64>> {
        Some(Forecast::new(stages)?.left.iter().map(|jobs| jobs.round()).collect())
    }

    #[test]
    fn jobs_that_do_not_exist_yet_are_counted_through_every_stage() {
        let stages = [
            stage(Role::Record, 30, 270, &[(1, 300), (3, 30)]),
            stage(Role::FollowUp, 100, 200, &[(2, 200)]),
            stage(Role::FollowUp, 50, 150, &[]),
            stage(Role::LastStep, 0, 30, &[]),
        ];
        assert_eq!(left(&stages), Some(vec![270.0, 2900.0, 5950.0, 300.0]));
    }

    #[test]
    fn a_stage_that_has_not_run_leaves_the_rest_unknown() {
        let stages = [stage(Role::Record, 3, 0, &[(1, 30)]), stage(Role::FollowUp, 0, 30, &[])];
        assert_eq!(left(&stages), None);
    }

    #[test]
    fn a_chain_of_follow_ups_has_an_end_only_if_some_link_makes_none() {
        assert_eq!(left(&[stage(Role::FollowUp, 100, 10, &[(0, 75)])]), Some(vec![40.0]));
        assert_eq!(left(&[stage(Role::FollowUp, 100, 10, &[(0, 100)])]), None);
        assert_eq!(left(&[stage(Role::FollowUp, 100, 10, &[(0, 300)])]), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_cost_of_a_regular_pipeline_is_projected_exactly(
            (split, unsplit, pages_each) in (1..50u64, 0..50u64, 1..20u64),
            (split_cost, page_cost, share_read) in (0.0..5.0, 0.01..5.0, 0.0..1.0),
        ) {
            let pages = split * pages_each;
            let read = ((pages as f64 * share_read) as u64).max(1);
            let stages = [
                Stage { relative_cost: split_cost, ..stage(Role::Record, split, unsplit, &[(1, pages)]) },
                Stage { relative_cost: page_cost, ..stage(Role::FollowUp, read, pages - read, &[]) },
            ];
            let so_far = split as f64 * split_cost + read as f64 * page_cost;
            let in_the_end = (split + unsplit) as f64 * (split_cost + pages_each as f64 * page_cost);
            let projected = Forecast::new(&stages).unwrap().total_cost(so_far);
            prop_assert!((projected - in_the_end).abs() < 1e-6, "{projected} {in_the_end}");
        }
    }
}
