//! Workers and operators that do not own the schema.

use federation_tests::*;
use serde_json::json;

use crate::batch_site::{BatchSite, assert_fields, result};

/// The same site for a new role that has the rights which the SQL spec lists for a worker.
async fn as_granted_role(it: &BatchSite) -> Site {
    // Roles belong to the whole server.
    let role = format!("worker_{}", uuid::Uuid::new_v4().simple());
    let spec = std::fs::read_to_string(project_file("specs/sql.md")).unwrap();
    let (_, section) = spec.split_once("### Workers and operators").unwrap();
    let grants = section.split("```").nth(1).unwrap().strip_prefix("sql").unwrap();
    let grants = grants.replace("TO role;", &format!("TO {role};"));
    let login = format!("SET password_encryption = md5; CREATE ROLE {role} LOGIN PASSWORD 'x'");
    it.database.execute(&format!("{login}; {grants}")).await;
    let owner = it.database.url();
    let (_, address) = owner.split_once('@').unwrap();
    it.site.with("FEDERATION_DATABASE_URL", &format!("postgres://{role}:x@{address}"))
}

#[tokio::test]
async fn the_documented_rights_are_enough_to_work_and_to_steer() {
    let it = BatchSite::new().await;
    it.site.fedctl("migrate").await.exits(0);
    let it = BatchSite { site: as_granted_role(&it).await, ..it };
    let fedctl = async |arguments: &str| it.site.fedctl(arguments).await.exits(0);
    let worker = it.site.start("drill-worker");

    it.submit([Act::join([result(1), result(2)])], "").await;
    assert_fields(&it.wait(0).await, json!({"done": 4, "records": 1}));
    assert_eq!(it.results().await[0]["results"], json!([1, 2]));
    fedctl("batch forget b").await;

    let payload = json!(Act::AwaitCancel);
    fedctl(&format!("schedule add s {QUEUE} --cron @yearly --payload {payload}")).await;
    it.database.execute("UPDATE federation.schedules SET next_at = '2016-01-01Z'").await;
    it.site.journal.until(Mark::Started, 5).await;
    let id = it.site.journal.lines(Mark::Started)[4].id;
    fedctl(&format!("cancel {id}")).await;
    let job = it.site.fedctl(&format!("job {id} --wait --json")).await.json();
    assert_eq!(job["state"], "cancelled");

    for arguments in ["pause --all", "workers", "resume --all", "activity", "schedule remove s"] {
        fedctl(arguments).await;
    }
    worker.terminate();
    let log = worker.ended().await.stderr;
    assert!(!log.contains("permission denied") && !log.contains("must be owner"), "{log}");
}
