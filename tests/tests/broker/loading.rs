//! `fedctl publish`.

use federation_tests::*;
use serde_json::json;

#[tokio::test]
async fn one_bad_record_sends_nothing_and_a_good_file_sends_all() {
    let site = Site::new().await;
    site.write("schema.json", json!({"properties": {"sleep": {"type": "integer"}}}).to_string());
    site.write("jobs.csv", "Sleep\n1\n2\nthree\n");
    assert_has(
        &site.fedctl("publish drill.jobs jobs.csv --schema schema.json").await.exits(1).stderr,
        "line 4: field sleep",
    );
    site.write("jobs.csv", "Sleep\n1\n2\n");
    let mut command = site.command(
        "fedctl publish drill.jobs - --schema schema.json --key sleep --delay 10ms --json",
    );
    let ran =
        Process::with_input(&mut command, std::fs::File::open(site.path("jobs.csv")).unwrap())
            .ended()
            .await;
    assert_eq!(ran.exits(0).json(), json!({"confirmed": 2, "failed": 0}));
    site.until_ready(QUEUE, 2).await;
    let _worker = site.work(site.drill());
    site.journal.until(Mark::Done, 2).await;
    assert_eq!(
        site.journal.attempts(federation_sdk::JobId::for_key(&QUEUE.parse().unwrap(), "2")),
        [1]
    );

    let unroutable = site.fedctl("publish drill.nowhere jobs.csv --json").await.exits(1);
    assert_eq!(
        (&unroutable.json()["confirmed"], &unroutable.json()["failed"]),
        (&json!(0), &json!(2))
    );
    site.fedctl("publish drill.dlq jobs.csv").await.exits(2);
}

#[tokio::test]
async fn at_a_full_queue_it_waits_and_if_interrupted_says_how_to_go_on() {
    let site = Site::on(Broker::shared(), Queues::Classic, &[QUEUE]).await;
    site.set_policy(QUEUE, json!({"max-length": 100, "overflow": "reject-publish"})).await;
    site.write("jobs.jsonl", (1..=600).map(|number| format!("{number}\n")).collect::<String>());
    let publish = site.start("fedctl publish drill.jobs jobs.jsonl");
    publish.until_logged("is full: waiting").await;
    publish.terminate();
    let advice = publish.ended().await.exits(1).stdout;
    assert_has(&advice, "Confirmed 100 jobs");

    let worker = site.start("fedctl work drill.jobs -- cat");
    let skip = &advice[advice.find("--skip").unwrap()..];
    assert_has(
        &site.fedctl(&format!("publish drill.jobs jobs.jsonl {skip}")).await.exits(0).stdout,
        "Confirmed 500 jobs",
    );
    until("all have run", async || worker.output().lines().count() >= 600).await;
    let mut numbers: Vec<u32> = worker.output().lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (1..=600).collect::<Vec<_>>());
}
