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
