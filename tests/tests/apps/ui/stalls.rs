//! In each stall, the front page names the cause and the remedy, and the terminal and the alerts agree.

use federation_sdk::{Jobs, Limit, admin::Admin};
use federation_tests::*;
use serde_json::json;

use super::{Ui, tab::Tab};
use crate::batch_site::{BatchSite, NEXT, follow_up};

struct Fleet {
    it: BatchSite,
    ui: Ui,
    tab: Tab,
}

impl Fleet {
    async fn new() -> Self {
        let it = BatchSite::new().await;
        let ui = Ui::start(&it.site, "").await;
        Self { tab: ui.browser().await, it, ui }
    }

    /// `reason` is that in the batch's `stalled`, if a batch is stalled.
    async fn expect(&self, reason: Option<&str>, cause: &str, remedy: &str) {
        let Self { it, ui, tab } = self;
        tab.until_shows(cause).await;
        tab.until_shows(remedy).await;
        assert!(!tab.shown().await.contains("All is well"), "{cause}");
        assert_eq!(ui.get("overview").await["is_well"], false, "{cause}");
        assert_has(&ui.html("/metrics").await, "federation_concern{");
        for command in ["status", "doctor"] {
            let says = async || {
                let text = it.site.fedctl(command).await.stdout;
                text.contains(cause)
                    || cause.contains("paused for") && text.contains("is paused by")
            };
            until(&format!("`{command}` says {cause:?}"), says).await;
        }
        if let Some(reason) = reason {
            let has = |report: serde_json::Value| {
                report["stalled"].as_array().unwrap().iter().any(|it| it["reason"] == reason)
            };
            until(reason, async || has(it.status().await) && has(ui.get("batches/b").await)).await;
        }
    }

    async fn start_again(&self) {
        self.it.site.fedctl("batch forget b --yes").await;
        self.it.site.fedctl("dlq purge drill --yes").await;
        self.tab.until_shows("All is well").await;
        assert!(!self.ui.html("/metrics").await.contains("federation_concern{"));
    }
}

#[tokio::test]
async fn a_batch_that_has_stopped_itself_is_never_well() {
    let fleet = Fleet::new().await;
    let (it, tab) = (&fleet.it, &fleet.tab);
    let _worker = it.work_with_slow_retries(1);
    tab.until_shows("All is well").await;

    it.submit(vec![Act::FailUntilFlag("the <b>password</b>".replace('/', "")); 5], "").await;
    fleet
        .expect(
            Some("failing"),
            "Batch b is failing: all recent runs in drill.jobs have failed",
            "Retry now",
        )
        .await;
    tab.until_shows("the <b>password<b> is wrong").await;
    tab.check("overview-failing").await;
    it.site.journal.raise("the <b>password<b>");
    assert_eq!(tab.confirm("Retry now b", "Retry 5 jobs").await, "Retried 5 jobs.");
    it.wait(0).await;
    fleet.start_again().await;

    let (dead, rest) = (Act::Reject("blank".into()), vec![Act::AddCost(1.0); 30]);
    for (acts, flags, reason, cause, remedy) in [
        (
            rest.clone(),
            "--budget 2",
            Some("budget"),
            "Batch b has stopped at its budget of 2",
            "Raise the budget",
        ),
        (rest.clone(), "--pilot 5", Some("pilot"), "Batch b has run its pilot", "See the quote"),
        (
            [vec![dead.clone()], rest].concat(),
            "--max-dead 1",
            Some("max_dead"),
            "at its limit of 1 dead job",
            "Mend its dead jobs",
        ),
        (
            vec![Act::wait_for("review")],
            "",
            Some("signal"),
            "waits for the signals of 1 job",
            "fedctl signal",
        ),
        (
            vec![Act::join([dead.clone()])],
            "",
            Some("blocked_joins"),
            "dead jobs block 1 join",
            "once they have been replayed",
        ),
        (
            vec![dead; 3],
            "",
            None,
            "Batch b has ended with 3 of its 3 jobs dead",
            "fedctl batch finish b",
        ),
    ] {
        it.submit(acts, flags).await;
        fleet.expect(reason, cause, remedy).await;
        if reason.is_none() {
            tab.visit("/batches").await;
            tab.element("//span[@class='badge bad'][.='failed']").await;
            tab.visit("/").await;
        }
        fleet.start_again().await;
    }
}

#[tokio::test]
async fn a_batch_whose_queue_starts_none_of_its_jobs_is_never_well() {
    let fleet = Fleet::new().await;
    let (it, site) = (&fleet.it, &fleet.it.site);
    it.submit(vec![Act::UnavailableUntilFlag("the scanner".into()); 30], "").await;
    fleet.expect(Some("queue"), "drill.jobs has no worker", "Start its worker").await;
    it.batch.pause().await.unwrap();
    fleet.expect(Some("paused"), "Batch b is paused", "Resume").await;
    it.batch.resume().await.unwrap();
    site.fedctl("pause drill.jobs").await.exits(0);
    fleet.expect(Some("queue"), "drill.jobs has been paused for", "Resume").await;
    site.fedctl("resume drill.jobs").await.exits(0);

    let wrong = site.with("FEDERATION_DATABASE_URL", "").start("drill-worker");
    fleet
        .expect(
            Some("wrong_worker"),
            "drill.jobs has only workers that lack this database",
            "FEDERATION_DATABASE_URL",
        )
        .await;
    drop(wrong);
    let worker = it.work(2);
    fleet
        .expect(
            Some("queue"),
            "drill.jobs waits for a dependency that is down",
            "Mend the dependency",
        )
        .await;
    worker.stop().await;
    site.fedctl("batch forget b --yes").await.exits(0);

    site.journal.raise("the scanner");
    let cut_off = Proxy::to(it.database.port());
    let silent = site
        .with("FEDERATION_DATABASE_URL", &it.database.url_at(cut_off.port))
        .start("drill-worker");
    it.submit(vec![Act::AwaitFlag("go".into()); 3], "").await;
    it.until("one runs", |it| it.running == 1).await;
    cut_off.set(Flow::Refusing);
    fleet
        .expect(
            Some("queue"),
            "drill.jobs has only workers that have stopped reporting",
            "evict them",
        )
        .await;
    fleet.tab.element("//*[@id='queue-drill.jobs']//span[@class='badge bad'][.='silent']").await;
    drop(silent);
}

#[tokio::test]
async fn limits_missing_queues_and_failing_jobs_outside_batches_are_never_well() {
    let (fleet, provider) = (Fleet::new().await, Provider::start());
    let (it, site) = (&fleet.it, &fleet.it.site);
    let _worker = it.work_with_slow_retries(4);
    let admin = Admin::new(&site.config()).unwrap();
    admin.set_limit(&Limit::new("llm").with_concurrency(1.try_into().unwrap())).await.unwrap();
    it.submit(
        vec![provider.call("a").under("llm", 0).doing(Act::AwaitFlag("go".into())).into(); 4],
        "",
    )
    .await;
    fleet.expect(Some("limit"), "Batch b is held back by limit llm", "A higher limit").await;
    provider.set(Quota::AtOnce(0), std::time::Duration::ZERO);
    site.journal.raise("go");
    fleet
        .expect(Some("limit"), "limit llm, whose service refuses every call", "See the limits")
        .await;
    provider.set(Quota::Unlimited, std::time::Duration::ZERO);
    it.wait(0).await;
    fleet.start_again().await;

    it.submit([follow_up(NEXT, Act::Succeed)], "").await;
    it.until("the follow-up is made", |it| it.done == 1).await;
    site.delete("queues/{}/drill.next").await;
    fleet.expect(Some("queue"), "drill.next does not exist", "fedctl topology apply").await;
    site.apply().await.exits(0);
    fleet.start_again().await;

    let id =
        Jobs::new(&site.config()).unwrap().enqueue(&Act::Fail("no route".into())).await.unwrap();
    fleet.expect(None, "Jobs of drill.jobs fail, and wait to retry", "Retry now").await;
    site.fedctl(&format!("cancel {id}")).await.exits(0);
    fleet.tab.until_shows("All is well").await;
    site.publish(Act::Fail("no scanner".into())).await;
    fleet.expect(None, "Jobs of drill.jobs fail, and wait to retry", "no scanner").await;
    assert_eq!(fleet.ui.get("overview").await["concerns"][0]["error"], json!("no scanner"));
}

#[tokio::test]
async fn a_success_or_a_purge_hides_no_job_that_is_stuck_outside_a_batch() {
    let fleet = Fleet::new().await;
    let (it, site) = (&fleet.it, &fleet.it.site);
    let (_worker, jobs) = (it.work_with_slow_retries(1), Jobs::new(&site.config()).unwrap());
    let failed = jobs.enqueue(&Act::Fail("no route".into())).await.unwrap();
    jobs.wait(jobs.enqueue(&Act::Succeed).await.unwrap()).await.unwrap();
    fleet.expect(None, "Jobs of drill.jobs fail, and wait to retry", "no route").await;
    site.fedctl(&format!("cancel {failed}")).await.exits(0);

    let parent = jobs.enqueue(&Act::join([Act::Reject("blank".into())])).await.unwrap();
    site.until_ready("drill.dlq", 1).await;
    site.fedctl("dlq purge drill --yes").await.exits(0);
    fleet.expect(None, "Dead jobs block 1 join outside any batch", "or cancel them").await;
    site.fedctl(&format!("cancel {parent}")).await.exits(0);
    fleet.tab.until_shows("All is well").await;

    site.publish_all([Act::Fail("no scanner".into()), Act::Succeed]).await;
    fleet.expect(None, "Jobs of drill.jobs fail, and wait to retry", "no scanner").await;

    it.submit([Act::Fail("no disk".into()), Act::Succeed], "").await;
    let wait = site.start("fedctl batch wait b");
    wait.until_logged("waits to retry 1 job in drill.jobs: no disk").await;
}
