//! Lets one check serve many slots, such as the check whether a window has room.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;

/// For each key, at most one check runs and one waits.
pub(super) struct SharedCheck<K>(Mutex<HashMap<K, Weak<Turns>>>);

#[derive(Default)]
struct Turns {
    running: AsyncMutex<()>,
    next: AsyncMutex<()>,
}

impl<K> Default for SharedCheck<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> SharedCheck<K> {
    /// Runs `check`, unless another caller's check has yet to start. That one will see what
    /// this caller has committed, and its job stays unacked until then.
    pub(super) async fn run<T>(&self, key: &K, check: impl Future<Output = T>) -> Option<T> {
        let turns = self.turns(key);
        let next = turns.next.try_lock().ok()?;
        let _running = turns.running.lock().await;
        drop(next);
        Some(check.await)
    }

    fn turns(&self, key: &K) -> Arc<Turns> {
        let mut known = self.0.lock();
        known.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::default();
            known.retain(|_, turns| turns.strong_count() > 0);
            known.insert(key.clone(), Arc::downgrade(&turns));
            turns
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, pin::pin};

    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn a_caller_is_spared_only_by_a_check_of_its_key_that_has_yet_to_start() {
        let (checks, (end, ended)) = (SharedCheck::default(), oneshot::channel());
        let at_once = |key| checks.run(&key, ready(())).now_or_never();
        let (mut first, mut second) = (pin!(checks.run(&1, ended)), pin!(checks.run(&1, ready(2))));
        assert!(first.as_mut().now_or_never().is_none());
        // A caller that gives up its wait spares nobody.
        assert_eq!(at_once(1), None);
        assert_eq!(second.as_mut().now_or_never(), None);
        assert_eq!((at_once(1), at_once(2)), (Some(None), Some(Some(()))));

        end.send(1).unwrap();
        assert_eq!(first.now_or_never(), Some(Some(Ok(1))));
        assert_eq!(second.now_or_never(), Some(Some(2)));
        assert_eq!(at_once(1), Some(Some(())));
    }
}
