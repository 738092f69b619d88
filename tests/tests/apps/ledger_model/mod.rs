//! Plays random sequences of operations and faults on real workers and servers. After each it
//! checks the promise of `specs/ledger.md`, and at the end that all work ends.
//! `MODEL_SEEDS=N` plays more, and `MODEL_SEEDS=A..B` plays those.

mod play;
mod promise;
mod reruns;
mod system;

use futures_util::{StreamExt, stream};
use play::Play;

const STEPS: usize = 48;
const AT_ONCE: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operation {
    /// Enqueues a tracked job under one of a few keys.
    Enqueue,
    /// Enqueues a job whose time is far off.
    Schedule,
    /// Enqueues a job in one of two partitions, each of which runs one job at a time.
    EnqueueInPartition,
    /// Brings the time of every such job, and ends every sleep.
    MakeDue,
    /// Adds a record to the batch, which has a last step.
    Submit,
    EnqueueInBatch,
    /// Gives a record of the batch a new payload.
    Update,
    Replay,
    Cancel,
    Signal,
    Pause,
    Resume,
    CancelBatch,
    Forget,

    /// What a running job does. A job that runs again may ask for the same, or for something else.
    FollowUp,
    /// A follow-up under a key that other jobs of the batch use too.
    SharedFollowUp,
    FanOut,
    /// Runs a step of one of two names.
    Step,
    /// Has two runs contend for one permit, or for a budget that covers one call.
    Call,
    Sleep,
    AwaitSignal,
    Succeed,
    Reject,
    Fail,

    Kill,
    /// Purges the queue.
    LoseTickets,
    /// Delivers again any message that the queue ever had.
    DuplicateTicket,
    /// Takes a ticket out of the queue, and delivers the one that was taken before.
    DelayTicket,
    Backup,
    Restore,
    /// Starts or stops a worker that has no database, or another one.
    ToggleWrongWorker,
}

/// Each sequence leaves some operations out, which lets the rest meet more often.
async fn play(seed: u64) -> Result<(), String> {
    use Operation::*;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut operations =
        vec![Enqueue, Submit, FanOut, FanOut, FollowUp, Succeed, Succeed, Succeed, Fail];
    let optional = [
        &[Schedule, MakeDue][..],
        &[EnqueueInBatch],
        &[Update],
        &[Reject, Replay],
        &[Cancel],
        &[Pause, Resume],
        &[SharedFollowUp, SharedFollowUp],
        &[Step, Step, Step],
        &[Call, Call, Call],
        &[EnqueueInPartition, EnqueueInPartition],
        &[Sleep, MakeDue],
        &[AwaitSignal, AwaitSignal, Signal, Signal],
        &[Kill],
        &[LoseTickets],
        &[DuplicateTicket],
        &[DelayTicket],
        &[Backup, Restore],
        &[ToggleWrongWorker],
    ];
    operations.extend(optional.into_iter().filter(|_| random.u8(..3) > 0).flatten());
    let mut steps: Vec<_> = (0..STEPS).map(|_| *random.choice(&operations).unwrap()).collect();
    for rare in [CancelBatch, Forget] {
        if random.u8(..3) == 0 {
            steps[random.usize(STEPS / 3..STEPS)] = rare;
        }
    }

    let mut play = Play::start(random).await;
    let played = async {
        for operation in [Submit, Enqueue, Backup].into_iter().chain(steps) {
            play.step(operation).await?;
        }
        play.finish_everything().await
    };
    played.await.map_err(|violation| {
        format!(
            "seed {seed}: {violation:?}\n  after {}\n  with {:#?}",
            play.log.join(", "),
            play.summary()
        )
    })
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("MODEL_SEEDS").unwrap_or("6".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    first.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test]
async fn random_operations_and_faults_keep_the_ledgers_promise() {
    let seeds = stream::iter(seeds());
    let ends: Vec<_> = seeds.map(play).buffer_unordered(AT_ONCE).collect().await;
    let failures: Vec<_> = ends.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}
