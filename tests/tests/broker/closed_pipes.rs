//! `fedctl` with nobody reading its output, as in `fedctl … | true`.

use federation_sdk::{Batch, testing::TestDatabase};
use federation_tests::*;
use serde_json::json;

use crate::dlq_passes::{park, small};

async fn status_unread(site: &Site, arguments: &str) -> Option<i32> {
    let (_, writer) = std::io::pipe().unwrap();
    let mut command = tokio::process::Command::from(site.command(&format!("fedctl {arguments}")));
    command.stdout(writer.try_clone().unwrap()).stderr(writer).kill_on_drop(true);
    let ended = tokio::time::timeout(std::time::Duration::from_secs(60), command.status());
    ended.await.unwrap().unwrap().code()
}

#[tokio::test]
async fn a_closed_pipe_hides_no_failure_and_stops_no_work() {
    let site = Site::new().await;
    park(&site, "drill.gone", small(1)).await;
    park(&site, QUEUE, small(20)).await;
    site.write("job.jsonl", json!(Act::Succeed).to_string());
    let expected = [
        ("dlq list drill", 0),
        ("dlq groups drill --json", 0),
        ("dlq show drill", 0),
        ("status --watch", 0),
        ("completions bash", 0),
        ("dlq export drill", 1),
        ("replay-dlq drill --dry-run", 1),
        ("replay-dlq drill", 1),
        ("publish drill.gone job.jsonl", 1),
        ("publish drill.jobs job.jsonl", 0),
        ("doctor --file definitions.json", 1),
    ];
    let mut found = Vec::new();
    for (command, _) in expected {
        found.push((command, status_unread(&site, command).await.unwrap()));
    }
    assert_eq!(found, expected);
    assert_eq!((site.count(QUEUE).await.0, site.count("drill.dlq").await.0), (21, 1));
}

#[tokio::test]
async fn a_closed_pipe_does_not_make_a_batch_with_dead_jobs_succeed() {
    let database = TestDatabase::start().unwrap();
    let site = Site::new().await.with("FEDERATION_DATABASE_URL", &database.url());
    let _worker = site.work(site.drill());
    Batch::new(&site.config(), "b").unwrap().submit([Act::Reject("no".into())]).await.unwrap();
    for command in ["batch wait b", "batch wait b --json", "batch finish b --canary 1"] {
        assert_eq!(status_unread(&site, command).await, Some(1), "{command}");
    }
}
