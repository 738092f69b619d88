use federation_tests::*;
use serde_json::json;

use crate::{batch_site::assert_fields, shell_site::ShellSite};

#[tokio::test]
async fn a_throttled_command_runs_again_with_its_input_and_spends_no_attempt() {
    let it = ShellSite::new().await;
    it.submit([1], "").await;
    it.site.write("model", "echo $1 >> tries; [ -e $1 ] || { touch $1; $2 > /dev/null; fedctl emit retry-after 200ms; exit 75; }; cat");
    let script = r#"one=$(fedctl emit step one --limit llm -- sh model one true < jobs.jsonl) || exit
        two=$(echo piped | fedctl emit step two --limit llm -- sh model two cat) || exit
        fedctl emit result "\"$one $two $FED_ATTEMPT\"""#;
    let _worker = it.work(QUEUE, script);
    it.wait(0).await;
    assert_eq!(it.site.fedctl("batch results b").await.json()["result"], "1 piped 1");
    // Only the command that had read its input made the script start again.
    assert_eq!((it.lines("tries").concat(), it.ran(QUEUE).len()), ("oneonetwotwo".into(), 2));
}

#[tokio::test]
async fn a_script_corrects_its_units_and_keeps_to_the_budget() {
    let it = ShellSite::new().await;
    it.site.fedctl("limit set llm --units 1000/1h").await.exits(0);
    it.submit(1..=9, "--budget 5").await;
    let script = "fedctl emit step a --limit llm --units 600 --estimate 2 -- sh -c 'fedctl emit units 10; fedctl emit cost 1'; echo >> after";
    let _worker = it.work("drill.jobs --slots 4", script);
    until("it stops", async || {
        let status = it.status().await;
        status["paused"] == "budget" && status["running"] == 0
    })
    .await;
    assert_fields(&it.status().await, json!({"done": 4, "cost": 4.0}));
    assert_eq!(it.lines("after").len(), 4);
    assert_eq!(it.site.fedctl("limit list --json").await.json()["limits"][0]["units_used"], 40);
}

#[tokio::test]
async fn units_that_were_not_estimated_are_limited_too() {
    let it = ShellSite::new().await;
    it.site.fedctl("limit set llm --units 1000/1h").await.exits(0);
    it.submit(1..=9, "").await;
    let _worker = it.work(QUEUE, "fedctl emit step a --limit llm -- fedctl emit units 600");
    until("two are done and one waits", async || {
        it.site.fedctl("limit list --json").await.json()["limits"][0]["waiting"] == 1
            && it.status().await["done"] == 2
    })
    .await;
}

#[tokio::test]
async fn throttled_tries_that_cost_money_are_wasted_calls_within_the_budget() {
    let it = ShellSite::new().await;
    it.submit([1], "--budget 2.5").await;
    let _worker = it.work(
        QUEUE,
        "fedctl emit step a --estimate 1 -- sh -c 'fedctl emit cost 1; exit 75' < /dev/null",
    );
    until("it stops", async || it.status().await["paused"] == "budget").await;
    assert_fields(
        &it.site.fedctl("batch spend b --json").await.json(),
        json!({"cost": 2.0, "wasted": 2.0}),
    );
}

#[tokio::test]
async fn a_nested_step_of_a_script_is_refused_under_the_same_limit_and_timed_under_another() {
    let it = ShellSite::new().await;
    it.site.fedctl("limit set slow --calls 1/1h").await.exits(0);
    it.submit([r#""llm""#, r#""slow""#], "").await;
    let script = r#"inner=$(echo $job | tr -d '"')
        for n in 1 2; do fedctl emit step a --input $n --limit llm -- fedctl emit step b --input $n --limit $inner -- true || exit; done"#;
    let _worker = it.work("drill.jobs --timeout 2s --max-attempts 1", script);
    let causes = it.wait(1).await["causes"].to_string();
    assert_has(&causes, "could wait for itself");
    assert_has(&causes, "timed out after 2s");
}
