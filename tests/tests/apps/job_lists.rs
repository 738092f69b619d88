//! `fedctl jobs`, and `cancel` and `retry` with its filters.

use federation_sdk::{
    Batch, EnqueueOptions, Jobs,
    admin::{Admin, JobFilter, JobOrder, ListedState},
};
use federation_tests::*;
use serde_json::{Value, json};

use crate::batch_site::{BatchSite, assert_fields, result};

async fn listed(it: &BatchSite, flags: &str) -> Vec<Value> {
    it.site.fedctl(&format!("jobs --json {flags}")).await.exits(0).lines()
}

#[tokio::test]
async fn each_state_lists_the_jobs_that_the_status_counts() {
    let it = BatchSite::new().await;
    let slow = Act::All(vec![Act::Sleep(300), Act::AddCost(0.5)]);
    let acts = [
        vec![Act::AddCost(2.5), slow, Act::Reject("torn".into()), Act::AwaitFlag("never".into())],
        vec![Act::Fail("refused".into()); 3],
        vec![Act::wait_for("review"); 2],
    ];
    it.submit(acts.concat(), "").await;
    assert_eq!(listed(&it, "--state due").await.len(), 9);
    let _worker = it.work_with_slow_retries(3);
    it.until("all have run", |it| {
        (it.done, it.dead, it.running, it.queues[0].delayed) == (2, 1, 1, 5)
    })
    .await;
    for (state, jobs) in [
        ("done", 2),
        ("dead", 1),
        ("running", 1),
        ("retrying", 3),
        ("waiting", 2),
        ("pending", 5),
        ("open", 6),
        ("due", 0),
        ("cancelled", 0),
    ] {
        assert_eq!(
            listed(&it, &format!("--batch b --queue {QUEUE} --state {state}")).await.len(),
            jobs,
            "{state}"
        );
    }
    assert_fields(
        &listed(&it, "--sort cost").await[0],
        json!({"cost": 2.5, "state": "done", "queue": QUEUE, "batch": "b", "error": null}),
    );
    let slowest = &listed(&it, "--state done --sort time --limit 1").await[..];
    assert!(
        slowest.len() == 1
            && slowest[0]["cost"] == 0.5
            && slowest[0]["seconds"].as_f64() >= Some(0.3)
    );
    assert_fields(
        &listed(&it, "--state retrying").await[0],
        json!({"state": "retrying", "error": "refused"}),
    );
    assert_has(&it.site.fedctl("jobs --state dead").await.stdout, "torn");
    for (flags, error) in [
        ("--batch c", "no batch"),
        ("--state lost", "expected one of"),
        ("--search=", "a search is"),
    ] {
        assert_has(&it.site.fedctl(&format!("jobs {flags}")).await.stderr, error);
    }

    assert_has(
        &it.site.fedctl("cancel --batch b").await.exits(1).stderr,
        "cancel 6 jobs, which cannot be undone: give --yes",
    );
    assert_eq!(
        it.site.fedctl("cancel --state waiting --yes --json").await.json(),
        json!({"cancelled": 2})
    );
    assert_has(&it.site.fedctl("retry --state dead").await.exits(1).stderr, "give --yes");
    assert_eq!(
        it.site.fedctl("retry --state dead --search TORN --yes --json").await.json(),
        json!({"retried": 1})
    );
    until("it has died again", async || {
        listed(&it, "--state dead").await.iter().any(|it| it["runs"] == 2)
    })
    .await;
    it.batch.cancel().await.unwrap();
    assert_eq!(
        listed(&it, "--state retrying").await.len() + listed(&it, "--state pending").await.len(),
        0
    );
    assert!(listed(&it, "--state cancelled").await.len() >= 5);
}

#[tokio::test]
async fn a_search_finds_keys_payloads_and_errors_and_nothing_of_the_envelope() {
    let it = BatchSite::new().await;
    let texts = ["Müller & Söhne", "100% \"sure\"", r"C:\scans\a_1", "a-1"];
    Batch::new(&it.site.config(), "december").unwrap().submit(texts.map(result)).await.unwrap();
    let keyed = EnqueueOptions::new().with_key("Order 77");
    let id =
        Jobs::new(&it.site.config()).unwrap().enqueue_with(&Act::Succeed, keyed).await.unwrap();
    it.site.write("jobs.jsonl", r#"{"path": "K\u00f6ln", "note": {"batch": "inner"}}"#);
    it.site.fedctl(&format!("batch submit c {QUEUE} jobs.jsonl")).await.exits(0);
    let admin = Admin::new(&it.site.config()).unwrap();
    for (text, jobs) in [
        ("müller &", 1),
        ("% \"s", 1),
        ("%", 1),
        (r"\scans\", 1),
        ("a_1", 1),
        ("order 7", 1),
        ("köln", 1),
        ("inner", 1),
        (&id.to_string(), 1),
        ("set_result", 4),
        ("december", 0),
        ("drill", 0),
        ("payload", 0),
        ("tracked", 0),
    ] {
        let filter = JobFilter::default().with_search(text);
        assert_eq!(admin.select(&filter, JobOrder::Oldest).await.unwrap().count(), jobs, "{text}");
    }
}

#[tokio::test]
async fn a_selection_covers_all_that_matched_and_nothing_that_came_to_match() {
    let it = BatchSite::new().await;
    it.batch.submit((0..1200).map(result)).await.unwrap();
    let filter = JobFilter::default().with_state(ListedState::Pending);
    let selection =
        Admin::new(&it.site.config()).unwrap().select(&filter, JobOrder::Oldest).await.unwrap();
    it.batch.submit((1200..1210).map(result)).await.unwrap();
    assert_eq!((selection.count(), selection.cancel().await.unwrap()), (1200, 1200));
    let _worker = it.work(2);
    assert_fields(&it.wait(1).await, json!({"cancelled": 1200, "done": 10}));
    assert_eq!(listed(&it, "--batch b").await.len(), 1210);
}
