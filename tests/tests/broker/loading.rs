//! `fedctl publish`.

use federation_tests::*;
use serde_json::json;

#[tokio::test]
async fn one_bad_record_sends_nothing_and_a_good_file_sends_all() {
    let site = Site::new().await;
    site.write("schema.json", json!({"properties": {"sleep": {"type": "integer"}}}).to_string());
    site.write("jobs.csv", "Sleep\n1\n2\nthree\n");
    assert_has(
        &site.fedctl("publish drill.jobs jobs.csv --schema schema.json").await.exits(1).stderr,
        "line 4: field sleep",
    );
    site.write("jobs.csv", "Sleep\n1\n2\n");
    let mut command = site.command(
        "fedctl publish drill.jobs - --schema schema.json --key sleep --delay 10ms --json",
    );
    let ran =
        Process::with_input(&mut command, std::fs::File::open(site.path("jobs.csv")).unwrap())
            .ended()
            .await;
    assert_eq!(ran.exits(0).json(), json!({"confirmed": 2, "failed": 0}));
    site.until_ready(QUEUE, 2).await;
    let _worker = site.work(site.drill());
    site.journal.until(Mark::Done, 2).await;
    assert_eq!(
        site.journal.attempts(federation_sdk::JobId::for_key(&QUEUE.parse().unwrap(), "2")),
        [1]
    );

    let unroutable = site.fedctl("publish drill.nowhere jobs.csv --json").await.exits(1);
    assert_eq!(
        (&unroutable.json()["confirmed"], &unroutable.json()["failed"]),
        (&json!(0), &json!(2))
    );
    site.fedctl("publish drill.dlq jobs.csv").await.exits(2);
}

#[tokio::test]
async fn at_a_full_queue_it_waits_and_if_interrupted_says_how_to_go_on() {
    let site = Site::on(Broker::shared(), Queues::Classic, &[QUEUE]).await;
    site.set_policy(QUEUE, json!({"max-length": 100, "overflow": "reject-publish"})).await;
    site.write("jobs.jsonl", (1..=600).map(|number| format!("{number}\n")).collect::<String>());
    let publish = site.start("fedctl publish drill.jobs jobs.jsonl");
    publish.until_logged("is full: waiting").await;
    publish.terminate();
    let advice = publish.ended().await.exits(1).stdout;
    assert_has(&advice, "Confirmed 100 jobs");

    let worker = site.start("fedctl work drill.jobs -- cat");
    let skip = &advice[advice.find("--skip").unwrap()..];
    assert_has(
        &site.fedctl(&format!("publish drill.jobs jobs.jsonl {skip}")).await.exits(0).stdout,
        "Confirmed 500 jobs",
    );
    until("all have run", async || worker.output().lines().count() >= 600).await;
    let mut numbers: Vec<u32> = worker.output().lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (1..=600).collect::<Vec<_>>());
}

/// The payloads that `fedctl publish` sends for a file, as a worker receives them.
async fn payloads(site: &Site, file_and_flags: &str) -> serde_json::Value {
    let ran = site.fedctl(&format!("publish drill.jobs {file_and_flags} --json")).await;
    let count = ran.exits(0).json()["confirmed"].as_u64().unwrap() as usize;
    let worker = site.start("fedctl work drill.jobs -- cat");
    until("all have run", async || worker.output().matches('\n').count() == count).await;
    let output = worker.output();
    worker.terminate();
    worker.ended().await.exits(0);
    output.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()).collect()
}

#[tokio::test]
async fn stray_quotes_lose_no_row_and_change_no_text() {
    let site = Site::new().await;
    for (name, table) in [
        ("cut.csv", "id,title\n1,\"Cut off titl\n2,Second\n3,\"Another cut titl\n4,Last\n"),
        ("word.tsv", "id\ttext\n1\t\"Blue\" door\n"),
        ("inches.tsv", "id\ttext\n1\t\"Open the door\n2\tA screen of 36\"\n"),
    ] {
        site.write(name, table);
        let error = site.fedctl(&format!("publish drill.jobs {name}")).await.exits(1).stderr;
        assert_has(&error, "line 2: ");
        assert_has(&error, "--quotes none");
    }
    assert_eq!(
        payloads(&site, "inches.tsv --quotes none").await,
        json!([{"id": "1", "text": "\"Open the door"}, {"id": "2", "text": "A screen of 36\""}])
    );
}

#[tokio::test]
async fn a_header_that_looks_like_a_comment_costs_no_row() {
    let site = Site::new().await;
    site.write("jobs.csv", "# path,language\n/a.pdf,eng\n/b.pdf,deu\n");
    assert_has(
        &site.fedctl("publish drill.jobs jobs.csv").await.exits(1).stderr,
        "--header-line 1",
    );
    assert_eq!(
        payloads(&site, "jobs.csv --header-line 1").await,
        json!([{"path": "/a.pdf", "language": "eng"}, {"path": "/b.pdf", "language": "deu"}])
    );
}

#[tokio::test]
async fn dates_with_one_reading_arrive_in_the_form_that_the_schema_asks_for() {
    let site = Site::new().await;
    let date = json!({"type": "string", "format": "date"});
    site.write("schema.json", json!({"properties": {"dotted": date, "named": date}}).to_string());
    site.write("jobs.csv", "dotted,named\n01.03.2026,1 Mar 2026\n30.11.2026,30 Nov 2026\n");
    let expected = ["2026-03-01", "2026-11-30"].map(|day| json!({"dotted": day, "named": day}));
    assert_eq!(payloads(&site, "jobs.csv --schema schema.json").await, json!(expected));
}

#[tokio::test]
async fn whatever_may_surprise_in_a_table_gets_a_note() {
    let site = Site::new().await;
    for (table, note) in [
        ("id\ttext\n1\t\"Blue\"\n", "line 2 is read without its quotes"),
        ("id,text\n1,\"two\nlines\"\n", "line 2 spans several lines"),
        (
            "item,weight\nname,kg\nbox,2\nbag,3\n",
            "Line 2 has words where the rows below have values",
        ),
        ("item,weight\nbox,2\nbag,3\nTotal,5\n", "Line 4 looks like a row of totals"),
        (",item\n0,box\n", "first column only numbers the rows"),
    ] {
        site.write("jobs.csv", table);
        assert_has(&site.fedctl("publish drill.jobs jobs.csv").await.exits(0).stderr, note);
    }
    site.write("schema.json", json!({"properties": {"path": {}, "language": {}}}).to_string());
    site.write("jobs.jsonl", json!({"path": "a.pdf", "langauge": "deu"}).to_string());
    let ran = site.fedctl("publish drill.jobs jobs.jsonl --schema schema.json").await;
    assert_has(&ran.exits(0).stderr, "sent unchecked: langauge");
}
