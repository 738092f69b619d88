//! Joins, as an author and an operator meet them.

use federation_tests::*;
use serde_json::{Value, json};

use crate::batch_site::{BatchSite, NEXT, assert_fields, follow_up, result};

fn collected(results: Value) -> Value {
    json!({"results": results, "failed": []})
}

fn blocked_until(flag: &str, value: u32) -> Act {
    Act::All(vec![Act::RejectUntilFlag(flag.into()), result(value)])
}

#[test]
fn the_documented_pipeline_is_under_80_lines() {
    let page = std::fs::read_to_string(project_file("docs/pipelines.md")).unwrap();
    let code = page.split("```").nth(1).unwrap();
    assert!(code.contains("fan_out") && code.lines().count() < 80);
}

#[tokio::test]
async fn each_last_step_is_released_once_though_parents_run_twice_and_servers_are_killed() {
    pipeline::joins_survive(30).await;
}

#[tokio::test]
async fn joins_nest_take_no_children_and_need_only_one_slot_and_one_place_in_the_window() {
    let it = BatchSite::new().await;
    let inner = Act::join([result(1), result(2)]);
    it.submit([Act::join([inner, Act::join([]), result(3)])], "--window 1").await;
    let _worker = it.work(1);
    assert_fields(&it.wait(0).await, json!({"done": 9, "records": 1, "records_submitted": 1}));
    let outer = collected(json!([collected(json!([1, 2])), collected(json!([])), 3]));
    assert_eq!((&it.results().await[0], it.runs()), (&outer, 9));
}

#[tokio::test]
async fn a_last_step_waits_for_the_follow_ups_of_its_children() {
    let it = BatchSite::new().await;
    it.submit([Act::join([follow_up(NEXT, Act::Succeed)])], "").await;
    let _worker = it.work(2);
    it.until("the parent and its child are done", |status| status.done == 2).await;
    let status = it.status().await;
    assert_fields(&status, json!({"done": 2, "pending": 2, "records": 0, "blocked": 0}));
    assert_eq!(status["queues"][0]["joining"], 1);
    let _next = it.site.start(&format!("fedctl work {NEXT} -- true"));
    assert_fields(&it.wait(0).await, json!({"done": 4, "records": 1}));
}

#[tokio::test]
async fn a_dead_child_blocks_its_join_and_those_above_until_it_is_replayed() {
    let it = BatchSite::new().await;
    let inner = Act::join([result(1), blocked_until("mended", 2)]);
    it.submit([Act::join([inner]), Act::join([result(3)])], "").await;
    let _worker = it.work(2);
    assert_fields(
        &it.wait(1).await,
        json!({"dead": 1, "pending": 2, "blocked": 1, "records": 1, "seconds_left": null,
               "stalled": [{"reason": "blocked_joins", "joins": 1}]}),
    );
    assert_has(&it.site.fedctl("batch wait b").await.exits(1).stdout, "dead jobs block 1 join");

    it.site.journal.raise("mended");
    it.site.until_ready("drill.dlq", 1).await;
    it.site.fedctl("replay-dlq drill").await.exits(0);
    assert_fields(&it.wait(0).await, json!({"records": 2, "blocked": 0, "stalled": []}));
    let outer = collected(json!([collected(json!([1, 2]))]));
    assert!(it.results().await.as_array().unwrap().contains(&outer));
}

#[tokio::test]
async fn a_last_step_can_run_despite_failures_and_is_told_of_them() {
    let it = BatchSite::new().await;
    let (children, last_step) = (vec![Act::Reject("no".into()), result(1)], Act::Collect.into());
    it.submit([Act::Join { children, last_step, despite_failures: true }], "").await;
    let _worker = it.work(2);
    assert_fields(&it.wait(1).await, json!({"dead": 1, "pending": 0, "records": 0}));
    assert_eq!(it.results().await[0], json!({"results": [1], "failed": ["dead"]}));
}

#[tokio::test]
async fn cancelling_a_parent_cancels_what_is_under_it() {
    let it = BatchSite::new().await;
    it.submit([Act::join([Act::join([Act::AwaitCancel])])], "").await;
    let _worker = it.work(2);
    it.site.journal.until(Mark::Started, 3).await;
    let parent = it.site.journal.lines(Mark::Started)[0].id;
    it.database.execute(&format!("SELECT federation.cancel('{parent}')")).await;
    assert_fields(&it.wait(1).await, json!({"pending": 0, "records": 0, "is_cancelled": false}));
    assert_eq!((it.results().await, it.runs()), (json!([]), 3));
}

#[tokio::test]
async fn the_last_step_of_a_batch_runs_once_after_every_other_job() {
    let it = BatchSite::new().await;
    let jobs = || [Act::join([result(1)]), blocked_until("mended", 2)];
    it.submit(jobs(), &format!("--then {NEXT}")).await;
    it.submit(jobs(), &format!("--then {NEXT}")).await;
    let (_worker, last) = (it.work(2), it.site.start(&format!("fedctl work {NEXT} -- tee -a ran")));
    let blocked = it.wait(1).await;
    assert_fields(
        &blocked,
        json!({"pending": 1, "blocked": 1, "records": 1, "records_submitted": 2}),
    );
    assert!(!it.site.path("ran").exists());

    it.site.journal.raise("mended");
    it.site.fedctl("batch finish b").await.exits(0);
    assert_fields(&it.wait(0).await, json!({"done": 5, "records": 2}));
    it.submit(jobs(), &format!("--then {NEXT}")).await;
    assert_eq!(it.wait(0).await["total"], 5);
    last.until_logged("job done").await;
    assert_eq!(std::fs::read_to_string(it.site.path("ran")).unwrap().trim(), r#"{"batch":"b"}"#);
}

#[tokio::test]
async fn cancelling_the_last_step_of_a_join_cancels_that_of_its_batch() {
    let it = BatchSite::new().await;
    it.submit([Act::join([Act::AwaitFlag("go".into())])], &format!("--then {NEXT}")).await;
    let (_worker, _last) = (it.work(2), it.site.start(&format!("fedctl work {NEXT} -- true")));
    it.site.journal.until(Mark::Started, 2).await;
    let inner = "federation.jobs WHERE join_rule IS NOT NULL AND parent IS NOT NULL";
    it.database.execute(&format!("SELECT federation.cancel(id) FROM {inner}")).await;
    it.site.journal.raise("go");
    assert_fields(&it.wait(1).await, json!({"done": 2, "cancelled": 2, "pending": 0}));
}

#[tokio::test]
async fn a_last_step_for_a_missing_queue_refuses_the_submit() {
    let it = BatchSite::new().await;
    it.site.write("jobs.jsonl", "{}");
    let submit = format!("batch submit b {QUEUE} jobs.jsonl --then drill.nowhere");
    assert_has(&it.site.fedctl(&submit).await.exits(1).stderr, "drill.nowhere");
    it.site.fedctl("batch status b").await.exits(1);
}

#[tokio::test]
async fn an_edited_parent_gets_the_join_that_it_asks_for_now() {
    let it = BatchSite::new().await;
    let _worker = it.work(2);
    let submit = async |children: &[u32], ending: Act| {
        let join = Act::join(children.iter().copied().map(result));
        let mut manifest = it.batch.updating_manifest().await.unwrap();
        let key = federation_sdk::PublishOptions::new().with_key("k");
        manifest.add_with(&Act::All(vec![join, ending]), key).await.unwrap();
        manifest.submit().await.unwrap();
    };
    submit(&[1, 2], Act::Reject("too late".into())).await;
    assert_fields(&it.wait(1).await, json!({"done": 2, "dead": 1, "blocked": 1}));
    submit(&[7, 1], Act::Succeed).await;
    assert_fields(&it.wait(0).await, json!({"total": 5, "records": 1}));
    assert_eq!(it.results().await, json!([{"failed": [], "results": [7, 1]}, 1, 7]));
}
