//! A worker whose log has a slow reader, or none.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    process::Stdio,
    time::Duration,
};

use federation_sdk::Reason;
use federation_tests::*;
use serde_json::Value;

/// A job that logs a line of some 2 kB as it is dead-lettered.
fn noisy_job() -> Act {
    Act::Reject("x".repeat(2000))
}

#[tokio::test]
async fn jobs_panics_and_a_stop_go_on_when_the_log_is_closed_full_or_unread() {
    let (_unread, stalled) = io::pipe().unwrap();
    let logs: [Stdio; 3] =
        [io::pipe().unwrap().1.into(), File::create("/dev/full").unwrap().into(), stalled.into()];
    for log in logs {
        let site = Site::new().await;
        site.publish_all(vec![noisy_job(); 50].into_iter().chain([Act::Panic, Act::Succeed])).await;
        let worker = Process::writing_to(&mut site.command("drill-worker"), Stdio::null(), log);
        let is_done = async || site.journal.count(Mark::Done) == 1;
        until_within(Duration::from_secs(60), "the last job is done", is_done).await;
        worker.terminate();
        worker.ended().await.exits(0);
        assert_eq!(site.dead(|job| job.reason()).await.pop(), Some(Reason::Panicked));
        assert_eq!(site.count(QUEUE).await.0, 0);
    }
}

#[tokio::test]
async fn lines_that_wait_for_their_reader_are_all_written_before_the_exit() {
    let site = Site::new().await;
    site.publish_all(vec![noisy_job(); 50]).await;
    let (reader, log) = io::pipe().unwrap();
    let worker = Process::writing_to(&mut site.command("drill-worker"), Stdio::null(), log);
    site.until_ready("drill.dlq", 50).await;
    worker.terminate();
    until("it takes no jobs", async || site.count(QUEUE).await.1 == 0).await;
    let log = io::read_to_string(reader).unwrap();
    worker.ended().await.exits(0);
    assert_eq!(
        (log.matches("job dead-lettered").count(), log.matches("stopping").count()),
        (50, 1)
    );
}

#[tokio::test]
async fn the_log_counts_the_lines_that_were_dropped_once_it_flows_again() {
    const LINES: u64 = 500_000;
    let site = Site::new().await.with("FEDERATION_LOG_FORMAT", "json");
    site.publish(Act::Reject("no".into())).await;
    let (reader, log) = io::pipe().unwrap();
    let mut command = site.command("fedctl work drill.jobs -- sh -c");
    command.arg(format!("yes 'a line of the program' | head -n {LINES} >&2; exit 65"));
    let worker = Process::writing_to(&mut command, Stdio::null(), log);
    site.until_ready("drill.dlq", 1).await;
    worker.terminate();

    let (mut written, mut dropped, mut messages) = (0, 0, Vec::new());
    for line in BufReader::new(reader).lines().map(Result::unwrap) {
        if line == "a line of the program" {
            written += 1;
        } else {
            let event: Value = serde_json::from_str(&line).unwrap();
            dropped += event["lines"].as_u64().unwrap_or(0);
            messages.push(event["message"].clone());
        }
    }
    worker.ended().await.exits(0);
    assert!(dropped > 0 && written + dropped == LINES, "{written} written, {dropped} dropped");
    // The program's flood left room for the worker's own lines.
    assert!(messages.contains(&"job dead-lettered".into()), "{messages:?}");
}

#[tokio::test]
async fn process_exit_loses_no_line_and_a_full_error_log_does_not_disturb_the_other() {
    let folder = tempfile::tempdir().unwrap();
    let error_log = folder.path().join("errors");
    for path in [&error_log, std::path::Path::new("/dev/full")] {
        let mut command = std::process::Command::new(binary("log-and-exit"));
        let ran = Process::start(command.env_clear().arg(path)).ended().await.exits(0);
        assert_eq!(ran.stderr.lines().count(), 20_000);
        assert!(ran.stderr.ends_with("good number=9999\n"));
    }
    assert_eq!(std::fs::read_to_string(error_log).unwrap().lines().count(), 10_000);
}
