use federation_sdk::{ErrorKind, JobId, JobState, Jobs};
use federation_tests::*;
use serde_json::json;

use crate::batch_site::{BatchSite, assert_fields};

async fn until_it_waits(site: &Site, id: JobId, what: &str) {
    let waits = async || {
        site.fedctl(&format!("job {id} --json")).await.exits(0).json()["waiting_for"] == what
    };
    until(&format!("it waits for a {what}"), waits).await;
}

#[tokio::test]
async fn a_job_waits_through_a_deploy_with_no_slot_no_message_and_no_attempt() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.submit(
        [Act::All(vec![provider.call("a").into(), Act::wait_for("review")]), Act::Succeed],
        "",
    )
    .await;
    let worker = it.work(1);
    it.until("the other job is done", |it| it.done == 1).await;
    let id = provider.bill()[0].request.job;
    until_it_waits(&it.site, id, "signal").await;
    worker.stop().await;
    assert_eq!(it.site.count(QUEUE).await.0, 0);
    assert_has(
        &it.site.fedctl(&format!("job {id}")).await.stdout,
        "waits for   signal \"review\"\n",
    );
    assert_fields(
        &it.status().await,
        json!({"stalled": [{"reason": "signal", "jobs": 1}], "seconds_left": null}),
    );

    let _worker = it.work(1);
    it.site.fedctl(&format!(r#"signal {id} review {{"ok":1}}"#)).await.exits(0);
    it.wait(0).await;
    assert_eq!(it.results().await[0], json!({"ok": 1}));
    assert_eq!((it.site.journal.attempts(id), provider.bill().len()), (vec![1, 1], 1));
}

#[tokio::test]
async fn an_early_signal_is_kept_and_the_first_stands() {
    let it = BatchSite::new().await;
    let jobs = Jobs::new(&it.site.config()).unwrap();
    let id = jobs.enqueue(&Act::wait_for("s")).await.unwrap();
    it.database.execute(&format!("SELECT federation.signal('{id}', 's', '7')")).await;
    jobs.signal(id, "s", &7).await.unwrap();
    assert_eq!(jobs.signal(id, "s", &8).await.unwrap_err().kind(), ErrorKind::Conflict);
    let _worker = it.work(1);
    assert_eq!(jobs.wait(id).await.unwrap().result_json(), Some("7"));
    assert_eq!(it.runs(), 1);

    assert_has(&it.site.fedctl(&format!("signal {id} t")).await.exits(1).stderr, "it is done");
    let unknown = JobId::from_bytes([7; 16]);
    assert_eq!(jobs.signal(unknown, "s", &1).await.unwrap_err().kind(), ErrorKind::NotFound);
    for (name, value, cause) in
        [("", String::new(), "1 to 200 bytes"), ("s", "x".repeat(1 << 20), "limit of 1 MiB")]
    {
        let error = jobs.signal(id, name, &value).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause),
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn no_signal_is_missed_when_it_races_with_the_wait() {
    let it = BatchSite::new().await;
    let (jobs, _worker) = (Jobs::new(&it.site.config()).unwrap(), it.work(8));
    let race = async |delay: u64| {
        let id = jobs.enqueue(&Act::wait_for("s")).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(delay)).await;
        jobs.signal(id, "s", &delay).await.unwrap();
    };
    for round in 0..20 {
        futures_util::future::join_all((0..10).map(|n| race(round + 6 * n))).await;
    }
    it.site.journal.until(Mark::Done, 200).await;
}

#[tokio::test]
async fn a_timeout_is_the_answer_of_every_later_run_and_a_late_signal_is_refused() {
    let it = BatchSite::new().await;
    let (jobs, _worker) = (Jobs::new(&it.site.config()).unwrap(), it.work(1));
    let wait = Act::WaitFor { signal: "s".into(), timeout: Some(200) };
    let id = jobs
        .enqueue(&Act::All(vec![wait, Act::AwaitFlag("go".into()), Act::FailOnce]))
        .await
        .unwrap();
    let app = tracked::Application { database: it.database };
    until("it has timed out", async || {
        app.count("federation.waits WHERE has_timed_out").await == 1
    })
    .await;
    assert_has(&jobs.signal(id, "s", &1).await.unwrap_err().to_string(), "timed out");
    it.site.journal.raise("go");
    assert_eq!(jobs.wait(id).await.unwrap().result_json(), Some("\"timed out\""));
}

#[tokio::test]
async fn each_sleep_of_a_loop_takes_its_time_and_a_cancel_ends_any_wait() {
    let it = BatchSite::new().await;
    let (jobs, _worker) = (Jobs::new(&it.site.config()).unwrap(), it.work(1));
    let id = jobs.enqueue(&Act::All(vec![Act::Nap(300); 4])).await.unwrap();
    assert_eq!(jobs.wait(id).await.unwrap().state, JobState::Done);
    let starts = it.site.journal.lines(Mark::Started);
    assert!(starts[starts.len() - 1].at.duration_since(starts[0].at).unwrap().as_millis() >= 1200);
    assert_eq!(it.site.journal.attempts(id), [1; 5]);

    for (act, what) in [(Act::Nap(86_400_000), "sleep"), (Act::wait_for("s"), "signal")] {
        let id = jobs.enqueue(&act).await.unwrap();
        until_it_waits(&it.site, id, what).await;
        jobs.cancel(id).await.unwrap();
        assert_eq!(jobs.wait(id).await.unwrap().state, JobState::Cancelled);
    }
}

#[tokio::test]
async fn a_wait_lets_the_calls_beside_it_finish_and_a_plain_job_cannot_wait() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let slow = provider.call("a").doing(Act::Sleep(300));
    it.submit([Act::Together(vec![Act::Nap(1), slow.into()])], "").await;
    let worker = it.work(1);
    it.wait(0).await;
    assert_eq!(provider.bill().len(), 1);
    it.site.publish(Act::wait_for("s")).await;
    worker.until(Seen::Error("a plain job cannot wait"), 1).await;
}
