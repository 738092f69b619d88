use std::ops::ControlFlow;

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use federation_sdk::{
    Config, DeadJob, DeadLetters, Domain, Error, JobId, Reason, internal::reason_named,
};

/// Which dead jobs a command acts on. A job must pass every kind of filter that is given.
#[derive(Args)]
pub struct Selection {
    /// The domain, as `ocr` or `ocr.dlq`
    pub domain: Domain,
    /// Only this job (repeatable)
    #[arg(long)]
    pub id: Vec<JobId>,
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
    /// At most this many jobs
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn reasons() -> impl TypedValueParser<Value = Reason> {
    PossibleValuesParser::new(Reason::ALL.iter().map(|reason| reason.name()))
        .map(|name| reason_named(&name))
}

impl Selection {
    pub fn matches(&self, job: &DeadJob) -> bool {
        (self.id.is_empty() || self.id.contains(&job.id()))
            && (self.queue.is_empty() || self.queue.iter().any(|it| job.queue() == Some(it)))
            && (self.reason.is_empty() || self.reason.contains(&job.reason()))
            && self.error.as_ref().is_none_or(|text| job.error().contains(text))
            && (self.group.is_empty() || self.group.contains(&job.group()))
    }

    /// Begins a pass over the selected jobs.
    pub async fn open(&self, config: &Config) -> Result<DeadLetters<'_>, Error> {
        Ok(self.narrow(DeadLetters::open(config, &self.domain).await?))
    }

    pub fn narrow<'a>(&'a self, pass: DeadLetters<'a>) -> DeadLetters<'a> {
        pass.with_filter(|job| self.matches(job)).with_limit(self.limit.unwrap_or(usize::MAX))
    }

    /// Shows each selected job to `visit`, until that fails or breaks. Changes nothing.
    pub async fn browse(
        &self,
        mut visit: impl FnMut(&DeadJob) -> std::io::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        let mut failure = None;
        let config = Config::from_env()?;
        let browsing = self.open(&config).await?.browse(|job| {
            visit(job).unwrap_or_else(|error| {
                failure = Some(error);
                ControlFlow::Break(())
            })
        });
        browsing.await?;
        failure.map_or(Ok(()), |error| Err(error.into()))
    }
}
