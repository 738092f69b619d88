//! Many jobs in one process: the plain worker's guarantees hold for slots and groups.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use federation_sdk::{testing::Harness, *};
use federation_tests::*;

fn wait_for_go() -> Act {
    Act::AwaitFlag("go".into())
}

fn with_slots(site: &Site, slots: usize) -> Running {
    Running::start(Worker::new(site.config(), site.drill()).with_slots(slots))
}

#[tokio::test]
async fn slots_run_side_by_side_and_a_slow_job_holds_up_no_other() {
    let site = Site::new().await;
    site.publish_all([vec![wait_for_go(); 3], vec![Act::Succeed; 30]].concat()).await;
    let worker = with_slots(&site, 4);
    worker.until(Seen::Done, 30).await;
    site.publish_all([wait_for_go(), Act::Succeed]).await;
    site.journal.until(Mark::Started, 34).await;
    // Each of the four consumers has taken one job, and no more.
    assert_eq!(site.count(QUEUE).await, (1, 4));
    site.journal.raise("go");
    worker.until(Seen::Done, 35).await;
    assert_eq!(worker.count(Seen::Connected), 1);
}

#[tokio::test]
async fn a_group_that_cannot_run_says_why() {
    let site = Site::new().await;
    let group = || WorkerGroup::new(site.config());
    for (group, cause) in [
        (group(), "no handler"),
        (group().with_slots(site.drill(), 0), "at least one slot"),
        (group().with(site.drill()).with(site.drill()), "two handlers for queue drill.jobs"),
        (group().with_slots(site.drill(), 5000), "5000 slots are more than the broker allows"),
        (group().with_slots(site.drill(), usize::MAX), "channel_max of 2047"),
    ] {
        let error = group.run_until(std::future::pending::<()>()).await.unwrap_err();
        assert_has(&error.to_string(), cause);
        assert_eq!(error.kind(), ErrorKind::Config);
    }
}

#[tokio::test]
async fn a_connection_that_drops_under_running_slots_brings_no_rerun() {
    for site in Site::of_both_kinds().await {
        let (through, proxy) = site.proxied();
        let ids = site.publish_all(vec![wait_for_go(); 3]).await;
        let worker = with_slots(&through, 8);
        site.journal.until(Mark::Started, 3).await;
        proxy.cut();
        // The idle slots get the running jobs again.
        worker.until(Seen::Reconnected, 1).await;
        until("they are redelivered", async || site.count(QUEUE).await == (0, 5)).await;
        site.journal.raise("go");
        worker.until(Seen::Done, 3).await;
        assert_eq!((worker.count(Seen::ConnectionLost), proxy.accepted()), (1, 2));
        worker.stop().await;
        assert!(ids.iter().all(|id| site.journal.attempts(*id) == [1]));
        assert_eq!(site.count(QUEUE).await.0, 0);
    }
}

#[tokio::test]
async fn sigterm_lets_every_slot_finish_and_a_second_one_hands_all_back_at_no_cost() {
    let site = Site::new().await;
    let ids = site.publish_all(vec![wait_for_go(); 5]).await;
    for deploy in 1..=6 {
        let worker = site.start("drill-worker 1 5");
        site.journal.until(Mark::Started, 5 * deploy).await;
        worker.terminate();
        worker.until_logged("stopping").await;
        if deploy < 6 {
            worker.terminate();
        } else {
            site.publish(Act::Succeed).await;
            site.journal.raise("go");
        }
        assert_eq!(worker.ended().await.exits(0).stderr.matches("stopping").count(), 1);
    }
    assert!(ids.iter().all(|id| site.journal.attempts(*id) == [1; 6]));
    assert_eq!((site.journal.count(Mark::Done), site.count(QUEUE).await.0), (5, 1));
}

#[tokio::test]
async fn in_an_outage_the_slots_share_one_prober_and_all_work_again_after_it() {
    let site = Site::new().await;
    let job = Act::All(vec![Act::UnavailableUntilFlag("up".into()), wait_for_go()]);
    site.publish_all(vec![job; 40]).await;
    let worker = with_slots(&site, 16);
    worker.until(Seen::Holding, 3).await;
    site.journal.raise("up");
    let failed = site.journal.count(Mark::Started);
    assert!(failed <= 16 + 3, "{failed} runs");
    site.journal.raise("go");
    worker.until(Seen::Done, 40).await;
    until("every slot consumes again", async || site.count(QUEUE).await == (0, 16)).await;
    assert!(site.journal.lines(Mark::Started).iter().all(|run| run.attempt == 1));
    assert_eq!(site.count("drill.dlq").await.0, 0);
}

/// Runs jobs that kill their process among long ones, and restarts it as a supervisor would.
/// Returns how often each innocent job started.
async fn only_killers_die(
    site: &Site,
    command: &str,
    killers: Vec<Act>,
    innocents: usize,
) -> Vec<usize> {
    let count = killers.len();
    let ids = site.publish_all([killers, vec![Act::Sleep(1000); innocents]].concat()).await;
    let mut worker = site.start(command);
    until("every job has ended", async || {
        if worker.has_ended() {
            worker = site.start(command);
        }
        let done: std::collections::HashSet<_> =
            site.journal.lines(Mark::Done).iter().map(|it| it.id).collect();
        done.len() + site.count("drill.dlq").await.0 as usize >= ids.len()
    })
    .await;
    let mut dead = site.dead(|job| (job.id(), job.reason(), job.error().contains("alone"))).await;
    dead.sort();
    assert_eq!(
        dead,
        ids[..count].iter().map(|id| (*id, Reason::Crashed, true)).collect::<Vec<_>>()
    );
    ids[count..].iter().map(|id| site.journal.attempts(*id).len()).collect()
}

#[tokio::test]
async fn of_twenty_jobs_in_one_process_only_the_one_that_kills_it_is_dead() {
    let [quorum, classic] = Site::of_both_kinds().await;
    let killer = || vec![Act::All(vec![Act::Sleep(300), Act::Abort])];
    let separate = Site::new().await;
    let (on_quorum, on_classic, of_workers) = tokio::join!(
        only_killers_die(&quorum, "drill-worker 1 20", killer(), 19),
        only_killers_die(&classic, "drill-worker 1 20", killer(), 19),
        only_killers_die(&separate, "drill-worker 20", killer(), 19),
    );
    for starts in [on_quorum, on_classic, of_workers] {
        // Each loses two runs, and only the few beside the suspect lose more.
        assert!(
            starts.iter().all(|it| *it <= 5) && starts.iter().sum::<usize>() <= 19 * 3 + 8,
            "{starts:?}"
        );
    }
    let is_marker = |queue: &serde_json::Value| queue["name"].as_str().unwrap().starts_with('~');
    until("no marker is left", async || {
        !quorum.get("queues/{}").await.as_array().unwrap().iter().any(is_marker)
    })
    .await;
}

#[tokio::test]
async fn several_jobs_that_kill_at_once_take_no_innocent_job_with_them() {
    only_killers_die(&Site::new().await, "drill-worker 1 8", vec![Act::Abort; 3], 9).await;
}

#[tokio::test]
async fn one_kill_is_one_crash_however_many_slots_were_idle() {
    let site = Site::new().await;
    let id = site.publish(wait_for_go()).await;
    for run in 1..=5 {
        let mut worker = site.start("drill-worker 1 64");
        site.journal.until(Mark::Started, run).await;
        assert_eq!(worker.log().contains("fewer jobs run beside it"), run > 2);
        if run == 5 {
            site.journal.raise("go");
            worker.until_logged("job done").await;
        }
        worker.kill();
    }
    assert_eq!((site.journal.attempts(id).len(), site.count("drill.dlq").await.0), (5, 0));
}

#[tokio::test]
async fn a_job_that_passes_through_many_dying_channels_still_runs() {
    let site = Site::new().await;
    site.publish(Act::Succeed).await;
    for _ in 0..40 {
        site.until_ready(QUEUE, 1).await;
        site.peek(QUEUE).await;
    }
    site.work(site.drill()).until(Seen::Done, 1).await;
    assert_eq!(site.count("drill.dlq").await.0, 0);
}

#[tokio::test]
async fn a_suspect_does_not_start_after_a_stop_and_is_cleared_by_a_run_that_ends() {
    let site = Site::new().await;
    let mut headers = lapin::types::FieldTable::default();
    headers.insert("fed-crashes".into(), lapin::types::AMQPValue::LongLongInt(4));
    let job = crate::envelope(Act::Snooze { times: 3, wait: 10 }).1;
    site.inject(QUEUE, [(job, lapin::BasicProperties::default().with_headers(headers))]).await;
    let worker = site.start("drill-worker 1 4");
    worker.until_logged("fewer jobs run beside it").await;
    worker.terminate();
    let log = worker.ended().await.exits(0).stderr;
    // The signal can come too late on a busy machine. The job has then started before the stop.
    let ran_first = log.split("stopping").next().unwrap().contains("snoozed");
    assert!(ran_first || site.journal.count(Mark::Started) == 0, "{log}");

    let worker = site.start("drill-worker 1 4");
    worker.until_logged("job done").await;
    assert!(worker.log().matches("fewer jobs run beside it").count() <= 1, "{}", worker.log());
}

/// Notes what it sees, refuses one kind of job and forgives another.
#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

impl Middleware for Recorder {
    async fn wrap(&self, ctx: &Context, next: Next<'_>) -> JobResult {
        if ctx.envelope().payload_json() == "\"abort\"" {
            return Err(JobError::dead_letter("refused"));
        }
        let verdict = next.run().await;
        let seen = verdict
            .as_ref()
            .map_err(|error| error.reason().map_or(error.to_string(), |it| it.to_string()));
        self.0.lock().unwrap().push(seen.map_or_else(|error| error, |()| "ok".into()));
        verdict.or_else(|error| if error.to_string() == "harmless" { Ok(()) } else { Err(error) })
    }

    async fn before_park(&self, job: &ParkedJob) {
        assert!(job.queue().as_str() == QUEUE && job.attempt() == 1);
        self.0.lock().unwrap().push(format!("parking {} {}", job.reason(), job.id().is_some()));
    }
}

/// Neither its panic nor its place outside the recorder may hide anything from that.
struct FaultyHook;

impl Middleware for FaultyHook {
    async fn before_park(&self, _: &ParkedJob) {
        panic!("the hook panics");
    }
}

#[tokio::test]
async fn middleware_sees_and_changes_verdicts_in_a_worker_and_in_the_harness() {
    let site = Site::new().await;
    let drill = || {
        site.drill()
            .with_policy(|it| it.with_max_attempts(1).with_timeout(Duration::from_millis(300)))
    };
    let jobs =
        [Act::Succeed, Act::Fail("harmless".into()), Act::Abort, Act::Panic, Act::Sleep(60_000)];
    let bodies = jobs
        .map(|job| crate::envelope(job).1)
        .into_iter()
        .chain([crate::envelope(7).1, b"{".to_vec()]);
    let expected = [
        "ok",
        "harmless",
        "parking rejected true",
        "panicked",
        "parking panicked true",
        "timed out after 300ms",
        "parking exhausted true",
        "undecodable",
        "parking undecodable true",
        "parking undecodable false",
    ];

    let [in_harness, in_worker] = [(); 2].map(|()| Arc::new(Recorder::default()));
    let harness =
        Harness::new(drill()).with_middleware(FaultyHook).with_middleware(in_harness.clone());
    for body in bodies.clone() {
        harness.run_body(&body).await;
    }
    assert_eq!(*in_harness.0.lock().unwrap(), expected);

    site.inject(QUEUE, bodies.map(|body| (body, <_>::default()))).await;
    let worker = Worker::new(site.config(), drill()).with_middleware(FaultyHook);
    let worker = Running::start(worker.with_middleware(in_worker.clone()));
    worker.until(Seen::Finished, 7).await;
    assert_eq!(
        (&*in_worker.0.lock().unwrap(), worker.count(Seen::Done)),
        (&expected.map(String::from).to_vec(), 2)
    );
}
