//! An app's micro-batches. The SDK gathers, limits and splits their calls, and shares their cost.
//! The items and their values stay in the app.

use std::{collections::HashMap, sync::Arc, time::Duration};

use federation_sdk::{JobId, JobResult, MicroBatch, Step, internal::fresh_id};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::message::{Gather, Notice, Outbox, RequestId, Spent};
use crate::programs::protocol::Fields;

#[derive(Clone, Copy)]
struct Item {
    request: RequestId,
    units: u64,
}

/// The calls in flight. A key is no name for one, since a call may outlast its job's next attempt.
type Calls = Mutex<HashMap<JobId, (Step, oneshot::Sender<JobResult>)>>;

pub(super) struct Gatherers {
    outbox: Outbox,
    by_number: Mutex<HashMap<u32, MicroBatch<Item, ()>>>,
    calls: Arc<Calls>,
}

impl Gatherers {
    pub(super) fn new(outbox: Outbox) -> Self {
        Self { outbox, by_number: <_>::default(), calls: <_>::default() }
    }

    /// Returns once the app has made a call with the item of `request`.
    pub(super) async fn gather(&self, step: Step, request: RequestId, gather: Gather) -> JobResult {
        let batch = self
            .by_number
            .lock()
            .entry(gather.gatherer)
            .or_insert_with(|| self.make(&gather))
            .clone();
        batch.call(step, Item { request, units: gather.units }).await
    }

    fn make(&self, gather: &Gather) -> MicroBatch<Item, ()> {
        let (outbox, calls) = (self.outbox.clone(), self.calls.clone());
        let call = move |items: Vec<Item>, step: Step| {
            let (call, key, (ending, ended)) =
                (fresh_id(), step.idempotency_key(), oneshot::channel());
            outbox.send(&Notice::Call {
                call,
                key: &key,
                items: items.iter().map(|it| it.request).collect(),
            });
            calls.lock().insert(call, (step, ending));
            async move { ended.await?.map(|()| vec![Ok(()); items.len()]) }
        };
        let batch = MicroBatch::new(gather.max_size, Duration::from_millis(gather.linger_ms), call);
        gather
            .limit
            .iter()
            .fold(batch, |batch, limit| batch.with_limit(&**limit, |item| item.units))
    }

    /// Reads what came of a call.
    pub(super) fn end_call(&self, mut fields: Fields<'_>) -> Result<(), String> {
        let (call, spent): (JobId, Spent) = (fields.required("call")?, fields.required("spent")?);
        let verdict = fields.verdict()?;
        let Some((step, ending)) = self.calls.lock().remove(&call) else { return Ok(()) };
        spent.costs.into_iter().for_each(|amount| step.add_cost(amount));
        spent.usage.iter().for_each(|(name, amount)| step.add_usage(name, *amount));
        spent.units.into_iter().for_each(|units| step.set_units(units));
        let _ = ending.send(verdict);
        Ok(())
    }
}
