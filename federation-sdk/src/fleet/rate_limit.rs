//! Spaces requests to a service evenly, across the fleet or within one process.

use std::{
    collections::HashMap,
    fmt,
    num::NonZeroU32,
    sync::{
        Arc, LazyLock, Once,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use federation_core::JobError;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

#[cfg(feature = "postgres")]
use crate::postgres::{Database, Statements};
use crate::{
    config::Config,
    error::{Error, Refusal},
};

const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// A named limit on requests, shared by every worker that uses the name.
///
/// With feature `postgres` and `FEDERATION_DATABASE_URL` it holds across the
/// fleet, by the database's clock. Otherwise it holds for this process, and
/// warns once. Requests are spaced evenly, a tenth further apart than the limit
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
    name: Arc<str>,
    gap: Duration,
    /// How late a turn may still be used: a twentieth of the period, and at least 10 ms.
    /// That is half of the margin that `gap` adds.
    slack: Duration,
    /// The shortest time that booking a turn has taken, in microseconds.
    usual_trip: Arc<AtomicU64>,
    #[cfg(feature = "postgres")]
    database: Option<Database>,
}

/// What a caller asks of the limit's schedule.
#[derive(Clone, Copy, Default)]
struct Request {
    /// The time to reserve, after every turn that is booked already.
    turn: Duration,
    /// The least time from now for which the limit is to be on hold.
    hold: Duration,
}

/// The times until the booked turn, and until the hold ends.
type Booking = (Duration, Duration);

/// The next free turn, and the end of the hold.
type Schedule = (Instant, Instant);

/// The schedules of the limits that have no database.
static LOCAL: LazyLock<Mutex<HashMap<Arc<str>, Schedule>>> = LazyLock::new(<_>::default);

impl RateLimit {
    /// Makes a limit of `count` requests in any period of length `per`. It connects on first use.
    pub fn new(
        config: &Config,
        name: &str,
        count: NonZeroU32,
        per: Duration,
    ) -> Result<Self, Error> {
        if per > LONGEST || name.contains('\0') {
            return Err(Error::invalid(
                "a rate limit needs a name without NUL, and a stretch of at most a year",
            ));
        }
        if !cfg!(feature = "postgres") || config.database_url.is_none() {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                let remedy = match cfg!(feature = "postgres") {
                    true => "set FEDERATION_DATABASE_URL",
                    false => {
                        "build with the SDK's feature `postgres`, and set FEDERATION_DATABASE_URL"
                    }
                };
                tracing::warn!(
                    name,
                    "this rate limit holds for one process only: to share it, {remedy}"
                );
            });
        }
        Ok(Self {
            name: name.into(),
            gap: (per + per / 10) / count.get(),
            slack: (per / 20).max(Duration::from_millis(10)),
            usual_trip: Arc::new(u64::MAX.into()),
            #[cfg(feature = "postgres")]
            database: config.database_url.as_ref().map(Database::shared).transpose()?,
        })
    }

    /// Waits for a turn. Send the request at once. During a [`hold`](Self::hold)
    /// or a database outage the error is [`JobError::unavailable`]: pass it on.
    pub async fn acquire(&self) -> Result<(), JobError> {
        loop {
            let asked = Instant::now();
            let wait = self.book_unless_held(self.gap).await?;
            let trip = asked.elapsed().as_micros() as u64;
            let usual_trip =
                Duration::from_micros(self.usual_trip.fetch_min(trip, Relaxed).min(trip));
            let mut due = usual_trip + wait;
            if !wait.is_zero() {
                sleep(wait).await;
                // A hold may have begun during the wait.
                self.book_unless_held(Duration::ZERO).await?;
                due += usual_trip;
            }
            // A turn that is taken late would crowd the ones after it.
            if asked.elapsed() <= due + self.slack {
                return Ok(());
            }
        }
    }

    /// Books a turn and returns the time until it. Fails if the limit is on hold.
    async fn book_unless_held(&self, turn: Duration) -> Result<Duration, JobError> {
        match self.book(Request { turn, ..<_>::default() }).await {
            Ok((wait, Duration::ZERO)) => Ok(wait),
            Ok((_, held)) => {
                Err(JobError::unavailable_for(held, format!("rate limit {} is on hold", self.name)))
            }
            // Waiting cannot mend a permanent refusal, so this error spends an attempt.
            Err(error) if error.refusal() == Some(Refusal::Permanent) => Err(error.into()),
            Err(error) => Err(JobError::unavailable(error)),
        }
    }

    /// Stops every user of the limit for `length`, including those that are waiting for a
    /// turn. Call it when the service has blocked the fleet, and return the error from
    /// the handler: it spends no attempt.
    pub async fn hold(&self, length: Duration, cause: impl fmt::Display) -> JobError {
        if let Err(error) = self.book(Request { hold: length.min(LONGEST), ..<_>::default() }).await
        {
            tracing::warn!(%error, "the other workers were not told of the hold");
        }
        JobError::unavailable_for(length, cause.to_string())
    }

    async fn book(&self, request: Request) -> Result<Booking, Error> {
        #[cfg(feature = "postgres")]
        if let Some(database) = &self.database {
            return self.book_shared(database, request).await;
        }
        let (now, mut limits) = (Instant::now(), LOCAL.lock());
        let (next, held_until) = limits.entry(self.name.clone()).or_insert((now, now));
        let turn = now.max(*next);
        (*next, *held_until) = (turn + request.turn, (now + request.hold).max(*held_until));
        Ok((turn - now, *held_until - now))
    }

    #[cfg(feature = "postgres")]
    async fn book_shared(&self, database: &Database, request: Request) -> Result<Booking, Error> {
        // The commit is asynchronous: a turn that Postgres loses in a crash is over by
        // the time it restarts.
        let book = |text: fn(&str) -> String| {
            sqlx::query(
                "INSERT INTO federation.rate_limits AS r (name, next_at, held_until)
             SELECT $1, clock_timestamp() + make_interval(secs => $2),
                    CASE WHEN $3 > 0 THEN now() + make_interval(secs => $3) ELSE 'epoch' END
             FROM set_config('synchronous_commit', 'off', true)
             ON CONFLICT (name) DO UPDATE
             SET next_at = greatest(r.next_at, clock_timestamp()) + make_interval(secs => $2),
                 held_until = greatest(r.held_until, excluded.held_until)
             RETURNING date_part('epoch', next_at - clock_timestamp()) - $2,
                       date_part('epoch', held_until - clock_timestamp())",
            )
            .bind(text(&self.name))
            .bind(request.turn.as_secs_f64())
            .bind(request.hold.as_secs_f64())
        };
        let (wait, held): (f64, f64) =
            database.all_with_text(book).await?.pop().unwrap_or_default();
        Ok([wait, held]
            .map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default())
            .into())
    }
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit")
            .field("name", &self.name)
            .field("gap", &self.gap)
            .finish_non_exhaustive()
    }
}
