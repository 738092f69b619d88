//! What the harness says of a run, and of a pipeline.

use federation_core::{
    DecodeError, Envelope, JobState, Outcome, Progress, internal::decode_result,
};
use serde::de::DeserializeOwned;

use crate::publish::PublishOptions;

/// What one run did.
#[derive(Debug)]
pub struct Report {
    pub(super) outcome: Outcome,
    pub(super) published: Published,
    pub(super) result: Option<String>,
    pub(super) progress: Option<Progress>,
    pub(super) cost: f64,
    pub(super) calls: Vec<String>,
}

impl Report {
    /// How the run ended.
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// The jobs that the handler published, in order. Those of a join are apart.
    pub fn follow_ups(&self) -> &[Envelope] {
        &self.published.follow_ups
    }

    /// The key and the delay of each of the [`follow_ups`](Self::follow_ups), in the same order.
    pub fn follow_up_options(&self) -> &[PublishOptions] {
        &self.published.follow_up_options
    }

    /// The children of the joins that the handler made, in order.
    pub fn children(&self) -> &[Envelope] {
        &self.published.children
    }

    /// The last step of each join that the handler made.
    pub fn last_steps(&self) -> &[Envelope] {
        &self.published.last_steps
    }

    /// Decodes the result, which only a run that is done has. None counts as JSON's `null`.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        decode_result(self.result.as_deref())
    }

    /// The last progress that the handler gave.
    pub fn progress(&self) -> Option<&Progress> {
        self.progress.as_ref()
    }

    /// The names of the steps that it called and did not reuse, in the order in which they ended.
    pub fn calls(&self) -> &[String] {
        &self.calls
    }

    /// What the run cost.
    pub fn cost(&self) -> f64 {
        self.cost
    }
}

/// What became of a job and all its descendants.
#[derive(Debug)]
pub struct PipelineReport(pub(super) Vec<PipelineJob>);

impl PipelineReport {
    /// Whether every job is done.
    pub fn is_done(&self) -> bool {
        self.0.iter().all(|job| job.state == JobState::Done)
    }

    /// Every job, in the order they were made.
    pub fn jobs(&self) -> &[PipelineJob] {
        &self.0
    }

    /// The jobs of one queue, in the order they were made.
    pub fn jobs_on(&self, queue: &str) -> Vec<&PipelineJob> {
        self.0.iter().filter(|job| job.envelope.queue() == queue).collect()
    }

    /// What all the runs cost.
    pub fn cost(&self) -> f64 {
        self.0.iter().fold(0.0, |sum, job| sum + job.cost)
    }
}

/// One job of a pipeline.
#[derive(Debug, Clone)]
pub struct PipelineJob {
    pub(super) envelope: Envelope,
    pub(super) state: JobState,
    pub(super) runs: u32,
    pub(super) cost: f64,
    pub(super) calls: Vec<String>,
    pub(super) result: Option<String>,
    pub(super) error: Option<String>,
}

impl PipelineJob {
    pub(super) fn pending(envelope: Envelope) -> Self {
        Self {
            envelope,
            state: JobState::Pending,
            runs: 0,
            cost: 0.0,
            calls: Vec::new(),
            result: None,
            error: None,
        }
    }

    /// The job's id, queue, parent and payload.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Its state at the end. A last step that a dead job blocks is pending.
    pub fn state(&self) -> JobState {
        self.state
    }

    /// The names of the steps that all its runs called.
    pub fn calls(&self) -> &[String] {
        &self.calls
    }

    /// How often it ran.
    pub fn runs(&self) -> u32 {
        self.runs
    }

    /// Decodes its result. None counts as JSON's `null`.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        decode_result(self.result.as_deref())
    }

    /// The failure of its last run.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

/// What one run has published.
#[derive(Debug, Default)]
pub(super) struct Published {
    pub follow_ups: Vec<Envelope>,
    pub follow_up_options: Vec<PublishOptions>,
    pub children: Vec<Envelope>,
    pub last_steps: Vec<Envelope>,
}
