//! Limits on calls, budgets, fair turns and micro-batches.

mod budgets;
mod calls;
mod micro_batches;
mod shell;
mod turns;

use federation_tests::{Act, Call};

/// So many different jobs that make this call.
fn callers(call: Call, jobs: usize) -> impl Iterator<Item = Act> {
    (0..jobs).map(move |n| Call { input: n.to_string(), ..call.clone() }.into())
}
