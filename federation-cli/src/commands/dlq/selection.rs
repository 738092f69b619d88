//! The options that select dead jobs.

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use federation_sdk::{Domain, JobId, Reason};

use crate::ops::dlq::Selection;

/// Which dead jobs a command acts on. A job must pass every kind of filter that is given.
#[derive(Args)]
pub struct SelectionArgs {
    /// The domain, as `ocr` or `ocr.dlq`
    domain: Domain,
    /// Only this job (repeatable)
    #[arg(long)]
    id: Vec<JobId>,
    /// Only jobs that failed in this queue (repeatable)
    #[arg(long)]
    queue: Vec<String>,
    /// Only jobs with this reason (repeatable)
    #[arg(long, value_parser = reasons())]
    reason: Vec<Reason>,
    /// Only jobs whose error contains this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Only this group of `fedctl dlq groups` (repeatable)
    #[arg(long)]
    group: Vec<String>,
    /// Only jobs of this batch
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    batch: Option<String>,
    /// At most this many jobs
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn reasons() -> impl TypedValueParser<Value = Reason> {
    PossibleValuesParser::new(Reason::ALL.iter().map(|reason| reason.name())).try_map(|name| {
        Reason::ALL.iter().copied().find(|it| it.name() == name).ok_or("no such reason")
    })
}

impl From<SelectionArgs> for Selection {
    fn from(
        SelectionArgs { domain, id, queue, reason, error, group, batch, limit }: SelectionArgs,
    ) -> Self {
        Self { domain, ids: id, queues: queue, reasons: reason, error, groups: group, batch, limit }
    }
}
