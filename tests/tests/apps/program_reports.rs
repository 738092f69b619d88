//! A program's progress, result and cost, and its end when its job is cancelled.

use std::{fs, path::Path};

use federation_sdk::{Job, JobId, JobState, Jobs};
use federation_tests::*;
use serde::{Deserialize, Serialize};

use crate::site_with_ledger;

/// Starts a worker whose program is a shell script. `arguments` begin with the queue.
pub fn script(site: &Site, arguments: &str, text: &str) -> Process {
    let mut command = site.command(&format!("fedctl work {arguments} -- sh -ec"));
    Process::start(command.arg(text).env("FEDCTL", binary("fedctl")))
}

/// Starts a worker whose persistent program is `scripted.py`.
pub fn python(site: &Site, flags: &str) -> Process {
    let mut command =
        site.command(&format!("fedctl work {QUEUE} --persistent {flags} -- /usr/bin/python3 -B"));
    command.env("PYTHONPATH", project_file("tests/fixtures/protocol-1"));
    Process::start(command.arg(project_file("tests/programs/scripted.py")))
}

pub fn read(site: &Site, file: &str) -> String {
    fs::read_to_string(site.path(file)).unwrap_or_default()
}

#[derive(Serialize, Deserialize)]
struct Text(String);

impl Job for Text {
    const QUEUE: &'static str = QUEUE;
}

async fn enqueue(jobs: &Jobs, text: &str) -> JobId {
    jobs.enqueue(&Text(text.into())).await.unwrap()
}

async fn until_progress(jobs: &Jobs, id: JobId) -> (u64, u64, Option<String>) {
    let progress = async || jobs.get(id).await.unwrap().unwrap().progress;
    until("it shows progress", async || progress().await.is_some()).await;
    progress().await.map(|it| (it.done, it.total, it.note)).unwrap()
}

async fn until_gone(processes: &str) {
    let is_gone = |id| !Path::new("/proc").join(id).exists();
    until("the processes are gone", async || processes.lines().all(is_gone)).await;
}

#[tokio::test]
async fn a_script_shows_progress_and_ends_with_its_last_result_and_the_cost_of_every_run() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let jobs = Jobs::new(&site.config()).unwrap();
    site.write(
        "result.json",
        format!("\u{feff}[\r\n1.000000000000000000010,\"{}\"]\r\n", "x".repeat(200_000)),
    );
    let text = "$FEDCTL emit cost 0.25
        $FEDCTL emit result -1
        [ $FED_ATTEMPT = 2 ]
        $FEDCTL emit progress 3 10 '--é page'
        until [ -e go ]; do sleep 0.02; done
        $FEDCTL emit result - < result.json";
    let _worker = script(&site, "drill.jobs --backoff 1ms", text);
    let id = enqueue(&jobs, "").await;
    assert_eq!(until_progress(&jobs, id).await, (3, 10, Some("--é page".into())));
    site.write("go", "");
    let done = jobs.wait(id).await.unwrap();
    assert_eq!((done.state, done.cost), (JobState::Done, 0.5));
    let result = done.result_json().unwrap().replace(' ', "");
    assert!(result == format!("[1.000000000000000000010,\"{}\"]", "x".repeat(200_000)));
}

#[tokio::test]
async fn emit_refuses_a_wrong_report_and_its_job_goes_on() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let jobs = Jobs::new(&site.config()).unwrap();
    site.write("large", format!("\"{}\"", "x".repeat(1 << 20)));
    site.write("huge", format!("\"{}\"", "x".repeat(9 << 20)));
    let text = r#"try() { $FEDCTL emit "$@" || printf '%s ' $? >> statuses; }
        try cost -1; try cost NaN; try cost 0,5; try progress 1.5 2; try result text
        try publish drill.jobs --despite-failures
        echo 1 2 | try result -; try result - < /dev/null; try result - < large; try result - < huge"#;
    let _worker = script(&site, QUEUE, text);
    let done = jobs.wait(enqueue(&jobs, "").await).await.unwrap();
    assert_eq!(read(&site, "statuses"), "2 2 2 2 2 2 1 1 65 65 ");
    assert_eq!(
        (done.state, done.runs, done.cost, done.result_json()),
        (JobState::Done, 1, 0.0, None)
    );
}

#[tokio::test]
async fn a_cancelled_script_gets_sigterm_and_ends_cancelled_whatever_it_does_then() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let jobs = Jobs::new(&site.config()).unwrap();
    // The shell runs its trap only once its child has ended, so the child must get the signal too.
    let text = r#"set +e; ending=$(tr -d '"')
        trap '$FEDCTL emit cost 2; $ending' TERM
        echo $$ >> processes
        sh -c '$FEDCTL emit progress 0 1; exec sleep 600'
        sleep 600"#;
    let worker = script(&site, "drill.jobs --slots 4", text);
    let mut ids = Vec::new();
    for ending in ["exit 0", "exit 65", "exit 69", ":"] {
        ids.push(enqueue(&jobs, ending).await);
    }
    for id in &ids {
        until_progress(&jobs, *id).await;
        jobs.cancel(*id).await.unwrap();
    }
    until_gone(&read(&site, "processes")).await;
    worker.terminate();
    let log = worker.ended().await.exits(0).stderr;
    assert!(!log.contains("holding"), "{log}");
    for id in ids {
        let job = jobs.wait(id).await.unwrap();
        assert_eq!((job.state, job.runs, job.cost), (JobState::Cancelled, 1, 2.0));
    }
    assert_eq!((site.count(QUEUE).await.0, site.count("drill.dlq").await.0), (0, 0));
}

#[tokio::test]
async fn a_persistent_program_is_replaced_after_a_cancel_whether_it_dies_finishes_or_hangs() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let (jobs, _worker) = (Jobs::new(&site.config()).unwrap(), python(&site, ""));
    for (act, cost) in [("die-on-cancel", 0.0), ("finish-on-cancel", 2.0), ("ignore-cancel", 0.0)] {
        let id = enqueue(&jobs, act).await;
        assert_eq!(until_progress(&jobs, id).await, (1, 2, Some("bad ? name".into())));
        let programs = read(&site, "starts");
        jobs.cancel(id).await.unwrap();
        until_gone(&programs).await;
        assert_eq!(jobs.wait(enqueue(&jobs, "pass").await).await.unwrap().state, JobState::Done);
        let job = jobs.wait(id).await.unwrap();
        assert_eq!((job.state, job.runs, job.cost), (JobState::Cancelled, 1, cost), "{act}");
    }
    let starts = read(&site, "starts");
    assert_eq!(starts.lines().count(), 4);
    assert_eq!(read(&site, "exits").lines().collect::<Vec<_>>(), [starts.lines().nth(1).unwrap()]);
}
