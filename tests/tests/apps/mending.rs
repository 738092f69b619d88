//! Bad records and dead jobs are mended, and then run.

use std::fs;

use federation_tests::*;
use serde_json::{Value, json};

use crate::site_with_ledger;

/// A worker that keeps the payloads that it accepts, and rejects those with "bad" in them.
fn start_worker(site: &Site) -> Process {
    site.write("work.sh", r#"p=$(cat); case $p in *bad*) exit 65;; esac; echo "$p" >>accepted"#);
    site.start(&format!("fedctl work {QUEUE} -- sh work.sh"))
}

fn accepted(site: &Site) -> Vec<String> {
    let text = fs::read_to_string(site.path("accepted")).unwrap();
    let mut payloads: Vec<_> = text.lines().map(str::to_owned).collect();
    payloads.sort();
    payloads
}

#[tokio::test]
async fn bad_rows_are_set_aside_and_join_the_batch_once_mended() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    site.write("schema.json", json!({"properties": {"n": {"type": "integer"}}}).to_string());
    site.write("rows.csv", "n,note\n1,a\ntwo,=1+1\n3,c\n");
    let submit = format!("batch submit b {QUEUE} --schema schema.json --json");
    site.fedctl(&format!("{submit} rows.csv")).await.exits(1);
    let ran = site.fedctl(&format!("{submit} rows.csv --rejects rejects.csv")).await.exits(0);
    assert_eq!(json!([ran.json()["added"], ran.json()["rejected"]]), json!([2, 1]));
    assert_has(&ran.stderr, "line 3: field n: \"two\" is not a number");

    let again = site.fedctl(&format!("{submit} rejects.csv --rejects again.csv")).await.exits(1);
    assert_has(&again.stderr, "every record is bad");
    let rejects = fs::read_to_string(site.path("rejects.csv")).unwrap();
    assert_has(&rejects, ",two,'=1+1\n");
    site.write("rejects.csv", rejects.replace(",two,", ",2,"));
    assert_eq!(site.fedctl(&format!("{submit} rejects.csv")).await.exits(0).json()["added"], 1);

    let _worker = start_worker(&site);
    site.fedctl("batch wait b").await.exits(0);
    assert_eq!(
        accepted(&site),
        [r#"{"n":1,"note":"a"}"#, r#"{"n":2,"note":"=1+1"}"#, r#"{"n":3,"note":"c"}"#]
    );
}

#[tokio::test]
async fn rejects_do_not_replace_the_file_on_standard_input() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    site.write("rows.jsonl", "{}\noops\n");
    let mut submit = site.command(&format!("fedctl batch submit b {QUEUE} --rejects rows.jsonl"));
    let input = fs::File::open(site.path("rows.jsonl")).unwrap();
    let ran = Process::with_input(&mut submit, input).ended().await.exits(1);
    assert_has(&ran.stderr, "would overwrite");
    assert_eq!(fs::read_to_string(site.path("rows.jsonl")).unwrap(), "{}\noops\n");
}

#[tokio::test]
async fn a_replay_sets_a_field_in_the_job_and_in_the_ledger() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    site.write("jobs.jsonl", "{\"n\":1.10,\"mode\":\"bad\"}\n\"bad\"\n");
    site.fedctl(&format!("batch submit b {QUEUE} jobs.jsonl")).await.exits(0);
    let _worker = start_worker(&site);
    site.fedctl("batch wait b").await.exits(1);
    site.until_ready("drill.dlq", 2).await;

    let replay = "replay-dlq drill --set mode=good --set options.dpi=300 --json";
    let mut planned = site.fedctl(&format!("{replay} --dry-run")).await.exits(1).json();
    site.until_ready("drill.dlq", 2).await;
    let replayed = site.fedctl(replay).await.exits(1).json();
    planned["dry_run"] = false.into();
    assert_eq!(planned, replayed);
    let [mode, dpi] = [0, 1].map(|at| &replayed["set"][at]);
    assert_eq!(
        json!([replayed["replayed"], mode["changed"], mode["sample"]["was"], dpi["added"]]),
        json!([1, 1, "\"bad\"", 1])
    );
    assert_has(replayed["kept_causes"][0]["cause"].as_str().unwrap(), "cannot set mode");

    let job = format!("job {} --json", mode["sample"]["id"].as_str().unwrap());
    let story = async || site.fedctl(&job).await.exits(0).json();
    until("the job is done", async || story().await["state"] == "done").await;
    assert_eq!(accepted(&site), [r#"{"n":1.10,"mode":"good","options":{"dpi":300}}"#]);
    let story = story().await;
    let events: Value =
        story["events"].as_array().unwrap().iter().map(|event| event["what"].clone()).collect();
    assert_eq!(events, json!(["started", "dead", "edited", "started", "done"]));
    assert_has(&story.to_string(), "good");
    assert_eq!(
        site.dead(|job| job.envelope().unwrap().payload_json().to_owned()).await,
        ["\"bad\""]
    );
}

#[tokio::test]
async fn a_replay_sets_a_field_without_a_database() {
    let site = Site::new().await;
    site.write("jobs.jsonl", r#"{"mode":"bad"}"#);
    site.fedctl(&format!("publish {QUEUE} jobs.jsonl")).await.exits(0);
    let worker = start_worker(&site);
    site.until_ready("drill.dlq", 1).await;
    let ran = site.fedctl("replay-dlq drill --set mode=good").await.exits(0);
    assert_has(&ran.stdout, "mode = \"good\": 1 had another value (such as \"bad\" in ");
    worker.until_logged("job done").await;
    assert_eq!(accepted(&site), [r#"{"mode":"good"}"#]);
}

#[tokio::test]
async fn an_update_gives_new_payloads_to_the_jobs_that_are_not_done() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    let submit = format!("batch submit b {QUEUE} rows.csv --key id --json");
    site.write("rows.csv", "id,mode\n1,old\n2,bad\n");
    site.fedctl(&submit).await.exits(0);
    let worker = start_worker(&site);
    site.fedctl("batch wait b").await.exits(1);
    worker.terminate();
    worker.ended().await.exits(0);
    site.write("rows.csv", "id,mode\n3,old\n4,same\n");
    site.fedctl(&submit).await.exits(0);

    site.write("rows.csv", "id,mode\n1,new\n2,new\n3,new\n4,same\n5,new\n,keyless\n");
    let update = format!("{submit} --update --rejects rejects.csv");
    let mut expected =
        json!({"name": "b", "added": 1, "known": 4, "updated": 2, "differing": 1, "rejected": 1});
    let planned = site.fedctl(&format!("{update} --dry-run")).await.exits(0).json();
    let status = site.fedctl("batch status b --json").await.exits(0).json();
    assert_eq!(json!([status["total"], status["dead"]]), json!([4, 1]));
    assert!(!site.path("rejects.csv").exists());
    assert_eq!(site.fedctl(&update).await.exits(0).json(), expected);
    expected["dry_run"] = true.into();
    assert_eq!(planned, expected);

    let _worker = start_worker(&site);
    site.fedctl("batch wait b").await.exits(0);
    let ran = [(1, "old"), (2, "new"), (3, "new"), (4, "same"), (5, "new")];
    assert_eq!(
        accepted(&site),
        ran.map(|(id, mode)| format!(r#"{{"id":"{id}","mode":"{mode}"}}"#))
    );
    let keyless = site.fedctl(&format!("batch submit b {QUEUE} rows.csv --update")).await.exits(2);
    assert_has(&keyless.stderr, "--key");
}

#[tokio::test]
async fn a_file_that_comes_again_with_another_key_is_refused() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    site.write("rows.jsonl", "{\"id\": 1, \"path\": \"a\"}\n{\"id\": 2, \"path\": \"b\"}\n");
    let keys = [("", "no key"), ("--key id", "field \"id\""), ("--key path", "field \"path\"")];
    for (batch, (first, words)) in keys.into_iter().enumerate() {
        let submit = async |key: &str| {
            site.fedctl(&format!("batch submit b{batch} {QUEUE} rows.jsonl {key}")).await
        };
        submit(first).await.exits(0);
        for (other, _) in keys.into_iter().filter(|(key, _)| *key != first) {
            assert_has(&submit(other).await.exits(1).stderr, words);
        }
        assert_has(&submit(first).await.exits(0).stdout, "Added 0 jobs");
    }
    // Another record's value that equals a key in the batch is no repeat.
    site.write("more.jsonl", r#"{"id": 3, "path": 1}"#);
    site.fedctl(&format!("batch submit b1 {QUEUE} more.jsonl --key id")).await.exits(0);
}

#[tokio::test]
async fn a_dry_run_makes_no_batch() {
    let (site, _database) = site_with_ledger(&[QUEUE]).await;
    site.write("rows.jsonl", "{}\n{}\n");
    let ran = site.fedctl(&format!("batch submit b {QUEUE} rows.jsonl --dry-run")).await.exits(0);
    assert_eq!(ran.stdout, "Would add 2 jobs to batch b.\n");
    site.fedctl("batch status b").await.exits(1);
    assert_eq!(site.count(QUEUE).await.0, 0);
}
