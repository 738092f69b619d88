//! `fedctl batch results`.

use federation_tests::*;
use serde_json::json;

use crate::batch_site::{BatchSite, NEXT, assert_fields, result};

#[tokio::test]
async fn results_come_in_the_order_of_the_input_with_their_jobs() {
    let it = BatchSite::new().await;
    it.submit([result("b"), Act::Succeed, Act::Reject("no".into()), result(1)], "").await;
    let _worker = it.work(4);
    it.wait(1).await;
    let ran = it.site.fedctl("batch results b").await.exits(0);
    let [first, second] = &ran.lines()[..] else { panic!("{ran:?}") };
    assert_fields(first, json!({"queue": QUEUE, "payload": {"set_result": "b"}, "result": "b"}));
    assert_eq!(second["result"], 1);
    assert_has(&ran.stderr, "Wrote 2 results. They leave out 1 job not done.");
    let elsewhere = it.site.fedctl(&format!("batch results b --queue {NEXT}")).await.exits(1);
    assert_has(&elsewhere.stderr, "its queues are drill.jobs");
}

#[tokio::test]
async fn a_table_of_results_has_every_field_and_no_formula() {
    let it = BatchSite::new().await;
    let results = [
        json!({"n": -1.5, "text": "=1+1"}),
        json!({"late": [1, 2], "text": "a\n\"b\"", "n": null}),
    ];
    it.submit(results.map(result), "").await;
    let _worker = it.work(1);
    it.wait(0).await;
    let ids = it.site.journal.lines(Mark::Done);
    let csv = it.site.fedctl("batch results b --format csv").await.exits(0).stdout;
    let (header, rows) = csv.split_once('\n').unwrap();
    assert_eq!(header, "id,queue,parent_id,payload.set_result,result.late,result.n,result.text");
    assert!(rows.starts_with(&format!("{},drill.jobs,,", ids[0].id)), "{rows}");
    assert_has(rows, &format!(",,-1.5,'=1+1\n{}", ids[1].id));
    assert!(rows.ends_with(",\"[1,2]\",,\"a\n\"\"b\"\"\"\n"), "{rows}");
}

#[tokio::test]
async fn results_that_fill_several_pages_come_whole_and_once() {
    let it = BatchSite::new().await;
    it.submit(vec![Act::Succeed; 2100], "--window 1").await;
    // The first 12 results have 1 MB each, so that a page also ends at its limit in bytes.
    let finish = "
        UPDATE federation.jobs SET state = 'done', finished_at = now();
        INSERT INTO federation.job_results
        SELECT batch_id, id, json_build_array(n, repeat('x', CASE WHEN n <= 12 THEN 1000000 ELSE 0 END))
        FROM (SELECT *, row_number() OVER (ORDER BY seq) AS n FROM federation.jobs) AS numbered";
    it.database.execute(finish).await;
    let results = it.results().await;
    assert!(results.as_array().unwrap().iter().map(|it| it[0].as_u64().unwrap()).eq(1..=2100));
}
