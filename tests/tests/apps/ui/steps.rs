//! Steps, signals, spend, limits, pilots and reruns in the browser.

use federation_sdk::admin::Admin;
use federation_tests::*;
use serde_json::json;

use super::Ui;
use crate::{
    batch_site::{BatchSite, NEXT, assert_fields, follow_up},
    shell_site::{PAGES, ShellSite},
};

const SECRET: &str = "patient-4711";

#[tokio::test]
async fn a_jobs_page_shows_each_step_and_takes_its_signal_and_the_batchs_shows_the_spend() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let [read, score] =
        ["read", "score"].map(|name| Act::from(provider.call(name).doing(Act::Sleep(40))));
    let reviewed = Act::All(vec![
        read.clone(),
        Act::Log(SECRET.into()),
        Act::FailOnce,
        score,
        Act::wait_for("review"),
        follow_up(NEXT, Act::Succeed),
    ]);
    it.submit(
        [vec![reviewed], vec![Act::All(vec![read, follow_up(NEXT, Act::Succeed)]); 4]].concat(),
        "--budget 0.01",
    )
    .await;
    let _worker = it.work(2);
    it.until("it waits", |it| it.queues[0].awaiting_signal == 1 && it.done == 4).await;
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/batches/b").await;
    tab.until_shows("read drill.jobs 0.005 0 5 0 1").await;
    tab.element("//figure//*[@aria-label='Cost over time, up to 0.006']").await;
    assert_eq!(tab.text("//*[@id='dearest']//tbody/tr[1]/td[last()]").await, "0.002");
    tab.check("batch-spend").await;
    assert_eq!(
        ui.get("batches/b/spend").await["steps"],
        it.site.fedctl("batch spend b --json").await.json()["steps"]
    );

    tab.follow("1 waiting for a signal in drill.jobs").await;
    tab.click("//tbody//th/a").await;
    for text in [
        "Attempt 1 failed",
        "read done",
        "cost 0.001",
        "reused 1 time without paying again",
        "Value:",
        "Attempt 2 waiting",
        "It waits for signal review",
    ] {
        tab.until_shows(text).await;
    }
    tab.check("job-steps").await;
    tab.fill("value", "yes").await;
    assert_has(&tab.act("Send the signal").await, "text needs quotes");
    assert_eq!(tab.value_of("value").await, "yes");
    tab.fill("value", &format!("\"{SECRET}\"")).await;
    assert_eq!(tab.act("Send the signal").await, "The signal is sent.");
    tab.until_shows("Attempt 2 done").await;
    assert_eq!(it.results().await, json!([SECRET]));

    let hiding = Ui::start(&it.site, "--hide-payloads --read-only").await;
    let id =
        it.site.journal.lines(Mark::Started).into_iter().find(|it| it.attempt == 2).unwrap().id;
    assert_eq!(hiding.get(&format!("jobs/{id}")).await["calls"][0]["value"], "[hidden]");
    for path in [&*format!("jobs/{id}"), "jobs", "jobs?sort=cost", "batches/b", "limits"] {
        let html = hiding.html(&format!("/{path}")).await;
        assert!(
            !html.contains(SECRET) && !hiding.get(path).await.to_string().contains(SECRET),
            "{path}"
        );
        assert_eq!(html.matches("method=\"post\"").count(), 1, "{path}");
    }
    assert_eq!(hiding.try_get("jobs?search=patient").await.0, 403);
}

#[tokio::test]
async fn a_limit_is_added_seen_in_use_changed_and_removed() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.visit("/limits").await;
    tab.until_shows("No limit is set or in use").await;
    tab.check("limits-empty").await;
    for (name, text) in [("name", "llm"), ("concurrency", "2"), ("units", "9000 a minute")] {
        tab.fill(name, text).await;
    }
    assert_has(
        &tab.act("Limit calls").await,
        "The rate of units is not valid: give a whole number",
    );
    assert_eq!(tab.value_of("units").await, "9000 a minute");
    tab.fill("units", "9000/1m").await;
    assert_eq!(tab.act("Limit calls").await, "Limit llm allows 2 at once, units 9000/1m.");
    tab.fill("queue", QUEUE).await;
    tab.fill("running", "5").await;
    assert_eq!(tab.act("Cap a queue").await, "Set the caps of drill.jobs.");

    it.submit(
        vec![provider.call("a").under("llm", 100).doing(Act::AwaitFlag("go".into())).into(); 9],
        "",
    )
    .await;
    let _worker = it.work(8);
    for text in ["2 of 2", "200 of 9000/1m", "3 calls of batch b", "5 of 5 no cap 4"] {
        tab.until_shows(text).await;
    }
    tab.check("limits").await;
    tab.fill("concurrency", "4").await;
    it.site.fedctl("limit set llm --concurrency 3").await.exits(0);
    tab.until_shows("3 of 3").await;
    assert_has(&tab.act("Change limit llm").await, "has changed since that page was drawn");
    tab.fill("units", "").await;
    assert_eq!(tab.act("Change limit llm").await, "Limit llm allows 4 at once.");
    provider.until_called(4).await;
    tab.fill("running", "").await;
    assert_eq!(tab.act("Change the caps of drill.jobs").await, "Removed the caps of drill.jobs.");
    assert_eq!(tab.confirm("Remove llm", "Remove 1 limit").await, "Removed limit llm.");
    provider.until_called(8).await;
    assert!(Admin::new(&it.site.config()).unwrap().queue_limits().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_pilot_is_quoted_and_goes_on_and_its_rerun_is_compared() {
    let it = ShellSite::new().await;
    it.site.write("prompt", "old");
    it.submit((1..=24).map(|n| n.to_string()), "--pilot 10").await;
    let _first = it.work(
        &format!("{QUEUE} --slots 4"),
        &format!("echo $job | fedctl emit publish {PAGES} --format jsonl"),
    );
    let script = r#"fedctl emit cost 0.$job; word=old; [ $job -le 3 ] && word=$(cat prompt)
                    fedctl emit result "{\"page\": $job, \"kind\": \"<b>$word\"}""#;
    let _second = it.work(&format!("{PAGES} --slots 4"), script);
    let ui = Ui::start(&it.site, "").await;
    let tab = ui.browser().await;
    tab.follow("See the quote: b").await;
    for text in
        ["Quote for all 24 records", "From a pilot of 10", "in nine cases of ten", "\"<b>old\""]
    {
        tab.until_shows(text).await;
    }
    tab.check("pilot").await;
    tab.fill("pilot", "12").await;
    tab.follow("Try more first").await;
    tab.until_shows("From a pilot of 12").await;
    tab.fill("budget", "50").await;
    assert_has(&tab.act("Go on with all").await, "Batch b goes on");
    assert_fields(&it.wait(0).await, json!({"done": 48, "budget": 50.0}));

    it.site.write("prompt", SECRET);
    tab.until_shows("Run it again").await;
    tab.fill("name", "b/2").await;
    tab.click(&format!("//option[.='{PAGES}']")).await;
    assert_has(&tab.act("Start the rerun").await, "Began batch b/2");
    tab.until_shows("Done 48").await;
    tab.follow("See what changed").await;
    tab.until_shows("Same 45 Changed 3").await;
    tab.until_shows(&format!("kind \"<b>old\" \"<b>{SECRET}\"")).await;
    tab.check("diff").await;
    tab.follow(QUEUE).await;
    tab.until_shows("No result differs").await;
    tab.check("diff-empty").await;
    tab.visit("/batches/b").await;
    tab.until_shows("It was rerun as b/2").await;
    tab.check("batch-done").await;
    let hiding = Ui::start(&it.site, "--hide-payloads").await;
    assert_eq!(hiding.get("batches/b%2F2/diff").await["counts"]["changed"], 3);
    for path in ["/api/v1/batches/b%2F2/diff", "/batches/b%2F2/diff"] {
        assert!(!hiding.html(path).await.contains(SECRET));
    }
}
