use std::time::Duration;

use federation_sdk::{Context, Handler, Job, JobResult, Outcome, Reason, testing::Harness};
use federation_tests::assert_has;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Task {
    Review,
    ChangedType,
    Named(String),
    Large(usize),
    Costing(String),
    PublishInStep,
    Cached(String),
}

impl Job for Task {
    const QUEUE: &'static str = "docs.read";
}

struct Reader;

async fn paid(ctx: &Context, name: &str, cost: f64, bytes: usize) -> JobResult {
    let call = |step: federation_sdk::Step| async move {
        step.add_cost(cost);
        Ok("x".repeat(bytes))
    };
    ctx.step(name, &()).run(call).await.map(drop)
}

impl Handler for Reader {
    type Job = Task;

    async fn handle(&self, task: Task, ctx: &Context) -> JobResult {
        let week = Duration::from_secs(7 * 86_400);
        match task {
            Task::Review => {
                paid(ctx, "read", 1.0, 1).await?;
                ctx.sleep("rest", week).await?;
                let answer: Option<bool> = ctx.wait_for("review", week).await?;
                paid(ctx, "write", 2.0, 1).await?;
                ctx.set_result(&answer)
            }
            Task::ChangedType => {
                paid(ctx, "read", 0.0, 1).await?;
                ctx.step("read", &()).run(|_| async { Ok(7) }).await.map(drop)
            }
            Task::Cached(text) => ctx
                .set_result(&ctx.step("a", &()).cache_for(week).run(|_| async { Ok(text) }).await?),
            Task::Named(name) => paid(ctx, &name, 0.0, 1).await,
            Task::Large(bytes) => paid(ctx, "big", 0.0, bytes).await,
            Task::Costing(cost) => paid(ctx, "a", cost.parse()?, 1).await,
            Task::PublishInStep => {
                ctx.step("a", &()).run(|_| ctx.publish(&Task::Review)).await.map(drop)
            }
        }
    }
}

#[tokio::test]
async fn sleeps_and_waits_take_no_time_and_end_with_the_signal_or_without() {
    let report = Harness::new(Reader).with_signal("review", &true).run(&Task::Review).await;
    assert_eq!((report.result::<bool>().unwrap(), report.cost()), (true, 3.0));
    assert_eq!(report.calls(), ["read", "write"]);
    let report = Harness::new(Reader).run(&Task::Review).await;
    assert_eq!(
        (report.outcome(), report.result::<Option<bool>>().unwrap()),
        (&Outcome::Done, None)
    );
}

#[tokio::test]
async fn a_run_that_is_failed_after_a_step_resumes_behind_it() {
    let harness = Harness::new(Reader).with_failure_after("read");
    let (first, second) = (harness.run(&Task::Review).await, harness.run(&Task::Review).await);
    assert!(matches!(first.outcome(), Outcome::Retry { .. }) && second.outcome() == &Outcome::Done);
    assert!(first.calls() == ["read"] && second.calls() == ["write"]);
}

#[tokio::test]
async fn a_wrong_step_parks_its_job_with_the_cause() {
    let harness = Harness::new(Reader);
    assert_eq!(harness.run(&Task::Large((4 << 20) - 2)).await.outcome(), &Outcome::Done);
    for (task, cause) in [
        (Task::Large(4 << 20), "step \"big\" is 4194306 bytes, over the limit of 4 MiB"),
        (Task::ChangedType, "the stored value of step \"read\" does not decode"),
        (Task::Named(String::new()), "1 to 200 bytes"),
        (Task::Named("x".repeat(201)), "1 to 200 bytes"),
        (Task::Costing("-1".into()), "a cost is a number from 0"),
        (Task::Costing("NaN".into()), "and not NaN"),
        (Task::PublishInStep, "cannot be inside a step"),
    ] {
        let report = harness.run(&task).await;
        assert_eq!(report.outcome().reason(), Some(Reason::Rejected), "{cause}");
        assert_has(report.outcome().error().unwrap(), cause);
    }
}

#[tokio::test]
async fn a_cached_step_with_no_input_is_shared_only_by_equal_payloads() {
    let harness = Harness::new(Reader);
    for (text, calls) in [("x", 1), ("y", 1), ("x", 0)] {
        let report = harness.run(&Task::Cached(text.into())).await;
        assert_eq!(
            (report.result::<String>().unwrap(), report.calls().len()),
            (text.into(), calls)
        );
    }
}
