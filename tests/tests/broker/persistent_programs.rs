//! `fedctl work --persistent`, with the helpers of the Python and Node examples.

use federation_sdk::{Envelope, JobId, Reason};
use federation_tests::*;

use crate::{
    program_socket::{NEXT, publish_texts, two_stage_site},
    programs::{lines, until_lines, work},
};

const PYTHON: &str = r#"exec /usr/bin/python3 -B "$PROGRAMS/scripted.py""#;
const NODE: &str = r#"exec node "$PROGRAMS/scripted.mjs""#;

fn start(site: &Site, flags: &str, script: &str) -> Process {
    let mut command = work(site, &format!("--persistent {flags}"), script);
    command.env("PYTHONPATH", project_file("tests/fixtures/protocol-1"));
    Process::start(command.env("PROGRAMS", project_file("tests/programs")))
}

async fn stop(worker: Process) {
    worker.terminate();
    worker.ended().await.exits(0);
}

async fn sorted_dead(site: &Site) -> Vec<(Reason, String)> {
    let mut dead = site.dead(|job| (job.reason(), job.error().to_owned())).await;
    dead.sort();
    dead
}

#[tokio::test]
async fn a_program_that_needs_3_s_to_start_does_200_jobs_with_one_start_for_each_slot() {
    let site = two_stage_site().await;
    publish_texts(&site, &["pass"; 200]).await;
    // The timeout is shorter than the start-up, which must not count against it.
    let worker = start(&site, "--slots 4 --timeout 2500ms", &format!("{PYTHON} 3"));
    until_lines(&site, "runs", 200).await;
    stop(worker).await;
    assert_eq!(lines(&site, "runs"), ["pass 1 false"; 200]);
    assert_eq!((lines(&site, "starts").len(), site.count(QUEUE).await.0), (4, 0));
}

async fn gives_every_verdict(program: &str, exception: &str) {
    let site = two_stage_site().await;
    let acts = ["raise", "retry", "reject", "snooze", "outage", "follow-up", "oversized"];
    publish_texts(&site, &acts).await;
    let worker = start(&site, "--max-attempts 2 --backoff 1ms", program);
    let mut runs = until_lines(&site, "runs", 11).await;
    runs.sort();
    assert_eq!(
        runs.join(", "),
        "follow-up 1 false, outage 1 false, outage 1 false, oversized 1 false, raise 1 false, \
         raise 2 true, reject 1 false, retry 1 false, retry 2 true, snooze 1 false, snooze 1 false"
    );
    assert_has(&worker.log(), "holding");
    publish_texts(&site, &["until-stop"]).await;
    until_lines(&site, "runs", 12).await;
    stop(worker).await;
    assert_eq!(lines(&site, "exits"), lines(&site, "starts"), "one start, and a clean exit");
    site.until_ready(QUEUE, 1).await;

    let expected = [
        (Reason::Exhausted, exception),
        (Reason::Exhausted, "busy"),
        (Reason::Rejected, "no such page"),
        (Reason::Rejected, "the checkpoint is 70002 bytes, over the limit of 64 KiB"),
    ];
    assert_eq!(
        sorted_dead(&site).await,
        expected.map(|(reason, cause)| (reason, cause.to_owned()))
    );
    site.until_ready(NEXT, 1).await;
    let follow_up = Envelope::decode(&site.peek(NEXT).await.data).unwrap();
    assert_eq!(follow_up.payload::<serde_json::Value>().unwrap()["text"], "é\u{2028}\n");
    assert_eq!(lines(&site, "ids"), [JobId::for_key(&NEXT.parse().unwrap(), "k").to_string()]);
}

#[tokio::test]
async fn a_python_program_gives_every_verdict_and_sees_the_stop() {
    gives_every_verdict(PYTHON, "ValueError: bad ? page").await;
}

#[tokio::test]
async fn a_node_program_gives_every_verdict_and_sees_the_stop() {
    gives_every_verdict(NODE, "RangeError: bad \u{fffd} page").await;
}

#[tokio::test]
async fn a_handler_that_returns_before_its_work_has_run_is_not_done() {
    let never_ran = "the handler is a generator, so its body never ran";
    for (program, acts, expected) in [
        (
            PYTHON,
            &["async", "fork", "generator"][..],
            &["it was awaited", "the parent failed", never_ran][..],
        ),
        (NODE, &["generator"], &[never_ran]),
    ] {
        let site = two_stage_site().await;
        publish_texts(&site, acts).await;
        let _worker = start(&site, "--max-attempts 1", program);
        site.until_ready("drill.dlq", acts.len() as u32).await;
        assert_eq!(site.dead(|job| job.error().to_owned()).await, expected);
    }
}

#[tokio::test]
async fn a_program_is_started_again_after_a_crash_a_timeout_and_a_death_between_jobs() {
    let site = two_stage_site().await;
    publish_texts(&site, &["crash", "hang", "reject"]).await;
    let worker = start(&site, "--max-attempts 1 --timeout 2s", PYTHON);
    site.until_ready("drill.dlq", 3).await;
    let causes = site.dead(|job| job.error().to_owned()).await;
    assert_eq!(causes, ["out of memory", "timed out after 2s", "no such page"]);

    let idle = rustix::process::Pid::from_raw(lines(&site, "starts")[2].parse().unwrap());
    rustix::process::kill_process(idle.unwrap(), rustix::process::Signal::KILL).unwrap();
    worker.until_logged("signal: 9").await;
    publish_texts(&site, &["pass"]).await;
    assert_eq!(until_lines(&site, "runs", 4).await[3], "pass 1 true");
    assert!(!worker.log().contains("holding"));
    stop(worker).await;
    assert_eq!((lines(&site, "starts").len(), site.count("drill.dlq").await.0), (4, 3));
}

#[tokio::test]
async fn a_program_that_dies_or_hangs_at_start_up_holds_the_worker_and_spends_no_attempt() {
    let check = async |fault: &str, cause: &str| {
        let site = two_stage_site().await;
        publish_texts(&site, &["pass"]).await;
        let script = format!("[ -e mended ] || {{ {fault}; }}; {PYTHON}");
        let worker = start(&site, "--max-attempts 1 --start-timeout 2s", &script);
        worker.until_logged(&format!("the program did not start: {cause}")).await;
        worker.until_logged("holding").await;
        site.write("mended", "");
        assert_eq!(until_lines(&site, "runs", 1).await, ["pass 1 true"]);
        stop(worker).await;
        assert_eq!(site.count("drill.dlq").await.0, 0);
    };
    tokio::join!(
        check("echo no model >&2; exit 65", "no model"),
        check("exit 0", "the program exited with 0"),
        check("sleep 600", "it asked for no job within 2s"),
    );
}

#[tokio::test]
async fn a_stop_does_not_wait_for_a_program_to_start() {
    let site = two_stage_site().await;
    publish_texts(&site, &["pass"]).await;
    let worker = start(&site, "--slots 2 --max-attempts 1", &format!("{PYTHON} 600"));
    until_lines(&site, "starts", 2).await;
    site.until_ready(QUEUE, 0).await;
    stop(worker).await;
    site.until_ready(QUEUE, 1).await;
}

#[tokio::test]
async fn a_program_cannot_speak_for_a_job_that_has_ended_or_for_another_slots() {
    let site = two_stage_site().await;
    publish_texts(&site, &["hold"]).await;
    let worker = start(&site, "--slots 2 --grace 0s", PYTHON);
    until_lines(&site, "tokens", 1).await;
    publish_texts(&site, &["pass", "borrow"]).await;
    let answers = until_lines(&site, "answers", 4).await;
    assert_has(&answers[0], "the job has ended, or is not this program's");
    assert_has(&answers[1], "the job has ended, or is not this program's");
    assert_has(&answers[2], "FED_RUN");
    assert_eq!(answers[3], "Confirmed 1 follow-up.");
    stop(worker).await;
    assert_eq!((site.count(NEXT).await.0, lines(&site, "starts").len()), (1, 2));
    let is_running = |pid: &String| std::path::Path::new("/proc").join(pid).exists();
    assert!(!lines(&site, "starts").iter().any(is_running));
}
