//! `fedctl publish --track`, `job` and `migrate`.

use federation_sdk::{Context, Handler, JobError, JobId, JobResult};
use federation_tests::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::application;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Price(u32),
    Fail,
    Split(Vec<Step>),
}

impl federation_sdk::Job for Step {
    const QUEUE: &'static str = QUEUE;
}

struct Pipeline;

impl Handler for Pipeline {
    type Job = Step;

    async fn handle(&self, step: Step, ctx: &Context) -> JobResult {
        match step {
            Step::Price(pages) => {
                ctx.progress_with_note(pages.into(), 9, "page \u{1b}[2J");
                ctx.add_cost(0.25);
                ctx.set_result(&json!({"pages": pages}))
            }
            Step::Fail => Err(JobError::dead_letter("torn page")),
            Step::Split(steps) => Ok(_ = ctx.fan_out(steps).then(&Step::Price(0)).await?),
        }
    }
}

async fn track(site: &Site, step: Step) -> JobId {
    site.write("job.json", json!([step]).to_string());
    let ran = site.fedctl(&format!("publish {QUEUE} job.json --track")).await.exits(0);
    ran.stdout.trim().parse().unwrap()
}

async fn show(site: &Site, id: impl ToString) -> Value {
    let id = id.to_string();
    site.fedctl(&format!("job {} --json", id.trim_matches('"'))).await.exits(0).json()
}

#[tokio::test]
async fn a_published_job_is_awaited_with_its_result_progress_and_cost() {
    let (site, _app) = application().await;
    let id = track(&site, Step::Price(3)).await;
    let impatient = site.fedctl(&format!("job {id} --wait --timeout 10ms --json")).await.exits(1);
    assert_has(&impatient.stderr, "Gave up waiting");
    assert_eq!(
        [&impatient.json()["state"], &impatient.json()["waiting_for"]],
        ["pending", "sending"]
    );

    let _worker = site.work(Pipeline);
    let job = site.fedctl(&format!("job {id} --wait --json")).await.exits(0).json();
    let fields = ["state", "batch", "result", "cost"].map(|field| job[field].clone());
    assert_eq!(fields, [json!("done"), Value::Null, json!({"pages": 3}), json!(0.25)]);
    let text = site.fedctl(&format!("job {id}")).await.exits(0).stdout;
    assert_has(&text, "progress    3 of 9: page \\u{1b}[2J\ncost        0.25\n");

    let dead = track(&site, Step::Fail).await;
    assert_has(&site.fedctl(&format!("job {dead} --wait")).await.exits(1).stdout, "torn page");
    assert_eq!(site.fedctl("batch list --json").await.exits(0).stdout, "");
    site.fedctl("batch status federation:tracked-jobs").await.exits(1);
}

#[tokio::test]
async fn a_file_makes_one_job_for_each_key_and_prints_an_id_for_each_record() {
    let (site, app) = application().await;
    site.write("orders.csv", "order,item\n7,ink\n8,pen\n7,ink\n");
    let publish =
        format!("publish {QUEUE} orders.csv --track --key order --delay 1h --priority high");
    let first = site.fedctl(&publish).await.exits(0);
    let ids: Vec<_> = first.stdout.lines().collect();
    assert!(ids.len() == 3 && ids[0] == ids[2] && ids[0] != ids[1], "{ids:?}");
    assert_has(&first.stderr, "Recorded 2 tracked jobs. 1 record made none");
    let again = site.fedctl(&format!("{publish} --json")).await.exits(0).json();
    assert_eq!((&again["ids"], &again["added"]), (&json!(ids), &json!(0)));
    assert_eq!(app.count("federation.job_status WHERE run_at > now() + '50 min'").await, 2);

    let job = site.fedctl("job --key 8 --json").await.exits(0).json();
    assert_eq!([&job["id"], &job["priority"], &job["waiting_for"]], [ids[1], "high", "time"]);
    assert_has(&site.fedctl("job --key 9").await.exits(1).stderr, "no job with the key");
    site.fedctl("job --key 8 --queue other.jobs").await.exits(1);
}

#[tokio::test]
async fn a_batchs_job_is_found_by_its_key_and_keeps_its_finer_states() {
    let (site, _app) = application().await;
    site.write("orders.csv", "order,item\n7,ink\n8,pen\n");
    site.fedctl(&format!("batch submit b {QUEUE} orders.csv --key order --window 1"))
        .await
        .exits(0);
    for (key, state) in [(7, "queued"), (8, "held")] {
        let job = site.fedctl(&format!("job --key {key} --queue {QUEUE} --json")).await.exits(0);
        assert_eq!([&job.json()["batch"], &job.json()["state"]], ["b", state]);
    }
}

#[tokio::test]
async fn a_file_that_postgres_refuses_late_or_a_missing_queue_records_nothing() {
    let (site, app) = application().await;
    site.write("jobs.jsonl", "1\n".repeat(1200) + "\"\\u0000\"\n");
    let refused = site.fedctl(&format!("publish {QUEUE} jobs.jsonl --track")).await.exits(1);
    assert_has(&refused.stderr, "nothing was recorded: record 1201");
    assert_eq!(refused.stdout, "");
    site.write("jobs.jsonl", "1\n");
    let mistyped = site.fedctl("publish drill.jbos jobs.jsonl --track").await.exits(1);
    assert_has(&mistyped.stderr, "drill.jbos");
    assert_eq!(app.count("federation.job_status").await, 0);
}

#[tokio::test]
async fn a_plain_publish_carries_its_priority() {
    let site = Site::new().await;
    site.write("job.json", "\"succeed\"");
    site.fedctl(&format!("publish {QUEUE} job.json --priority high")).await.exits(0);
    assert!(*site.peek(QUEUE).await.properties.priority() > Some(4));
}

#[tokio::test]
async fn job_shows_a_bounded_tree_and_the_dead_job_that_blocks_a_nested_join() {
    let (site, app) = application().await;
    let _worker = site.work(Pipeline);
    let inner = Step::Split(vec![Step::Price(1), Step::Fail]);
    let root = track(&site, Step::Split([vec![inner], vec![Step::Price(2); 30]].concat())).await;
    let ended = "federation.job_status WHERE state IN ('done', 'dead')";
    until("all but the last steps have ended", async || app.count(ended).await == 34).await;

    let job = show(&site, root).await;
    let (children, join) = (&job["children"], &job["joins"][0]);
    assert_eq!([&children["total"], &children["done"], &children["pending"]], [32, 31, 1]);
    let listed = children["listed"].as_array().unwrap();
    assert_eq!((listed.len(), &listed[0]["id"]), (10, &join["last_step"]));
    assert_eq!(listed[1]["children"]["listed"][1]["error"], "torn page");
    assert_eq!([&join["pending"], &join["dead"]], [0, 1]);
    let last_step = show(&site, &join["last_step"]).await;
    assert_eq!((&last_step["waiting_for"], &last_step["joins"][0]), (&json!("join"), join));
    assert_eq!(show(&site, &join["blocked_by"][0]["id"]).await["parent_id"], listed[1]["id"]);
    let text = site.fedctl(&format!("job {root}")).await.exits(0).stdout;
    assert_has(&text, "and 22 more");
    assert_has(&text, "is blocked by 1 dead job");

    let cancelled = site.fedctl(&format!("cancel {root}")).await.exits(0);
    assert_has(&cancelled.stdout, "was done already. Cancelled 2 jobs under it.");
    assert_eq!(show(&site, root).await["joins"], json!([]));
}

#[tokio::test]
async fn without_a_database_each_command_says_how_to_get_one() {
    let site = Site::new().await;
    site.write("job.json", "1");
    let (publish, id) = (format!("publish {QUEUE} job.json --track"), uuid::Uuid::now_v7());
    let cancel = format!("cancel {id}");
    for command in ["migrate", "relay", "job --key k", "schedule list", &publish, &cancel] {
        assert_has(&site.fedctl(command).await.exits(1).stderr, "fedctl dev up --postgres");
    }
}
