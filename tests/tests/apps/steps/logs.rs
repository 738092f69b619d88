use federation_sdk::Jobs;
use federation_tests::*;

use crate::{batch_site::BatchSite, shell_site::ShellSite};

#[tokio::test]
async fn a_failed_run_keeps_its_own_events_and_no_other_jobs() {
    let it = BatchSite::new().await;
    let jobs = Jobs::new(&it.site.config()).unwrap();
    let job = |text: &str| {
        Act::All(vec![Act::Log(text.into()), Act::AwaitFlag("go".into()), Act::FailOnce])
    };
    let id = jobs.enqueue(&job("apples at postgres://app:hunter2@db")).await.unwrap();
    jobs.enqueue(&job("pears")).await.unwrap();
    let _worker = it.site.start("drill-worker 1 2");
    it.site.journal.until(Mark::Started, 2).await;
    it.site.journal.raise("go");
    jobs.wait(id).await.unwrap();
    let runs = it.site.fedctl(&format!("job {id} --logs --json")).await.exits(0).lines();
    let log = runs[0]["log"].as_str().unwrap();
    assert!(runs.len() == 1 && runs[0]["attempt"] == 1, "{runs:?}");
    assert!(log.contains("apples") && !log.contains("pears") && !log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn a_programs_log_has_its_start_and_its_end_and_stays_text() {
    let it = ShellSite::new().await;
    let script = r"printf 'first \033[2J\000\377\n'; seq 100000; [ $job = 2 ] && exit; sleep 0.1; echo last >&2; sleep 100";
    let (failing, good) = (it.enqueue("'1'").await, it.enqueue("'2'").await);
    let worker = it.work("drill.jobs --max-attempts 1 --timeout 3s", script);
    it.until_count("state IN ('dead', 'done')", 2).await;
    let log = it.site.fedctl(&format!("job {failing} --logs")).await.exits(0).stdout;
    for part in ["== attempt 1, dead", "first \\u{1b}[2J", "bytes are left out", "100000\nlast\n"] {
        assert_has(&log, part);
    }
    assert!(log.len() < 70_000 && !log.contains(['\x1b', '\0']));
    assert_has(&it.site.fedctl(&format!("job {good} --logs")).await.exits(0).stderr, "has no log");

    drop(worker);
    let _worker = it.work("drill.jobs --keep-logs all", "echo fine");
    let id = it.enqueue("'3'").await;
    assert_has(
        &it.site.fedctl(&format!("job {id} --wait --logs")).await.exits(0).stdout,
        "\nfine\n",
    );
}
