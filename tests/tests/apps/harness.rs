//! Results, costs, cancels and whole pipelines, with no server.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use federation_sdk::{
    Context, JobErrorKind, JobResult, JobState, Middleware, Next, Outcome, Reason, testing::Harness,
};
use federation_tests::*;
use serde_json::{Value, json};
use tempfile::TempDir;

fn harness() -> (Harness<Act>, TempDir) {
    let folder = TempDir::new().unwrap();
    (Harness::new(Drill::new(Journal::in_folder(folder.path()))), folder)
}

#[tokio::test]
async fn a_report_has_the_progress_and_cost_of_any_run_and_the_result_of_a_success() {
    let (harness, _folder) = harness();
    let work = [Act::ShowProgress(1, 2), Act::AddCost(2.0), Act::SetResult(7.into())];
    let done = harness.run(&Act::All(work.to_vec())).await;
    assert_eq!(
        (done.result::<u8>().unwrap(), done.cost(), done.progress().unwrap().total),
        (7, 2.0, 2)
    );
    let failed = harness.run(&Act::All([&work[..], &[Act::FailOnce]].concat())).await;
    assert_eq!((failed.result::<Option<u8>>().unwrap(), failed.cost()), (None, 2.0));
    assert_eq!(failed.result::<u8>().unwrap_err().to_string(), "the job set no result");

    let huge = harness.run(&Act::SetResult("x".repeat(1024 * 1024).into())).await;
    assert_eq!(huge.outcome().reason(), Some(Reason::Rejected));
    assert_has(huge.outcome().error().unwrap(), "over the limit of 1 MiB");
}

#[derive(Default)]
struct Verdicts(Mutex<Vec<Option<JobErrorKind>>>);

impl Middleware for Verdicts {
    async fn wrap(&self, ctx: &Context, next: Next<'_>) -> JobResult {
        let verdict = next.run().await;
        assert!(ctx.is_cancelled());
        self.0.lock().unwrap().push(verdict.as_ref().err().map(|error| error.kind()));
        verdict
    }
}

#[tokio::test]
async fn middleware_sees_a_cancel_whether_the_handler_returns_or_is_dropped() {
    let ((harness, _folder), verdicts) = (harness(), Arc::new(Verdicts::default()));
    let harness = harness.with_middleware(verdicts.clone()).with_cancel_after(Duration::ZERO);
    assert_eq!(harness.run(&Act::Succeed).await.outcome(), &Outcome::Cancelled);
    let harness = harness.with_cancel_after(Duration::from_millis(10));
    for act in [Act::AwaitCancel, Act::AwaitFlag("never".into())] {
        assert_eq!(harness.run(&act).await.outcome(), &Outcome::Cancelled);
    }
    let cancelled = Some(JobErrorKind::Cancelled);
    assert_eq!(*verdicts.0.lock().unwrap(), [cancelled; 3]);
}

#[tokio::test]
async fn a_pipeline_joins_once_though_its_parent_runs_twice() {
    let (harness, _folder) = harness();
    let page = |n: u32| Act::All(vec![Act::AddCost(1.0), Act::SetResult(n.into())]);
    let join = Act::join([Act::join([page(1), page(2)]), Act::join([]), page(3)]);
    let first_run = harness.run(&join).await;
    assert_eq!((first_run.children().len(), first_run.last_steps().len()), (3, 1));

    let report = harness.run_pipeline(&Act::All(vec![join, Act::FailOnce])).await;
    assert_eq!((report.is_done(), report.jobs().len(), report.cost()), (true, 9, 3.0));
    let of = |results: Value| json!({"results": results, "failed": []});
    let expected = of(json!([of(json!([1, 2])), of(json!([])), 3]));
    assert_eq!(
        (report.jobs()[0].runs(), report.jobs()[1].result::<Value>().unwrap()),
        (2, expected)
    );
}

#[tokio::test]
async fn a_dead_or_unhandled_descendant_blocks_a_join_unless_it_runs_despite_failures() {
    let (harness, _folder) = harness();
    let follow_up = |queue: &str| Act::FollowUp { queue: queue.into(), act: Act::Panic.into() };
    for queue in [QUEUE, "drill.other"] {
        let blocked = harness.run_pipeline(&Act::join([follow_up(queue)])).await;
        assert_eq!((blocked.is_done(), blocked.jobs()[1].state()), (false, JobState::Pending));
    }
    let children = vec![follow_up(QUEUE), Act::SetResult(1.into())];
    let lenient = Act::Join { children, last_step: Act::Collect.into(), despite_failures: true };
    let summary = harness.run_pipeline(&lenient).await.jobs()[1].result::<Value>().unwrap();
    assert_eq!(summary, json!({"results": [null, 1], "failed": ["dead"]}));
}

#[tokio::test]
async fn a_last_step_can_be_run_alone() {
    let (harness, _folder) = harness();
    let report = harness.with_child_results(["a", "b"]).run(&Act::Collect).await;
    assert_eq!(report.result::<Value>().unwrap()["results"], json!(["a", "b"]));
}
