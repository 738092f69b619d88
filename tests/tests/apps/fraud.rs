use federation_tests::*;

#[tokio::test]
async fn every_row_gets_one_verdict_though_a_replica_is_killed() {
    let site = Site::on(Broker::shared(), Queues::Quorum, &["fraud.rows"]).await;
    let sample = std::fs::read_to_string(project_file("examples/fraud-worker/sample.csv")).unwrap();
    let (header, rows) = sample.split_once('\n').unwrap();
    site.write("rows.csv", format!("{header}\n{}", rows.repeat(50)));
    std::fs::copy(project_file("specs/schemas/fraud.rows.json"), site.path("schema.json")).unwrap();
    site.fedctl("publish fraud.rows rows.csv --schema schema.json").await.exits(0);
    let mut replicas = [(); 3].map(|()| site.start("fraud-worker"));
    replicas[0].until_logged("job done").await;
    replicas[0].kill();
    let expected = format!("{} verdicts", 50 * rows.lines().count());
    let report = async || site.start("fraud-worker report").ended().await.stdout;
    until("all have a verdict", async || report().await.starts_with(&expected)).await;
    site.until_ready("fraud.rows", 0).await;
    assert!(report().await.starts_with(&expected) && site.count("fraud.dlq").await.0 == 0);
}

#[tokio::test]
async fn a_doubtful_row_of_a_batch_goes_on_at_its_review_or_its_timeout() {
    let (site, database) = crate::site_with_ledger(&["fraud.rows"]).await;
    let sample = std::fs::read_to_string(project_file("examples/fraud-worker/sample.csv")).unwrap();
    let others = sample.split_once('\n').unwrap().1.replace(",C1", ",C91").replace(",C2", ",C92");
    site.write("rows.csv", sample + &others);
    std::fs::copy(project_file("specs/schemas/fraud.rows.json"), site.path("schema.json")).unwrap();
    site.fedctl("batch submit b fraud.rows rows.csv --schema schema.json").await.exits(0);
    let _worker = site.start("fraud-worker --review-within 2d");
    let status = async || site.fedctl("batch status b --json").await.json();
    until("only reviews are left", async || status().await["stalled"][0]["reason"] == "signal")
        .await;
    let verdicts = async |verdict: &str| {
        let report = site.start("fraud-worker report").ended().await.stdout;
        let line = report.lines().find_map(|line| line.strip_prefix(verdict));
        line.map_or(0, |line| line.split_whitespace().next().unwrap().parse::<u32>().unwrap())
    };
    let [allowed, doubtful, blocked] =
        [verdicts("allow").await, verdicts("review").await, verdicts("block").await];
    assert!(doubtful > 1 && status().await["pending"] == doubtful);

    let review = r#"SELECT federation.signal(id, 'review', '{"allow": true}') FROM (SELECT id FROM federation.waits LIMIT 1) AS one"#;
    database.execute(review).await;
    database.execute("UPDATE federation.waits SET ends_at = now(); UPDATE federation.jobs SET not_before = now() WHERE state = 'scheduled'").await;
    site.fedctl("batch wait b").await.exits(0);
    assert_eq!(
        [verdicts("allow").await, verdicts("block").await],
        [allowed + 1, blocked + doubtful - 1]
    );
}
