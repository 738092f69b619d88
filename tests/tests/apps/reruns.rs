//! Pilots, reruns, diffs and `--map`, from the command line. `ledger_model` has the random cases.

use federation_tests::*;
use serde_json::json;

use crate::{
    batch_site::{BatchSite, NEXT, assert_fields},
    shell_site::{LAST, PAGES, ShellSite},
};

#[tokio::test]
async fn a_pilot_draws_at_random_and_quotes_cost_dead_jobs_and_the_limit_that_binds() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.site.fedctl("limit set llm --units 6000/1h").await.exits(0);
    let record = |n: u32| {
        Act::All(vec![provider.call(n).under("llm", 100).into(), Act::Reject("no".into())])
    };
    it.submit((0..600).map(record), "--pilot 5").await;
    let _worker = it.work(4);
    let small = it.wait(1).await;
    assert_fields(
        &small,
        json!({"paused": "pilot", "dead": 5, "pending": 595, "stalled": [{"reason": "pilot"}]}),
    );
    assert_fields(&small["quote"], json!({"cost": 0.6, "cost_low": null}));
    assert_has(&it.site.fedctl("batch status b").await.stdout, "the sample is too small to say");

    it.site.fedctl("batch resume b --pilot 20").await.exits(0);
    let quote = json!({"cost": 0.6, "cost_low": 0.6, "cost_high": 0.6, "seconds": 9 * 3600, "limit": "llm", "dead": 600, "sampled": 20, "records": 600});
    assert_eq!(it.wait(1).await["quote"], quote);
    assert!(provider.steps().iter().any(|it| it.parse::<u32>().unwrap() >= 100));
    assert_has(&it.site.fedctl("batch rerun b c").await.exits(1).stderr, "still running");
}

#[tokio::test]
async fn raising_a_pilots_budget_does_not_start_the_rest_and_the_last_step_waits_for_it() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::AddCost(1.0); 20], &format!("--pilot 4 --budget 2 --then {NEXT}")).await;
    let _worker = it.work(1);
    it.until("it is at its budget", |it| it.paused.is_some() && it.running == 0).await;
    it.site.fedctl("batch resume b --budget 100").await.exits(0);
    assert_fields(&it.wait(1).await, json!({"paused": "pilot", "done": 4}));
    it.site.fedctl("batch resume b").await.exits(0);
    it.site.until_ready(NEXT, 1).await;
    assert_eq!(it.runs(), 20);
    it.site.write("more.jsonl", r#""succeed""#);
    assert_has(
        &it.site.fedctl("batch submit b drill.jobs more.jsonl --pilot 1").await.exits(1).stderr,
        "has started",
    );
}

#[tokio::test]
async fn a_rerun_runs_what_had_no_result_gives_its_last_step_its_own_name_and_shows_its_fields() {
    let it = ShellSite::new().await;
    it.submit(1..=3, &format!("--then {LAST} --budget 9")).await;
    let script = r#"[ $job != 3 ] || [ -e mended ] || exit 65
        fedctl emit result "{\"n\": $job, \"mood\": \"$([ -e mended ] && [ $job = 2 ] && echo sad || echo glad)\"}""#;
    let _workers = [it.work(QUEUE, script), it.work(LAST, "true")];
    it.wait(1).await;
    it.raise("mended");
    let fedctl = async |line: &str| it.site.fedctl(line).await;
    assert_has(
        &fedctl("batch rerun b c --from drill.pages").await.exits(1).stderr,
        "never used queue drill.pages",
    );
    for (name, flags, runs) in [("c", "--from drill.last", 4), ("d", "", 7)] {
        for _again in 0..2 {
            fedctl(&format!("batch rerun b {name} {flags}")).await.exits(0);
        }
        assert_fields(
            &fedctl(&format!("batch wait {name} --json")).await.exits(0).json(),
            json!({"done": 4, "budget": 9.0}),
        );
        assert_eq!(it.ran(QUEUE).len(), runs);
    }
    assert_eq!(it.ran(LAST), [r#"{"batch":"c"}"#, r#"{"batch":"d"}"#]);
    assert_has(&fedctl("batch rerun b d").await.exits(0).stdout, "give another name");
    assert_has(&fedctl("batch rerun c d").await.exits(1).stderr, "exists already");
    let text = fedctl("batch diff b d --queue drill.jobs").await.exits(0).stdout;
    ["mood: \"glad\" → \"sad\"", "dead → done", "1 same, 2 changed, 0 new, 0 missing."]
        .iter()
        .for_each(|it| assert_has(&text, it));
    let line = fedctl("batch diff c d --json").await.exits(0).json();
    assert_fields(
        &line,
        json!({"change": "changed", "payload": 2, "fields": [{"path": "mood", "old": "glad", "new": "sad"}]}),
    );
}

#[tokio::test]
async fn a_signal_goes_to_the_rerun_of_a_job_that_has_ended() {
    let it = BatchSite::new().await;
    it.submit([Act::wait_for("go")], "").await;
    let _worker = it.work(1);
    it.site.journal.until(Mark::Started, 1).await;
    let id = it.site.journal.lines(Mark::Started)[0].id;
    it.site.fedctl(&format!("signal {id} go 1")).await.exits(0);
    it.wait(0).await;
    it.site.fedctl("batch rerun b c").await.exits(0);
    it.site.fedctl(&format!("signal {id} go 2")).await.exits(0);
    it.site.fedctl("batch wait c").await.exits(0);
    assert_fields(
        &it.site.fedctl("batch diff b c --json").await.json(),
        json!({"old": 1, "new": 2}),
    );
}

#[tokio::test]
async fn a_map_mends_the_payloads_that_it_can_and_leaves_the_others_dead_and_unchanged() {
    let it = ShellSite::new().await;
    it.submit(1..=4, "").await;
    let _worker = it.work(QUEUE, "[ $job -gt 9 ] || exit 65");
    it.wait(1).await;
    it.site.until_ready("drill.dlq", 4).await;
    let map = async |flags: &str| {
        let script = "read n; case $n in 2) echo 'no such page' >&2; exit 1;; 3) ;; 4) echo '{';; *) echo ${n}0;; esac";
        Process::start(
            it.site.command(&format!("fedctl replay-dlq drill {flags} --map")).arg(script),
        )
        .ended()
        .await
        .exits(1)
        .stdout
    };
    let tried = map("--dry-run").await;
    ["Would replay 1 job", "1 → 10", "no such page", "printed no payload", "one JSON value"]
        .iter()
        .for_each(|it| assert_has(&tried, it));
    assert_eq!(it.site.count("drill.dlq").await.0, 4);
    map("").await;
    assert_fields(&it.wait(1).await, json!({"done": 1, "dead": 3}));
    let mut left = it.site.dead(|job| job.envelope().unwrap().payload_json().to_owned()).await;
    left.sort();
    assert_eq!(left, ["2", "3", "4"]);
}

#[tokio::test]
async fn a_rerun_from_a_later_stage_keeps_nothing_that_was_built_on_what_runs_again() {
    let it = ShellSite::new().await;
    it.submit([0], &format!("--then {LAST}")).await;
    let script = r#"case $job in
        0) echo '[1, 2]' | fedctl emit publish drill.jobs --then drill.pages --despite-failures;;
        2) [ -e mended ] || exit 65;;
        esac"#;
    let join = "fedctl emit result $(fedctl emit failures | wc -l)";
    let _workers = [it.work(QUEUE, script), it.work(PAGES, join), it.work(LAST, "true")];
    it.wait(1).await;
    it.raise("mended");
    it.site.fedctl("batch rerun b c --from drill.last").await.exits(0);
    it.site.fedctl("batch wait c").await.exits(0);
    assert_eq!(it.site.fedctl("batch results c").await.json()["result"], 0);
    assert_eq!(it.ran(QUEUE).len(), 4);
    assert_eq!(
        it.site.fedctl("batch submit c drill.jobs jobs.jsonl --json").await.json()["added"],
        0
    );
}

#[tokio::test]
async fn a_rerun_does_not_keep_the_follow_ups_of_the_old_last_step() {
    let it = ShellSite::new().await;
    it.submit([1], &format!("--then {LAST}")).await;
    let mail = r#"echo "$job" | fedctl emit publish drill.pages"#;
    let _workers = [it.work(QUEUE, "true"), it.work(PAGES, "true"), it.work(LAST, mail)];
    it.wait(0).await;
    it.site.fedctl("batch rerun b c --from drill.jobs").await.exits(0);
    assert_eq!(it.site.fedctl("batch wait c --json").await.exits(0).json()["total"], 3);
}

#[tokio::test]
async fn a_pilot_that_waits_for_a_signal_says_so() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::wait_for("go"); 3], "--pilot 1").await;
    let _worker = it.work(1);
    until("it is stalled", async || {
        it.status().await["stalled"] == json!([{"reason": "signal", "jobs": 1}])
    })
    .await;
}
