//! A limit on requests, for code that is not in a step.

use std::{fmt, num::NonZeroU32, time::Duration};

use federation_core::{
    JobError,
    internal::{Rate, Waiters},
};

use super::{Limit, Limiter, Request, gate::Denied, limit::LONGEST_PERIOD};
use crate::{
    config::Config,
    error::{Error, Refusal},
};

/// A named limit on requests, shared by every worker that uses the name. In a step, use
/// [`limit`](crate::StepBuilder::limit), which can do more.
///
/// With feature `postgres` and `FEDERATION_DATABASE_URL` it holds across the
/// fleet, by the database's clock. Otherwise it holds for this process, and
/// warns once. Requests are spaced a tenth further apart than the limit
/// asks, so that the network's jitter does not bunch them past it.
///
/// ```
/// # use std::{num::NonZeroU32, time::Duration};
/// # use federation_sdk::*;
/// # async fn example(config: &Config) -> JobResult {
/// let ten = NonZeroU32::new(10).unwrap();
/// let limit = RateLimit::new(config, "sec.gov", ten, Duration::from_secs(1))?;
/// limit.acquire().await?; // then send one request
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RateLimit {
    limiter: Limiter,
    request: Request,
}

impl RateLimit {
    /// Makes a limit of `count` requests in any period of length `per`, unless `fedctl limit set`
    /// gives the name another. It connects on first use.
    pub fn new(
        config: &Config,
        name: &str,
        count: NonZeroU32,
        per: Duration,
    ) -> Result<Self, Error> {
        let mut limit = Limit::new(name);
        limit.rule.calls = Some(Rate::new(count.into(), per).with_margin(per / 10));
        limit.check()?;
        let request = Request { limit, units: 0, who: Waiters::one(None, None), is_patient: false };
        Ok(Self { limiter: Limiter::new(config)?, request })
    }

    /// Waits for a turn. Send the request at once. During a [`hold`](Self::hold)
    /// or a database outage the error is [`JobError::unavailable`]: pass it on.
    pub async fn acquire(&self) -> Result<(), JobError> {
        match self.limiter.acquire(&self.request, tokio::time::Instant::now()).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(denied)) => Err(denied.into_verdict(&self.request)),
            // Waiting cannot mend a permanent refusal, so this error spends an attempt.
            Err(error) if error.refusal() == Some(Refusal::Permanent) => Err(error.into()),
            Err(error) => Err(JobError::unavailable(error)),
        }
    }

    /// Stops every user of the limit for `length`, including those that are waiting for a
    /// turn. Call it when the service has blocked the fleet, and return the error from
    /// the handler: it spends no attempt.
    pub async fn hold(&self, length: Duration, cause: impl fmt::Display) -> JobError {
        let verdict = JobError::unavailable_for(length, cause.to_string());
        if let Err(error) = self
            .limiter
            .hold(&self.request.limit, length.min(LONGEST_PERIOD), &verdict.to_string())
            .await
        {
            tracing::warn!(%error, "the other workers were not told of the hold");
        }
        verdict
    }
}

impl Denied {
    pub(crate) fn into_verdict(self, Request { limit, units, .. }: &Request) -> JobError {
        match self {
            Self::TooLarge(most) => JobError::dead_letter(format!(
                "the call needs {units} units, and limit {:?} gives at most {most} in its period",
                limit.name
            )),
            Self::Refusing(it) => JobError::unavailable_for(
                Duration::from_secs_f64(it.seconds),
                format!("limit {:?} is on hold: {}", limit.name, it.cause),
            ),
        }
    }
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit").field("limit", &self.request.limit).finish_non_exhaustive()
    }
}
