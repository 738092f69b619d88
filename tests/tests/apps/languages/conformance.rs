//! The same cases, through the drill of each language.

use federation_sdk::{JobState, Jobs, Reason};
use federation_tests::*;
use serde_json::{Value, json};

use super::in_languages;
use crate::batch_site::{BatchSite, NEXT, assert_fields, follow_up, result};

in_languages!([rust = Rust, python = Python, node = Node]:
    each_verdict_has_its_outcome,
    an_outage_beside_other_work_spends_no_attempt,
    follow_ups_joins_checkpoints_and_costs_count_in_the_batch,
    a_killed_job_pays_only_for_the_call_in_flight,
    a_failure_beside_a_call_does_not_waste_it,
    a_job_sleeps_and_waits_with_no_slot,
    throttled_calls_keep_their_attempts_and_the_budget,
    a_micro_batch_shares_its_cost_and_a_bad_item_fails_alone,
    a_job_shows_progress_is_cancelled_or_times_out_and_keeps_its_log,
    a_job_that_kills_the_process_is_found_among_the_others,
    a_stop_lets_the_jobs_in_hand_finish,
);

pub(super) fn work(site: &Site, language: Language, slots: usize) -> Process {
    Process::start(&mut language.drill(site, slots, NEXT))
}

async fn each_verdict_has_its_outcome(language: Language) {
    let it = BatchSite::new().await;
    let acts = [
        Act::Succeed,
        Act::FailOnce,
        Act::RetryAfter(vec![10, 10]),
        Act::Snooze { times: 4, wait: 1 },
        Act::Fail("no luck".into()),
        Act::Together(vec![Act::Sleep(10), Act::Reject("no page".into())]),
    ];
    let ids = it.site.publish_all(acts).await;
    it.site.write("wrong.jsonl", "7");
    it.site.fedctl("publish drill.jobs wrong.jsonl").await.exits(0);
    let _worker = work(&it.site, language, 3);
    it.site.journal.until(Mark::Done, 4).await;
    it.site.until_ready("drill.dlq", 3).await;
    let attempts: Vec<_> = ids.iter().map(|id| it.site.journal.attempts(*id)).collect();
    assert_eq!(json!(attempts), json!([[1], [1, 2], [1, 2, 3], [1, 1, 1, 1, 1], [1, 2, 3], [1]]));
    let dead =
        it.site.dead(|job| (job.reason(), job.error().lines().next().unwrap().to_owned())).await;
    let cause = |reason| dead.iter().find(|it| it.0 == reason).unwrap().1.as_str();
    assert!(cause(Reason::Exhausted).ends_with("no luck"), "{dead:?}");
    assert_eq!(cause(Reason::Rejected), "no page");
    assert_has(cause(Reason::Undecodable), "payload");
}

async fn an_outage_beside_other_work_spends_no_attempt(language: Language) {
    let it = BatchSite::new().await;
    let id = it
        .site
        .publish(Act::Together(vec![Act::Sleep(10), Act::UnavailableUntilFlag("up".into())]))
        .await;
    let _worker = work(&it.site, language, 1);
    it.site.journal.until(Mark::Started, 2).await;
    it.site.journal.raise("up");
    it.site.journal.until(Mark::Done, 1).await;
    assert!(it.site.journal.attempts(id).iter().all(|attempt| *attempt == 1));
}

async fn follow_ups_joins_checkpoints_and_costs_count_in_the_batch(language: Language) {
    let it = BatchSite::new().await;
    let exact = json!({"id": u64::MAX, "text": "é\u{2028}\t\"12345678901234567890\""});
    let children =
        vec![result(exact.clone()), Act::Reject("no".into()), follow_up(NEXT, Act::AddCost(0.1))];
    let join = Act::Join { children, last_step: Act::Collect.into(), despite_failures: true };
    it.submit([Act::All(vec![Act::AddCost(0.1), Act::CountTo(2), join])], "").await;
    let _worker = work(&it.site, language, 2);
    assert_fields(&it.wait(1).await, json!({"total": 6, "done": 5, "dead": 1, "cost": 0.3}));
    let collected = json!({"results": [exact, null], "failed": ["dead"]});
    assert!(it.results().await.as_array().unwrap().contains(&collected), "{}", it.results().await);
}

async fn a_killed_job_pays_only_for_the_call_in_flight(language: Language) {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let large = Call { bytes: 100_000, ..provider.call("a") };
    let held = provider.call("b").doing(Act::AwaitFlag("go".into()));
    it.submit([Act::All(vec![large.into(), held.into(), provider.call("c").into()])], "").await;
    let mut doomed = work(&it.site, language, 1);
    provider.until_called(2).await;
    doomed.kill();
    it.database.lapse_leases().await;
    let _worker = work(&it.site, language, 1);
    provider.until_called(3).await;
    it.site.journal.raise("go");
    it.wait(0).await;
    assert_eq!(provider.steps(), ["a", "b", "b", "c"]);
    let bill = provider.bill();
    assert_eq!(bill[1].request.idempotency_key, bill[2].request.idempotency_key);
    let first = it.batch.spend().await.unwrap().remove(0);
    assert_eq!(
        (first.calls, first.reused, first.cost, first.usage["output_tokens"]),
        (1, 1, PRICE, 10)
    );
}

async fn a_failure_beside_a_call_does_not_waste_it(language: Language) {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let slow =
        provider.call("a").doing(Act::All(vec![Act::AwaitFlag("go".into()), Act::Sleep(300)]));
    let failing = Act::All(vec![Act::AwaitFlag("go".into()), Act::FailOnce]);
    it.submit([Act::Together(vec![slow.into(), failing])], "").await;
    let _worker = work(&it.site, language, 1);
    provider.until_called(1).await;
    it.site.journal.raise("go");
    it.wait(0).await;
    assert_eq!((it.runs(), provider.bill().len()), (2, 1));
}

async fn a_job_sleeps_and_waits_with_no_slot(language: Language) {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let jobs = Jobs::new(&it.site.config()).unwrap();
    let acts =
        vec![Act::Together(vec![provider.call("a").into(), Act::Nap(50)]), Act::wait_for("review")];
    let waiter = jobs.enqueue(&Act::All(acts)).await.unwrap();
    let late =
        jobs.enqueue(&Act::WaitFor { signal: "never".into(), timeout: Some(1500) }).await.unwrap();
    let _worker = work(&it.site, language, 1);
    assert_eq!(jobs.wait(late).await.unwrap().result::<String>().unwrap(), "timed out");
    jobs.signal(waiter, "review", &json!({"ok": true})).await.unwrap();
    assert_eq!(jobs.wait(waiter).await.unwrap().result::<Value>().unwrap(), json!({"ok": true}));
    assert_eq!(provider.bill().len(), 1);
    assert!(it.site.journal.attempts(waiter).iter().all(|attempt| *attempt == 1));
}

async fn throttled_calls_keep_their_attempts_and_the_budget(language: Language) {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    provider.set(Quota::AtOnce(2), std::time::Duration::from_millis(50));
    let call = Call { estimate: Some(PRICE), ..provider.call("a").under("llm", 0) };
    it.submit(
        (0..40).map(|n| Call { input: n.to_string(), ..call.clone() }.into()),
        "--budget 0.02",
    )
    .await;
    let _worker = work(&it.site, language, 16);
    it.until("it has stopped at its budget", |it| it.paused.is_some() && it.running == 0).await;
    assert_fields(&it.status().await, json!({"cost": 0.02, "dead": 0}));
    assert!(provider.bill().len() == 20 && provider.refusals() > 0);
    assert!(it.site.journal.lines(Mark::Started).iter().all(|line| line.attempt == 1));
}

async fn a_micro_batch_shares_its_cost_and_a_bad_item_fails_alone(language: Language) {
    let it = BatchSite::new().await;
    it.submit(["a", "b", "bad", "c"].map(|item| Act::Shout(item.into())), "").await;
    let _worker = work(&it.site, language, 4);
    let status = it.wait(1).await;
    // The whole, its halves, and the two items of the half that failed.
    assert_fields(&status, json!({"done": 3, "dead": 1, "cost": 5.0}));
    assert_eq!(status["causes"][0]["sample"]["error"], "a bad item");
    let results = it.results().await.to_string();
    assert!(
        results.matches("/2").count() == 2
            && ["A/", "B/", "C/"].iter().all(|it| results.contains(it))
    );
}

async fn a_job_shows_progress_is_cancelled_or_times_out_and_keeps_its_log(language: Language) {
    let it = BatchSite::new().await;
    let jobs = Jobs::new(&it.site.config()).unwrap();
    let id =
        jobs.enqueue(&Act::All(vec![Act::ShowProgress(1, 4), Act::AwaitCancel])).await.unwrap();
    let worker = work(&it.site, language, 1);
    until("it shows progress", async || jobs.get(id).await.unwrap().unwrap().progress.is_some())
        .await;
    jobs.cancel(id).await.unwrap();
    assert_eq!(jobs.wait(id).await.unwrap().state, JobState::Cancelled);
    worker.terminate();
    assert!(!worker.ended().await.exits(0).stderr.contains("will not stop"));

    let id = jobs
        .enqueue(&Act::All(vec![Act::Log("at page 7".into()), Act::Sleep(600_000)]))
        .await
        .unwrap();
    let _worker =
        work(&it.site.with("DRILL_TIMEOUT_MS", "500").with("DRILL_ATTEMPTS", "1"), language, 1);
    assert_eq!(jobs.wait(id).await.unwrap().error.unwrap(), "timed out after 500ms");
    assert_has(&it.site.fedctl(&format!("job {id} --logs")).await.stdout, "at page 7");
}

async fn a_job_that_kills_the_process_is_found_among_the_others(language: Language) {
    let site = Site::on(Broker::shared(), Queues::Quorum, &[QUEUE, NEXT]).await;
    let guilty = Act::All(vec![Act::Sleep(50), Act::Abort]);
    let ids = site.publish_all([guilty, Act::Sleep(600), Act::Sleep(600)]).await;
    let mut worker = work(&site, language, 3);
    until("it is dead", async || {
        if worker.has_ended() {
            assert_eq!(language, Language::Rust, "an app's worker starts again by itself");
            worker = work(&site, language, 3);
        }
        site.count("drill.dlq").await.0 == 1 && site.journal.count(Mark::Done) >= 2
    })
    .await;
    assert_eq!(site.dead(|job| (job.id(), job.reason())).await, [(ids[0], Reason::Crashed)]);
    assert!(site.journal.lines(Mark::Started).iter().all(|line| line.attempt == 1));
}

async fn a_stop_lets_the_jobs_in_hand_finish(language: Language) {
    let it = BatchSite::new().await;
    it.submit([Act::AwaitFlag("go".into()), Act::Succeed], "").await;
    let worker = work(&it.site, language, 1);
    it.site.journal.until(Mark::Started, 1).await;
    // As systemd does, this signals the app too.
    worker.terminate_with_descendants();
    worker.until_logged("stopping").await;
    it.site.journal.raise("go");
    worker.ended().await.exits(0);
    assert_fields(&it.status().await, json!({"done": 1, "pending": 1}));
    assert_eq!(it.runs(), 1);
}
