//! Shares each reading of the servers among all viewers. A reading is taken only when
//! somebody looks, one at a time, and a slow one never holds up a page that has an older one.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use super::failure::Failure;

/// The usual time between two readings. It is longer than the time between a tab's requests,
/// so one tab already causes as many readings as any number of them.
const INTERVAL: Duration = Duration::from_secs(3);
/// A costly reading is taken less often, so that it keeps a server busy for one part in this many.
const DUTY: u32 = 5;
const LONGEST_REST: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(50);
/// How long a page waits for a reading if it has an older one, and if it has none to trust.
const BRIEF_WAIT: Duration = Duration::from_millis(100);
const FIRST_WAIT: Duration = Duration::from_secs(3);
/// A page may wait for two such readings in turn, and should still answer within 300 ms.
const SCAN_WAIT: Duration = Duration::from_millis(120);
/// A reading that goes through all of a batch's calls keeps a server busy for one part in this many.
const HEAVY_DUTY: u32 = 50;
const MAX_ENTRIES: usize = 256;

/// How long a caller waits for a reading that is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Never,
    /// As long as a person would not mind.
    Briefly,
    /// As `Briefly`, but not for a first reading that is slow. The page then fills in by itself.
    UnlessSlow,
    UntilRead,
}

/// Counts actions. A reading that began before the last one may not show its effect.
#[derive(Clone, Default)]
pub struct Generation(Arc<AtomicU64>);

impl Generation {
    pub fn advance(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The last value that was read, and why the latest try failed if it did. With neither, the
/// first reading is under way.
pub struct Reading<V> {
    pub value: Option<Arc<V>>,
    pub age: Duration,
    pub failure: Option<Failure>,
}

impl<V> Reading<V> {
    /// For a source that this deployment does not have.
    pub fn of(value: V) -> Self {
        Self { value: Some(value.into()), age: Duration::ZERO, failure: None }
    }

    pub fn get(&self) -> Option<&V> {
        self.value.as_deref()
    }

    /// Fails if the request itself was wrong, such as for a batch that does not exist.
    pub fn unless_refused(&self) -> Result<(), Failure> {
        self.failure.clone().filter(|it| it.status.is_client_error()).map_or(Ok(()), Err)
    }

    /// The value, unless the latest try failed.
    pub fn current(&self) -> Result<&V, Failure> {
        let unread = || Failure::new(StatusCode::SERVICE_UNAVAILABLE, "this has not been read yet");
        self.failure.clone().map_or_else(|| self.get().ok_or_else(unread), Err)
    }
}

struct Entry<V> {
    value: Option<(Arc<V>, Instant)>,
    failure: Option<Failure>,
    /// The generation in which the last finished reading began.
    generation: Option<u64>,
    due: Instant,
    /// When the reading that is under way began.
    reading_since: Option<Instant>,
    /// How long the last reading took, if it succeeded.
    cost: Duration,
}

impl<V> Entry<V> {
    fn reading(&self) -> Reading<V> {
        Reading {
            value: self.value.as_ref().map(|(value, _)| value.clone()),
            age: self.value.as_ref().map(|(_, at)| at.elapsed()).unwrap_or_default(),
            failure: self.failure.clone(),
        }
    }
}

type Shared<V> = Arc<watch::Sender<Entry<V>>>;

pub struct Cache<K, V> {
    /// Each with the time of its last use.
    entries: Mutex<HashMap<K, (Shared<V>, Instant)>>,
    generation: Generation,
    pace: Pace,
}

#[derive(Clone, Copy)]
struct Pace {
    interval: Duration,
    is_heavy: bool,
}

impl<K: Hash + Eq + Clone, V: Send + Sync + 'static> Cache<K, V> {
    pub fn new(generation: &Generation) -> Self {
        Self {
            entries: <_>::default(),
            generation: generation.clone(),
            pace: Pace { interval: INTERVAL, is_heavy: false },
        }
    }

    /// For what changes slowly.
    pub fn every(self, interval: Duration) -> Self {
        Self { pace: Pace { interval, ..self.pace }, ..self }
    }

    /// For what may take many seconds to read.
    pub fn heavy(self) -> Self {
        Self { pace: Pace { is_heavy: true, ..self.pace }, ..self }
    }

    /// Calls `read` only if a reading is due and none is under way.
    pub async fn get<F>(&self, key: K, wait: Wait, read: impl FnOnce() -> F) -> Reading<V>
    where
        F: Future<Output = anyhow::Result<V>> + Send + 'static,
    {
        let (entry, wanted, asked) = (self.entry(key), self.generation.get(), Instant::now());
        let (mut changes, mut read) = (entry.subscribe(), Some(read));
        loop {
            let mut is_ours = false;
            entry.send_if_modified(|it| {
                let is_due = it.generation < Some(wanted) || it.due <= asked;
                is_ours = is_due && it.reading_since.is_none() && read.is_some();
                it.reading_since = it.reading_since.or(is_ours.then(Instant::now));
                false
            });
            if let Some(read) = read.take_if(|_| is_ours) {
                let generation = self.generation.get();
                tokio::spawn(refresh(entry.clone(), generation, self.pace, read()));
            }
            let (since, is_first, is_trusted, is_slow) = {
                let it = changes.borrow_and_update();
                (
                    it.reading_since,
                    it.generation.is_none(),
                    it.generation >= Some(wanted),
                    it.cost > BRIEF_WAIT,
                )
            };
            // Counted from the reading's start, so that a server that hangs delays few pages.
            let deadline = since.and_then(|since| match wait {
                Wait::Never => None,
                Wait::UnlessSlow if is_first => Some(since + SCAN_WAIT),
                // A slow reading would not end within the wait anyway.
                Wait::Briefly | Wait::UnlessSlow if is_trusted && is_slow => None,
                Wait::Briefly | Wait::UnlessSlow if is_trusted => Some(since + BRIEF_WAIT),
                Wait::Briefly | Wait::UnlessSlow => Some(since.min(asked) + FIRST_WAIT),
                Wait::UntilRead => Some(since + READ_TIMEOUT * 2),
            });
            let has_ended = match deadline {
                Some(deadline) => timeout_at(deadline, changes.changed()).await.is_ok(),
                None => false,
            };
            let it = entry.borrow();
            if !has_ended || it.generation >= Some(wanted) {
                return it.reading();
            }
        }
    }

    fn entry(&self, key: K) -> Shared<V> {
        let (mut entries, now) = (self.entries.lock(), Instant::now());
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(&key) {
            let oldest = entries.iter().min_by_key(|(_, (_, used))| *used).map(|it| it.0.clone());
            oldest.map(|key| entries.remove(&key));
        }
        let unread = || Entry {
            value: None,
            failure: None,
            generation: None,
            due: now,
            reading_since: None,
            cost: Duration::ZERO,
        };
        let (entry, used) =
            entries.entry(key).or_insert_with(|| (watch::Sender::new(unread()).into(), now));
        *used = now;
        entry.clone()
    }
}

async fn refresh<V: Send + 'static>(
    entry: Shared<V>,
    generation: u64,
    Pace { interval, is_heavy }: Pace,
    read: impl Future<Output = anyhow::Result<V>> + Send + 'static,
) {
    let began = Instant::now();
    // A task of its own, so that the entry is released even if the reading panics.
    let outcome = match tokio::spawn(timeout(READ_TIMEOUT, read)).await {
        Ok(Ok(outcome)) => outcome.map_err(Failure::from),
        Ok(Err(_)) => {
            let text = format!("the servers did not answer within {READ_TIMEOUT:?}");
            Err(Failure::new(StatusCode::GATEWAY_TIMEOUT, text))
        }
        Err(error) => Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    entry.send_modify(|it| {
        let now = Instant::now();
        let cost = if outcome.is_ok() { now - began } else { Duration::ZERO };
        let rest = match is_heavy {
            true => (now - began) * HEAVY_DUTY,
            false => (cost * (DUTY - 1)).min(LONGEST_REST),
        };
        let rest = rest.max(interval / 3);
        // Counted from when it was due, so that the pace does not depend on how often tabs ask.
        it.due = (it.due.min(began) + interval).max(now + rest);
        (it.generation, it.reading_since, it.cost) = (Some(generation), None, cost);
        match outcome {
            Ok(value) => (it.value, it.failure) = (Some((value.into(), now)), None),
            Err(failure) => {
                // An older value is worth showing only while a server is away.
                it.value = it.value.take().filter(|_| failure.status.is_server_error());
                it.failure = Some(failure);
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::{FutureExt, future::join_all};
    use tokio::task::yield_now;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn viewers_share_one_reading_until_an_action_expires_it() {
        let (generation, reads) = (Generation::default(), AtomicU64::new(0));
        let cache = Cache::new(&generation).every(HOUR);
        for expected in [0, 1] {
            let look =
                |_| cache.get((), Wait::UntilRead, || ready(Ok(reads.fetch_add(1, Relaxed))));
            for _ in 0..2 {
                let seen = join_all((0..10).map(look)).await;
                assert!(seen.iter().all(|reading| reading.get() == Some(&expected)));
            }
            generation.advance();
        }
    }

    #[tokio::test]
    async fn a_reading_that_began_before_an_action_is_taken_again() {
        let generation = Generation::default();
        let cache = Cache::new(&generation).every(HOUR);
        let slow = async || {
            yield_now().await;
            Ok("before")
        };
        cache.get((), Wait::Never, slow).await;
        generation.advance();
        assert_eq!(
            cache.get((), Wait::UntilRead, || ready(Ok("after"))).await.get(),
            Some(&"after")
        );
    }

    #[tokio::test]
    async fn a_server_that_hangs_leaves_a_page_the_older_reading() {
        let cache = Cache::new(&Generation::default()).every(Duration::ZERO);
        cache.get((), Wait::UntilRead, || ready(Ok(7))).await;
        cache.entry(()).send_modify(|it| it.due = Instant::now());
        assert_eq!(cache.get((), Wait::Briefly, pending).await.get(), Some(&7));
    }

    #[tokio::test]
    async fn a_page_does_not_wait_for_a_reading_that_is_known_to_be_slow() {
        let cache = Cache::new(&Generation::default());
        cache.get((), Wait::UntilRead, || ready(Ok(7))).await;
        cache.entry(()).send_modify(|it| (it.due, it.cost) = (Instant::now(), HOUR));
        let at_once = cache.get((), Wait::Briefly, pending).now_or_never();
        assert_eq!(at_once.unwrap().get(), Some(&7));
    }

    #[tokio::test]
    async fn the_number_of_entries_is_bounded() {
        let cache = Cache::new(&Generation::default());
        for key in 0..MAX_ENTRIES * 2 {
            cache.get(key, Wait::UntilRead, || ready(Ok(()))).await;
        }
        assert_eq!(cache.entries.lock().len(), MAX_ENTRIES);
    }
}
