//! Gathers the calls of many jobs into one call of a list.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use federation_core::{JobError, JobErrorKind, internal::cancelled_error};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{Step, limited::Limited};
use crate::limits::Limit;

type Results<O> = Result<Vec<Result<O, JobError>>, JobError>;
type Function<I, O> = dyn Fn(Vec<I>, Step) -> BoxFuture<'static, Results<O>> + Send + Sync;
type Open<I, O> = Mutex<Option<Arc<Gathering<I, O>>>>;
type Units<I> = dyn Fn(&I) -> u64 + Send + Sync;

/// A function of a list, which each job calls with one item. Clones gather into the same calls.
///
/// ```no_run
/// # use std::time::Duration;
/// # use federation_sdk::*;
/// # struct Reply { vectors: Vec<Vec<f32>>, price: f64 }
/// # async fn embed_all(_: &[String]) -> std::io::Result<Reply> { unimplemented!() }
/// let embed = MicroBatch::new(16, Duration::from_millis(200), |texts: Vec<String>, call| async move {
///     let reply = embed_all(&texts).await?;
///     call.add_cost(reply.price);
///     Ok(reply.vectors.into_iter().map(Ok).collect())
/// });
///
/// # async fn example(ctx: &Context, embed: &MicroBatch<String, Vec<f32>>, text: &String) -> JobResult {
/// // In the handler:
/// let vector = ctx.step("embed", text).run(|step| embed.call(step, text.clone())).await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct MicroBatch<I, O> {
    max_size: usize,
    linger: Duration,
    function: Arc<Function<I, O>>,
    limit: Option<(Limit, Arc<Units<I>>)>,
    open: Arc<Open<I, O>>,
}

struct Item<I, O> {
    input: I,
    step: Step,
    reply: oneshot::Sender<Result<O, JobError>>,
}

/// The items of the next call.
struct Gathering<I, O> {
    items: Mutex<Vec<Item<I, O>>>,
    is_due: Notify,
}

impl<I: Clone + Send + Sync + 'static, O: Send + 'static> MicroBatch<I, O> {
    /// `function` is called with `max_size` items, or with fewer once the first has waited for
    /// `linger`. It returns a result for each, in order. Its cost and usage are shared equally.
    ///
    /// If the whole call fails or panics, each half is tried again, so that a bad item fails alone.
    pub fn new<F>(
        max_size: usize,
        linger: Duration,
        function: impl Fn(Vec<I>, Step) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Results<O>> + Send + 'static,
    {
        let function: Arc<Function<I, O>> =
            Arc::new(move |items, step| function(items, step).boxed());
        Self { max_size, linger, function, limit: None, open: <_>::default() }
    }

    /// Each call takes one permit of `limit`, with the sum of its items' `units`.
    pub fn with_limit(
        self,
        limit: impl Into<Limit>,
        units: impl Fn(&I) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self { limit: Some((limit.into(), Arc::new(units))), ..self }
    }

    /// Adds `item` to the next call, and waits for its result. `step` gets its share of the cost.
    pub async fn call(&self, step: Step, item: I) -> Result<O, JobError> {
        step.holdings.with(step.name(), self.limit.as_ref().map(|(limit, _)| limit), false)?;
        let ((reply, mut result), ctx) = (oneshot::channel(), step.context().clone());
        let gathering = self.add(Item { input: item, step: step.clone(), reply });
        tokio::select! {
            result = &mut result => return result?,
            () = ctx.stopping() => gathering.is_due.notify_one(),
            () = ctx.cancelled() => {
                // An item that has been sent is paid for, so its value is worth the wait.
                if gathering.items.lock().extract_if(.., |it| it.step.is(&step)).count() > 0 {
                    return Err(cancelled_error());
                }
            }
        }
        result.await?
    }

    fn add(&self, item: Item<I, O>) -> Arc<Gathering<I, O>> {
        let mut open = self.open.lock();
        let gathering = open.get_or_insert_with(|| {
            let gathering = Arc::new(Gathering { items: <_>::default(), is_due: <_>::default() });
            tokio::spawn(self.clone().send_when_due(gathering.clone()));
            gathering
        });
        let gathering = gathering.clone();
        let mut items = gathering.items.lock();
        items.push(item);
        if items.len() >= self.max_size {
            *open = None;
            gathering.is_due.notify_one();
        }
        drop(items);
        gathering
    }

    async fn send_when_due(self, gathering: Arc<Gathering<I, O>>) {
        let _ = tokio::time::timeout(self.linger, gathering.is_due.notified()).await;
        self.open.lock().take_if(|open| Arc::ptr_eq(open, &gathering));
        let mut parts = vec![std::mem::take(&mut *gathering.items.lock())];
        while let Some(mut items) = parts.pop() {
            for gone in
                items.extract_if(.., |it| it.reply.is_closed() || it.step.context().is_cancelled())
            {
                let _ = gone.reply.send(Err(cancelled_error()));
            }
            let Some(first) = items.first() else { continue };
            let results = match self.send(first.step.clone(), &items).await {
                Ok(results) if results.len() == items.len() => results,
                Ok(results) => {
                    let error = format!(
                        "the micro-batch gave {} results for {} items",
                        results.len(),
                        items.len()
                    );
                    items.iter().map(|_| Err(error.as_str().into())).collect()
                }
                // The job in whose name the call waited was cancelled, and the others go on.
                Err(error)
                    if error.kind() == JobErrorKind::Cancelled
                        && first.step.context().is_cancelled() =>
                {
                    parts.push(items);
                    continue;
                }
                Err(error)
                    if items.len() > 1
                        && matches!(
                            error.kind(),
                            JobErrorKind::Retry | JobErrorKind::DeadLetter
                        ) =>
                {
                    parts.extend([items.split_off(items.len() / 2), items]);
                    continue;
                }
                Err(error) => items.iter().map(|_| Err(error.clone())).collect(),
            };
            items.into_iter().zip(results).for_each(|(item, result)| _ = item.reply.send(result));
        }
    }

    /// Makes one call, in the name of the job of `first`.
    async fn send(&self, first: Step, items: &[Item<I, O>]) -> Results<O> {
        let (call, inputs) = (
            Step::of_all(&first, items.iter().map(|it| &it.step)),
            items.iter().map(|it| it.input.clone()),
        );
        let inputs: Vec<_> = inputs.collect();
        let limited = self.limit.as_ref().map(|(limit, units)| Limited {
            limit: limit.clone(),
            units: inputs.iter().map(&**units).fold(0, u64::saturating_add),
        });
        // No job's timeout runs while the call waits for its limit.
        let pause =
            || items.iter().map(|it| it.step.context().0.clock.pause_call()).collect::<Vec<_>>();
        let pauses = Mutex::new(pause());
        let once = || async {
            pauses.lock().clear();
            let calling =
                AssertUnwindSafe(async { (self.function)(inputs.clone(), call.clone()).await })
                    .catch_unwind();
            let ended = tokio::select! {
                ended = calling => ended.unwrap_or_else(|panic| Err(super::executor::panicked(&*panic))),
                () = all_gone(items) => Err(JobError::snooze(Duration::ZERO)),
            };
            *pauses.lock() = pause();
            ended
        };
        let results = first.context().call_limited(first.name(), limited, &call, None, once).await;
        call.share_between(&items.iter().map(|it| &it.step).collect::<Vec<_>>());
        results
    }
}

/// Resolves once no job waits for the call, as when all have timed out. It would keep its permit forever.
async fn all_gone<I, O>(items: &[Item<I, O>]) {
    while !items.iter().all(|item| item.reply.is_closed()) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl<I, O> Clone for MicroBatch<I, O> {
    fn clone(&self) -> Self {
        Self {
            function: self.function.clone(),
            limit: self.limit.clone(),
            open: self.open.clone(),
            ..*self
        }
    }
}

impl<I, O> fmt::Debug for MicroBatch<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MicroBatch")
            .field("max_size", &self.max_size)
            .field("linger", &self.linger)
            .finish_non_exhaustive()
    }
}
