//! Programs as stages of a batch, written with the helpers of protocol 1.

use std::fs;

use federation_sdk::{Batch, BatchStatus};
use federation_tests::*;
use serde_json::Value;

use crate::site_with_ledger;

async fn status(site: &Site) -> BatchStatus {
    Batch::new(&site.config(), "b").unwrap().status().await.unwrap()
}

#[tokio::test]
async fn a_python_stages_follow_ups_keep_its_batch_open_until_the_node_stage_has_run_them() {
    let (site, _database) = site_with_ledger(&["texts.split", "texts.count"]).await;
    site.write("a.txt", "\u{feff}One two.\r\nThree.\r\n \r\nFour, five!\r\n\r\n\r\nSix\r\n");
    site.write("files.jsonl", r#"{"path": "a.txt"}"#);
    site.fedctl("batch submit b texts.split files.jsonl").await.exits(0);
    let mut python = site.command("fedctl work texts.split --persistent -- /usr/bin/python3 -B");
    let _python = Process::start(python.arg(project_file("tests/fixtures/protocol-1/worker.py")));
    until("the file is split", async || status(&site).await.done == 1).await;
    assert_eq!(status(&site).await.total, 4);
    let mut waiting = site.start("fedctl batch wait b --json");
    site.until_ready("texts.count", 3).await;
    assert!(!waiting.has_ended());

    let mut node = site.command("fedctl work texts.count --persistent --slots 2 -- node");
    let _node = Process::start(node.arg(project_file("tests/fixtures/protocol-1/worker.mjs")));
    assert_eq!(waiting.ended().await.exits(0).json()["done"], 4);
    let files =
        fs::read_dir(site.path("counts")).unwrap().map(|file| fs::read(file.unwrap().path()));
    let counts = files.map(|json| serde_json::from_slice::<Value>(&json.unwrap()).unwrap());
    let mut words: Vec<_> = counts.map(|count| count["words"].as_u64().unwrap()).collect();
    words.sort();
    assert_eq!(words, [1, 2, 3]);
}

#[tokio::test]
async fn a_script_resumes_from_its_checkpoint_and_is_warned_of_jobs_outside_its_batch() {
    let (site, _database) = site_with_ledger(&[QUEUE, "drill.next"]).await;
    site.write("jobs.jsonl", "{}");
    site.write("pages.csv", "Page;Title\r\n1;a\r\n1;again\r\n2;b\r\n");
    site.fedctl("batch submit b drill.jobs jobs.jsonl").await.exits(0);
    let script = r#"set -e
        echo "[$($0 emit checkpoint)]" >> checkpoints
        $0 emit publish drill.next pages.csv --key page --keep-first
        $0 emit checkpoint '{"page":2}'
        [ $FED_ATTEMPT = 2 ]
        echo 1 | $0 publish drill.next 2> warning && exit 65
        echo 1 | $0 publish drill.next --outside-batch"#;
    let mut command = site.command("fedctl work drill.jobs --backoff 1ms -- sh -c");
    let _worker = Process::start(command.arg(script).arg(binary("fedctl")));
    until("the job is done", async || status(&site).await.done == 1).await;
    let read = |name| fs::read_to_string(site.path(name)).unwrap();
    assert_eq!(read("checkpoints"), "[]\n[{\"page\":2}]\n");
    assert_has(&read("warning"), "these jobs would not join batch b");
    assert_eq!(status(&site).await.total, 3, "keyed follow-ups join once");
}
