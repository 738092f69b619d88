//! Generated files are current, and what users stored with a release still opens.
//! A file in `tests/stored` never changes: a new format gets a new one.

use federation_sdk::{
    Batch, Envelope, JobId, JobState, Jobs, Reason,
    internal::{Definitions, dev::envelope_schema},
};
use federation_tests::*;
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::{Map, Value, json};

use crate::{
    batch_site::{BatchSite, NEXT, assert_fields},
    shell_site::ShellSite,
};

fn read(path: &str) -> String {
    std::fs::read_to_string(project_file(path)).unwrap()
}

/// With `UPDATE=1`, writes the file instead.
fn assert_current(path: &str, generated: &str) {
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(project_file(path), generated).unwrap();
    }
    assert!(read(path) == generated, "{path} is out of date: run `UPDATE=1 scripts/test current`");
}

#[test]
fn the_schemas_and_definitions_are_current() {
    assert_current("specs/schemas/envelope.json", &format!("{:#}\n", envelope_schema().as_value()));
    let definitions = serde_json::to_string_pretty(&Definitions::built_in()).unwrap() + "\n";
    assert_current("definitions/rabbitmq-definitions.json", &definitions);
    for (queue, program, arguments) in [
        ("ocr.jobs", "ocr-worker", &["schema"][..]),
        ("fraud.rows", "fraud-worker", &["schema"]),
        ("edgar.ciks", "cik-worker", &["schema", "ciks"]),
        ("edgar.filings", "cik-worker", &["schema", "filings"]),
        ("email.deliveries", "vetrix-email", &["schema"]),
    ] {
        let printed =
            std::process::Command::new(binary(program)).args(arguments).output().unwrap().stdout;
        assert_current(
            &format!("specs/schemas/{queue}.json"),
            &String::from_utf8(printed).unwrap(),
        );
    }
}

#[test]
fn a_stored_envelope_opens_whole_and_its_key_gives_its_id() {
    let envelope = Envelope::decode(read("tests/stored/envelope-v1.json").as_bytes()).unwrap();
    assert_eq!(envelope.id(), JobId::for_key(&QUEUE.parse().unwrap(), "stored"));
    assert_eq!(
        (envelope.queue(), envelope.source(), envelope.batch()),
        (QUEUE, Some("ocr-api"), Some("december"))
    );
    assert!(envelope.parent_id().is_some() && matches!(envelope.payload(), Ok(Act::Sleep(1))));
}

#[tokio::test]
async fn a_stored_dead_job_opens_whole_and_replays_on_stored_definitions() {
    let site = Site::new().await;
    site.write("definitions.json", read("tests/stored/definitions-v1.json"));
    site.apply().await;
    let mut headers = FieldTable::default();
    for (name, value) in
        serde_json::from_str::<Map<_, _>>(&read("tests/stored/dead-headers-v1.json")).unwrap()
    {
        let text = || AMQPValue::LongString(value.as_str().unwrap().into());
        headers.insert(name.into(), value.as_i64().map_or_else(text, AMQPValue::LongLongInt));
    }
    let body = read("tests/stored/envelope-v1.json").into_bytes();
    site.inject("drill.dlq", [(body, BasicProperties::default().with_headers(headers))]).await;
    let mut line = site.fedctl("dlq list drill --json").await.exits(0).json();
    line["id"] = Value::Null;
    let expected = json!({
        "id": null, "queue": QUEUE, "reason": "exhausted", "error": "cannot open /scans/7.pdf", "attempts": 5,
        "failed_at": "2026-12-25T17:01:15Z", "worker": "ocr-worker@host:7", "group": "a00c520b",
    });
    assert_eq!(line, expected);
    site.fedctl("replay-dlq drill").await.exits(0);
    site.work(site.drill()).until(Seen::Done, 1).await;
}

#[tokio::test]
async fn a_stored_ledger_opens_whole_and_its_batch_can_be_finished() {
    let (site, database) = crate::site_with_ledger(&[QUEUE]).await;
    let pool = sqlx::PgPool::connect(&database.url()).await.unwrap();
    sqlx::raw_sql(include_str!("../../stored/ledger-v1.sql")).execute(&pool).await.unwrap();
    let batch = Batch::new(&site.config(), "stored").unwrap();
    let status = batch.status().await.unwrap();
    assert_eq!(
        (status.done, status.dead, status.pending, status.causes[0].reason),
        (1, 1, 2, Reason::Exhausted)
    );
    let jobs = [Act::Succeed, Act::CountTo(4), Act::AwaitFlag("go".into()), Act::Succeed];
    site.journal.raise("go");
    assert_eq!(batch.submit(jobs).await.unwrap().added, 0);
    batch.finish().await.unwrap();
    let _worker = site.work(site.drill());
    assert_eq!(batch.wait(|_| {}).await.unwrap().done, 4);
    // The dead job went on from its checkpoint.
    assert_eq!(site.journal.count(Mark::Started), 3);
}

#[tokio::test]
async fn a_stored_ledger_with_joins_tracked_jobs_and_orders_opens_whole_and_goes_on() {
    let it = BatchSite::new().await;
    it.database.execute(&read("tests/stored/ledger-v5.sql")).await;
    let site = &it.site;
    let shown = async |command: &str| site.fedctl(&format!("{command} --json")).await.exits(0);
    assert_fields(
        &shown("batch status stored").await.json(),
        json!({"done": 2, "dead": 1, "blocked": 2, "cost": 2.5, "budget": 100.0, "max_dead": 5}),
    );
    assert_fields(
        &shown("batch status paused").await.json(),
        json!({"pending": 1, "paused": "requested"}),
    );
    assert_fields(
        &shown("schedule list").await.json(),
        json!({"cron": "0 3 * * *", "tz": "Europe/Berlin", "payload": "succeed", "state": "paused"}),
    );
    assert_eq!(shown("status").await.json()["queues"][1]["condition"]["reason"], "maintenance");
    assert_eq!(shown("activity").await.lines().len(), 6);
    let jobs = Jobs::new(&site.config()).unwrap();
    let with_key = async |key| jobs.get_by_key(QUEUE, key).await.unwrap().unwrap();
    assert_eq!(json!(with_key("done").await)["result"], json!({"shipped": 7}));
    assert_eq!(with_key("cancelled").await.state, JobState::Cancelled);

    site.journal.raise("mended");
    for order in ["batch finish stored", "batch resume paused", &format!("resume {NEXT}")] {
        shown(order).await;
    }
    let (_worker, _last) = (it.work(2), site.start(&format!("fedctl work {NEXT} -- true")));
    assert_eq!(shown("batch wait stored").await.json()["done"], 5);
    assert_eq!(shown("batch results stored").await.lines()[0]["result"]["results"], json!([1, 2]));
    assert_eq!(shown("batch wait paused").await.json()["done"], 1);
    assert_eq!(json!(jobs.wait(with_key("unsent").await.id).await.unwrap())["result"], 8);
    assert_eq!(with_key("later").await.state, JobState::Pending);
}

#[tokio::test]
async fn a_stored_ledger_with_steps_limits_and_a_rerun_goes_on_without_paying_again() {
    let it = ShellSite::new().await;
    it.database.execute("DROP SCHEMA federation CASCADE").await;
    it.database.execute(&read("tests/stored/ledger-v6.sql")).await;
    let shown = async |command: &str| it.site.fedctl(&format!("{command} --json")).await.exits(0);
    assert_fields(
        &shown("batch status again").await.json(),
        json!({"done": 1, "pending": 1, "paused": "pilot", "rerun_of": "old", "budget": 10.0}),
    );
    assert_has(&it.site.fedctl("batch spend old").await.stdout, "10 tokens");
    let limits = it.site.fedctl("limit list").await.stdout;
    assert!(limits.contains("1000") && limits.contains("drill.pages"), "{limits}");
    let logs = it.site.fedctl("job 3a017a49-8931-5477-a193-f844ae8a735f --logs").await;
    assert_has(&logs.stdout, "the page is torn");

    let waiting = "01a2cc3a-b736-78e8-8d69-cf738639594b";
    for order in ["batch finish old", "batch resume again", &format!("signal {waiting} review 8")] {
        shown(order).await;
    }
    let _worker = it.work(
        QUEUE,
        r#"value=$(fedctl emit step first --input "$job" --limit llm -- sh -c 'echo >> calls; echo 0')
           [ "$job" != '"review"' ] || value=$(fedctl emit wait review)
           fedctl emit result "$value""#,
    );
    for batch in ["old", "again"] {
        assert_eq!(shown(&format!("batch wait {batch}")).await.json()["is_done"], true);
        let results = shown(&format!("batch results {batch}")).await.lines();
        assert_eq!(Vec::from_iter(results.iter().map(|it| &it["result"])), [7, 7]);
    }
    assert_eq!(shown(&format!("job {waiting} --wait")).await.json()["result"], 8);
    assert_eq!(it.lines("calls").len(), 0);
}
