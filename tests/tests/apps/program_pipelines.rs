//! Programs that make joins, and that are their children and last steps.

use federation_sdk::{Batch, Context, Handler, Job, JobResult, JobState, Jobs};
use federation_tests::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    program_reports::{python, read, script},
    site_with_ledger,
};

const STAGES: [&str; 3] = ["docs.split", "docs.read", "docs.assemble"];

fn python_stage(site: &Site, stage: &str) -> Process {
    let mut command = site.command(&format!(
        "fedctl work docs.{stage} --persistent --slots 2 -- /usr/bin/python3 -B"
    ));
    Process::start(command.arg(project_file("tests/fixtures/protocol-1/pipeline.py")).arg(stage))
}

fn json_lines(site: &Site, file: &str) -> Vec<Value> {
    read(site, file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn the_python_pipeline_assembles_each_document_and_names_the_pages_that_failed() {
    let (site, _database) = site_with_ledger(&STAGES).await;
    site.write("a", "\u{feff}One\r\ntwo\x0cthree é\x0cfour\x0c");
    site.write("b", "five\x0c \x0csix");
    site.write("empty", "");
    site.write("documents.csv", "path\na\nb\nempty\n");
    site.fedctl("batch submit b docs.split documents.csv").await.exits(0);
    let _stages = ["split", "read", "assemble"].map(|stage| python_stage(&site, stage));
    let status = site.fedctl("batch wait b --json").await.json();
    assert_eq!(
        (&status["total"], &status["done"], &status["dead"]),
        (&json!(12), &json!(11), &json!(1))
    );
    assert_eq!(
        ["a.out", "b.out", "empty.out"].map(|file| read(&site, file)),
        ["One two\nthree é\nfour", "five\n[page 2 is blank]\nsix", ""]
    );
}

#[derive(Serialize, Deserialize)]
struct Document(Vec<String>);

impl Job for Document {
    const QUEUE: &'static str = "docs.split";
}

#[derive(Serialize, Deserialize)]
struct Page {
    text: String,
}

impl Job for Page {
    const QUEUE: &'static str = "docs.read";
}

#[derive(Serialize, Deserialize)]
struct Assemble(Vec<String>);

impl Job for Assemble {
    const QUEUE: &'static str = "docs.assemble";
}

struct Splitter;

impl Handler for Splitter {
    type Job = Document;

    async fn handle(&self, Document(texts): Document, ctx: &Context) -> JobResult {
        let last_step = ctx
            .fan_out(texts.into_iter().map(|text| Page { text }))
            .then(&Assemble(Vec::new()))
            .await?;
        ctx.set_result(&last_step)
    }
}

struct Assembler;

impl Handler for Assembler {
    type Job = Assemble;

    async fn handle(&self, _: Assemble, ctx: &Context) -> JobResult {
        ctx.set_result(&ctx.results::<String>().await?)
    }
}

#[tokio::test]
async fn a_rust_last_step_reads_the_results_of_a_python_stage() {
    let (site, _database) = site_with_ledger(&STAGES).await;
    let _workers = (site.work(Splitter), python_stage(&site, "read"), site.work(Assembler));
    let jobs = Jobs::new(&site.config()).unwrap();
    let id = jobs.enqueue(&Document(vec!["a  b".into(), "c\n".into(), "d".into()])).await.unwrap();
    let pages: Vec<String> = jobs.wait(id).await.unwrap().result().unwrap();
    assert_eq!(pages, ["a b", "c", "d"]);
}

#[tokio::test]
async fn a_script_that_runs_twice_makes_one_join_though_its_children_take_several_requests() {
    let (site, _database) = site_with_ledger(&STAGES).await;
    let line = |number| json!({"n": number, "text": "x".repeat(150_000)}).to_string() + "\n";
    site.write("pages.jsonl", [1, 2, 3, 1, 4, 5, 6, 7].map(line).concat());
    site.write("documents.jsonl", r#"{"n":1.000000000000000000010}"#);
    site.fedctl("batch submit b docs.split documents.jsonl").await.exits(0);
    let split = "$FEDCTL emit publish docs.read pages.jsonl --key n --then docs.assemble --despite-failures --json >> joins
        [ $FED_ATTEMPT = 2 ]";
    let read_page = r#"n=$(cut -c6); [ $n != 3 ] || { echo torn >&2; exit 65; }
        [ $n = 7 ] || $FEDCTL emit result ${n}0"#;
    let assemble =
        "cat >> payloads; $FEDCTL emit children > children; $FEDCTL emit failures > failures";
    let _stages = [("docs.split", split), ("docs.read", read_page), ("docs.assemble", assemble)]
        .map(|(queue, text)| script(&site, &format!("{queue} --backoff 1ms"), text));
    assert_eq!(site.fedctl("batch wait b --json").await.json()["total"], 9);

    let joins = json_lines(&site, "joins");
    assert_eq!((joins.len(), &joins[0], &joins[0]["confirmed"]), (2, &joins[1], &json!(8)));
    assert_eq!(read(&site, "payloads"), "{\"n\":1.000000000000000000010}\n");
    let summary = |file| -> Vec<_> {
        let fields =
            |it: &Value| json!([it["payload"]["n"], it["state"], it["result"], it["error"]]);
        json_lines(&site, file).iter().map(fields).collect()
    };
    let expected = (1..=7).map(|number| match number {
        3 => json!([3, "dead", null, "torn"]),
        7 => json!([7, "done", null, null]),
        _ => json!([number, "done", number * 10, null]),
    });
    assert_eq!(summary("children"), expected.collect::<Vec<_>>());
    assert_eq!(summary("failures"), [json!([3, "dead", null, "torn"])]);
}

#[tokio::test]
async fn a_faulty_file_makes_no_join_and_an_empty_one_runs_the_last_step_at_once() {
    let (site, _database) = site_with_ledger(&STAGES).await;
    let split = r"printf '{}\n{' | $FEDCTL emit publish docs.read --then docs.assemble || echo $? >> statuses
        echo 1 | $FEDCTL emit publish docs.missing --then docs.assemble || echo $? >> statuses
        echo 1 | $FEDCTL emit publish docs.read --then docs.missing || echo $? >> statuses
        : | $FEDCTL emit publish docs.read --then docs.assemble > said";
    let _stages = [
        script(&site, "docs.split", split),
        script(&site, "docs.assemble", "$FEDCTL emit children > children"),
    ];
    let batch = Batch::new(&site.config(), "b").unwrap();
    batch.submit([Document(Vec::new())]).await.unwrap();
    until("two jobs are done", async || batch.status().await.unwrap().done == 2).await;
    assert_eq!(read(&site, "statuses"), "1\n69\n69\n");
    assert_eq!(read(&site, "said"), "Confirmed 0 follow-ups, and a last step on docs.assemble.\n");
    assert_eq!((batch.status().await.unwrap().total, read(&site, "children")), (2, String::new()));
}

#[tokio::test]
async fn without_despite_failures_a_dead_child_holds_the_last_step_until_it_is_replayed() {
    let (site, _database) = site_with_ledger(&STAGES).await;
    let split = "seq 2 | $FEDCTL emit publish docs.read --then docs.assemble --json > join";
    let _stages = [
        script(&site, "docs.split", split),
        script(
            &site,
            "docs.read",
            "[ $(cat) = 1 ] || [ -e mended ] || exit 65; $FEDCTL emit result '\"ok\"'",
        ),
    ];
    let _last = site.work(Assembler);
    let jobs = Jobs::new(&site.config()).unwrap();
    jobs.wait(jobs.enqueue(&Document(Vec::new())).await.unwrap()).await.unwrap();
    let last_step = json_lines(&site, "join")[0]["last_step"].as_str().unwrap().parse().unwrap();
    site.until_ready("docs.dlq", 1).await;
    assert_eq!(jobs.get(last_step).await.unwrap().unwrap().state, JobState::Pending);
    site.write("mended", "");
    site.fedctl("replay-dlq docs").await.exits(0);
    assert_eq!(jobs.wait(last_step).await.unwrap().result_json(), Some(r#"["ok","ok"]"#));
}

#[tokio::test]
async fn a_python_join_is_recorded_whole_or_not_at_all() {
    let (site, _database) = site_with_ledger(&[QUEUE, "drill.next"]).await;
    let _worker = python(&site, "--max-attempts 1");
    let batch = Batch::new(&site.config(), "b").unwrap();
    site.write("jobs.jsonl", "\"join\"\n\"broken-join\"\n\"miscounted-join\"");
    site.fedctl("batch submit b drill.jobs jobs.jsonl").await.exits(0);
    site.until_ready("drill.dlq", 2).await;
    until("the join is made", async || batch.status().await.unwrap().done == 1).await;
    assert_eq!(batch.status().await.unwrap().total, 3 + 300 + 1);
    let mut causes = site.dead(|job| job.error().to_owned()).await;
    causes.sort();
    assert_eq!(causes[0], "ValueError: page 300 is torn");
    assert_has(&causes[1], "count is 1, but 0 children were added on this connection");
    let first = site.peek("drill.next").await;
    assert_eq!(serde_json::from_slice::<Value>(&first.data).unwrap()["payload"]["number"], 0);
}

#[tokio::test]
async fn a_worker_without_a_database_holds_at_a_join_and_says_why() {
    let site = Site::new().await;
    site.publish(Act::Succeed).await;
    let worker = script(&site, QUEUE, "echo 1 | $FEDCTL emit publish drill.jobs --then drill.jobs");
    worker.until_logged("holding").await;
    assert_has(&worker.log(), "a join needs a database");
    assert_eq!(site.count("drill.dlq").await.0, 0);
}
