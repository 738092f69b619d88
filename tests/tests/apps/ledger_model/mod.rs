//! Plays random sequences of operations on real programs and servers, and checks
//! the invariants of `specs/ledger.md` after each. `MODEL_SEEDS=N` plays more.
//!
//! The model here is of payloads and their sendings. That in `trees` is of jobs and their descendants.

mod model;
mod spy;
mod system;
mod trees;

use model::{Model, Violation};

const STEPS: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operation {
    /// Makes a batch, or submits its keys again with other payloads.
    Submit,
    Forget,
    Finish,
    Purge,
    /// Delivers again any message that the queue ever had.
    Duplicate,
    /// Exports a dead job, changes its payload and publishes it.
    Edit,
    Replay,
    Succeed,
    Reject,
    Fail,
    Kill,
    /// Kills the worker now, and whenever this payload runs again.
    Poison,
    /// Lets every job succeed, until the worker is idle.
    Drain,
}

/// Each sequence leaves some operations out, which lets the rest meet more often.
async fn play(seed: u64) -> Result<(), String> {
    use Operation::*;
    let mut random = fastrand::Rng::with_seed(seed);
    let optional = [Forget, Purge, Duplicate, Edit, Replay, Fail, Kill, Poison, Drain];
    let mut operations = vec![Submit, Submit, Finish, Finish, Succeed, Reject];
    operations.extend(optional.into_iter().filter(|_| random.bool()).flat_map(|it| [it; 2]));
    // Operations come in bursts, because some faults need the same one several times in a row.
    let burst = || std::iter::repeat_n(*random.choice(&operations).unwrap(), random.usize(1..=3));
    let steps: Vec<_> = std::iter::repeat_with(burst).flatten().take(STEPS).collect();

    let mut model = Model::start(random).await;
    let played = async {
        for operation in [Submit; 3].into_iter().chain(steps) {
            model.step(operation).await?;
        }
        model.finish_everything().await
    };
    played.await.map_err(|violation: Violation| {
        format!("seed {seed}: {violation:?}\n  after {}", model.log.join(", "))
    })
}

async fn play_seeds(play: impl AsyncFn(u64) -> Result<(), String>) {
    let seeds = std::env::var("MODEL_SEEDS").map_or(4, |count| count.parse().unwrap());
    let mut failures = Vec::new();
    for seed in 0..seeds {
        failures.extend(play(seed).await.err());
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn random_operations_keep_the_ledgers_invariants() {
    play_seeds(play).await;
}
