//! The task that visits one limit for all of a process's callers.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Once},
    time::Duration,
};

use federation_core::internal::{Ask, Ended, LIMIT_RENEWAL, Refusing, Visit, Waiters};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until, timeout},
};
use uuid::Uuid;

use super::{
    Limit,
    permit::{Permit, Permits},
    store::{Reading, Store},
};
#[cfg(feature = "prometheus")]
use crate::observe::metrics;
use crate::{config::Config, error::Error, runtime};

/// A gate with no callers ends after this long.
const IDLE: Duration = Duration::from_secs(60);

/// The gates of each name and key. A process may have several databases.
type Gates = HashMap<(String, String), Vec<Arc<Gate>>>;

static GATES: LazyLock<Mutex<Gates>> = LazyLock::new(<_>::default);

#[derive(Clone)]
pub(crate) struct Limiter(Store);

#[derive(Clone)]
pub(crate) struct Request {
    pub limit: Limit,
    pub units: u64,
    pub who: Waiters,
    /// Whether it waits while the service refuses calls for a short time.
    pub is_patient: bool,
}

/// Why a caller gets no permit.
pub(crate) enum Denied {
    /// It asks for more units than this many.
    TooLarge(u64),
    Refusing(Refusing),
}

type Granted = Result<Result<Permit, Denied>, Error>;

struct Caller {
    request: Request,
    came_at: Instant,
    reply: oneshot::Sender<Granted>,
}

struct Gate {
    store: Store,
    arrivals: Mutex<Vec<Caller>>,
    permits: Arc<Permits>,
}

impl Limiter {
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self(match &config.database_url {
            #[cfg(feature = "postgres")]
            Some(url) => Store::Fleet(crate::postgres::Database::shared(url)?),
            _ => Store::Process,
        }))
    }

    /// Whether a caller of this process has used `limit` lately.
    pub(crate) fn is_in_use(&self, limit: &Limit) -> bool {
        GATES
            .lock()
            .get(&id(limit))
            .is_some_and(|gates| gates.iter().any(|gate| gate.store == self.0))
    }

    /// Waits for the caller's turn. The call must then start at once.
    pub(crate) async fn acquire(&self, request: &Request, came_at: Instant) -> Granted {
        loop {
            let (reply, answer) = oneshot::channel();
            self.join(Caller { request: request.clone(), came_at, reply });
            let mut permit = match answer
                .await
                .map_err(|_| Error::unavailable("the limit's task has ended"))??
            {
                Ok(permit) => permit,
                denied => return Ok(denied),
            };
            if permit.opens > Instant::now() {
                sleep_until(permit.opens).await;
            }
            if permit.is_fresh() {
                permit.begin();
                return Ok(Ok(permit));
            }
        }
    }

    /// Lets nobody start for `length`.
    pub(super) async fn hold(
        &self,
        limit: &Limit,
        length: Duration,
        cause: &str,
    ) -> Result<(), Error> {
        loop {
            let mut reading = self.0.read(limit).await?;
            reading.state.hold(reading.now, length.as_secs_f64(), cause);
            if self.0.write(&limit.name, &reading).await? {
                return Ok(());
            }
        }
    }

    fn join(&self, caller: Caller) {
        let (mut all, limit) = (GATES.lock(), &caller.request.limit);
        let gates = all.entry(id(limit)).or_default();
        let gate = gates.iter().find(|gate| gate.store == self.0).cloned().unwrap_or_else(|| {
            let gate = Arc::new(Gate {
                store: self.0.clone(),
                arrivals: <_>::default(),
                permits: <_>::default(),
            });
            runtime::handle().spawn(Line::new(gate.clone(), limit.clone()).serve());
            gates.push(gate.clone());
            gate
        });
        gate.arrivals.lock().push(caller);
        gate.permits.has_news.notify_one();
    }
}

fn id(limit: &Limit) -> (String, String) {
    (limit.name.clone(), limit.key.clone())
}

/// What a gate's task keeps between its visits.
struct Line {
    gate: Arc<Gate>,
    holder: Uuid,
    /// As the latest caller gave it.
    limit: Limit,
    callers: Vec<Caller>,
    ended: Vec<Ended>,
    /// How long the last write took.
    lead: Duration,
}

impl Line {
    fn new(gate: Arc<Gate>, limit: Limit) -> Self {
        if gate.store == Store::Process {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    name = limit.name,
                    "this limit holds for one process only: to share it, set FEDERATION_DATABASE_URL, \
                     and build with the SDK's feature `postgres`"
                );
            });
        }
        Self {
            gate,
            holder: Uuid::new_v4(),
            limit,
            callers: Vec::new(),
            ended: Vec::new(),
            lead: Duration::ZERO,
        }
    }

    async fn serve(mut self) {
        loop {
            let pause = self.visit().await.unwrap_or_else(|error| {
                // The write may have happened, and a refund must not count twice.
                self.ended.clear();
                self.callers.drain(..).for_each(|caller| _ = caller.reply.send(Err(error.clone())));
                Duration::from_secs_f64(LIMIT_RENEWAL)
            });
            let pause = if self.is_idle() { IDLE } else { pause };
            if timeout(pause, self.gate.permits.has_news.notified()).await.is_err()
                && pause == IDLE
                && self.leave()
            {
                #[cfg(feature = "prometheus")]
                metrics::limit_visited(self.holder, || None);
                return;
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.callers.is_empty()
            && self.gate.arrivals.lock().is_empty()
            && self.gate.permits.are_all_collected()
    }

    fn leave(&self) -> bool {
        let mut all = GATES.lock();
        let is_idle = self.is_idle();
        if let (true, Some(gates)) = (is_idle, all.get_mut(&id(&self.limit))) {
            gates.retain(|gate| !Arc::ptr_eq(gate, &self.gate));
            if gates.is_empty() {
                all.remove(&id(&self.limit));
            }
        }
        is_idle
    }

    /// Returns the time until the next visit.
    async fn visit(&mut self) -> Result<Duration, Error> {
        loop {
            self.take_arrivals();
            let mut reading = self.gate.store.read(&self.limit).await?;
            let (read_at, Reading { now, rule, .. }) = (Instant::now(), &reading);
            let (now, rule) = (*now, *rule);
            self.take_arrivals();
            self.deny(|request| {
                rule.units
                    .map(|it| it.count.get())
                    .filter(|most| request.units > *most)
                    .map(Denied::TooLarge)
            });
            let held = self.gate.permits.collect(&mut self.ended);
            let since = |caller: &Caller| now - (read_at - caller.came_at).as_secs_f64();
            let asks: Vec<_> = self
                .callers
                .iter()
                .map(|it| (Ask { since: since(it), units: it.request.units }, &it.request.who))
                .collect();
            let visit = Visit {
                holder: self.holder,
                held,
                ended: &self.ended,
                asks: &asks,
                lead: 1.5 * self.lead.as_secs_f64(),
            };
            reading.state.own_rule = self.limit.rule;
            let answer = reading.state.visit(rule, now, &visit);
            if answer.has_changed {
                if !self.gate.store.write(&self.limit.name, &reading).await? {
                    // Processes that collide must not do so again in step.
                    sleep(
                        read_at.elapsed().mul_f64(f64::from(Uuid::new_v4().as_bytes()[0]) / 255.0),
                    )
                    .await;
                    continue;
                }
                self.lead = read_at.elapsed().min(Duration::from_secs(1));
            }
            self.ended.clear();
            #[cfg(feature = "prometheus")]
            let in_use = held as usize + answer.starts.len();
            for (caller, start) in self.callers.drain(..answer.starts.len()).zip(answer.starts) {
                let opens = read_at + Duration::from_secs_f64(start - now);
                let closes = rule.slack().map(|slack| opens + Duration::from_secs_f64(slack));
                // A permit that nobody takes gives itself back.
                let _ = caller.reply.send(Ok(Ok(self.gate.permits.give(
                    start,
                    caller.request.units,
                    opens,
                    closes,
                ))));
            }
            if let Some(refusing) = reading.state.refusing(now) {
                self.deny(|request| {
                    (refusing.is_outage || !request.is_patient)
                        .then(|| Denied::Refusing(refusing.clone()))
                });
            }
            #[cfg(feature = "prometheus")]
            metrics::limit_visited(self.holder, || {
                let (name, waiting) = (self.limit.name.clone(), self.callers.len());
                Some(metrics::LimitReading {
                    name,
                    in_use,
                    waiting,
                    fleet: reading.state.usage(now),
                })
            });
            return Ok(Duration::from_secs_f64(answer.next_visit));
        }
    }

    fn take_arrivals(&mut self) {
        let arrivals = std::mem::take(&mut *self.gate.arrivals.lock());
        if let Some(last) = arrivals.last() {
            self.limit = last.request.limit.clone();
        }
        self.callers.extend(arrivals);
        self.callers.retain(|caller| !caller.reply.is_closed());
        // A caller that missed its time keeps its place.
        self.callers.sort_by_key(|caller| caller.came_at);
    }

    fn deny(&mut self, denial: impl Fn(&Request) -> Option<Denied>) {
        for caller in std::mem::take(&mut self.callers) {
            match denial(&caller.request) {
                Some(denied) => _ = caller.reply.send(Ok(Err(denied))),
                None => self.callers.push(caller),
            }
        }
    }
}
