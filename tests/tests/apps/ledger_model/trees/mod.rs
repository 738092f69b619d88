//! The second model: tracked jobs and a batch, whose jobs grow trees of follow-ups and
//! joins on a worker with slots, while they are paused, cancelled, killed and replayed.

mod expected;
mod play;
mod system;

use play::Play;

const STEPS: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operation {
    /// Enqueues under one of a few keys.
    Enqueue,
    /// Enqueues a job whose message another client takes, so that it becomes unclaimed.
    Intercept,
    /// Enqueues a job whose time is far off.
    Schedule,
    /// Brings the time of every such job.
    MakeDue,
    /// Adds a record to the batch, which has a last step.
    Submit,
    FollowUp,
    /// Makes a join. In a job that has made one, it offers other children, which must not count.
    FanOut,
    Succeed,
    Reject,
    Fail,
    Kill,
    /// Delivers again any message that the queue ever had.
    Duplicate,
    Replay,
    Cancel,
    Pause,
    Resume,
    CancelBatch,
}

async fn play(seed: u64) -> Result<(), String> {
    use Operation::*;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut operations =
        vec![Enqueue, Submit, FanOut, FanOut, FollowUp, Succeed, Succeed, Succeed, Fail];
    let optional = [
        &[Schedule, MakeDue][..],
        &[Reject, Replay],
        &[Kill],
        &[Duplicate],
        &[Cancel],
        &[Pause, Resume],
        &[Intercept],
    ];
    operations.extend(optional.into_iter().filter(|_| random.u8(..4) > 0).flatten());
    let mut steps: Vec<_> = (0..STEPS).map(|_| *random.choice(&operations).unwrap()).collect();
    if seed % 2 == 1 {
        steps[random.usize(STEPS / 2..STEPS)] = CancelBatch;
    }

    let mut play = Play::start(random).await;
    let played = async {
        for operation in [Intercept, Submit, Enqueue].into_iter().chain(steps) {
            play.step(operation).await?;
        }
        play.finish_everything().await
    };
    played
        .await
        .map_err(|violation| format!("seed {seed}: {violation:?}\n  after {}", play.log.join(", ")))
}

#[tokio::test]
async fn random_joins_pauses_and_cancels_keep_the_ledgers_invariants() {
    super::play_seeds(play).await;
}
