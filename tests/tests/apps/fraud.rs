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
