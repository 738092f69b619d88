//! What an application does through the public `admin` module.

use federation_sdk::{
    ErrorKind, Reason,
    admin::{Admin, EnqueueOptions, Jobs},
};
use federation_tests::*;
use sqlx::Connection;

#[tokio::test]
async fn a_batch_is_submitted_retried_and_read_and_each_change_is_on_record() {
    let (site, _database) = crate::site_with_ledger(&[QUEUE]).await;
    let admin = Admin::new(&site.config()).unwrap().with_actor("billing");
    let (batch, queue) = (admin.batch("b").unwrap(), QUEUE.parse().unwrap());
    let job =
        |n: u32| Act::All(vec![Act::RejectUntilFlag("mended".into()), Act::SetResult(n.into())]);
    batch.submit((0..70).map(job)).await.unwrap();
    admin.pause_queue(&queue, Some("a test")).await.unwrap();
    assert_eq!(admin.runnable(&queue).await.unwrap(), 0);
    assert!(admin.resume_queue(&queue).await.unwrap());
    let _worker = site.work(site.drill());
    assert_eq!(batch.wait(|_| ()).await.unwrap().dead, 70);
    let mut dead = Vec::new();
    batch.dead_jobs(|job| dead.push((job.reason, job.attempts))).await.unwrap();
    assert_eq!(dead, [(Reason::Rejected, 1); 70]);

    site.journal.raise("mended");
    batch.finish().await.unwrap();
    batch.wait(|_| ()).await.unwrap();
    let (mut results, mut numbers) = (batch.results(&[]).await.unwrap(), Vec::new());
    while let Some(done) = results.next().await.unwrap() {
        numbers.push(done.result::<u32>().unwrap());
    }
    assert_eq!((numbers, admin.batches().await.unwrap()), ((0..70).collect(), vec!["b".into()]));
    let actions = site.fedctl("activity --json").await.exits(0).lines();
    assert!(actions.iter().all(|it| it["actor"] == "billing"));
    let actions: Vec<_> = actions.iter().map(|it| &it["action"]).collect();
    assert_eq!(actions, ["batch finish", "resume", "pause", "batch submit"]);
}

#[tokio::test]
async fn an_errors_kind_says_what_its_caller_can_do() {
    let (site, database) = crate::site_with_ledger(&[QUEUE]).await;
    let (admin, jobs) = (Admin::new(&site.config()).unwrap(), Jobs::new(&site.config()).unwrap());
    let batch = admin.batch("b").unwrap();
    let into =
        async |name| jobs.enqueue_with(&Act::Succeed, EnqueueOptions::new().with_batch(name)).await;
    assert_eq!(batch.status().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(admin.batch("").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(into("\n").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    into("b").await.unwrap();
    assert_eq!(batch.forget().await.unwrap_err().kind(), ErrorKind::Busy);
    batch.cancel().await.unwrap();
    assert_eq!(batch.resume().await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(into("b").await.unwrap_err().kind(), ErrorKind::Conflict);

    let port = federation_sdk::internal::dev::free_port().unwrap();
    let wrong_login = database.url().replace("federation:", "nobody:");
    for (url, kind) in
        [(database.url_at(port), ErrorKind::Unavailable), (wrong_login, ErrorKind::Database)]
    {
        let error = Admin::new(&site.config().with_database_url(&url))
            .unwrap()
            .batches()
            .await
            .unwrap_err();
        assert_eq!((error.kind(), error.is_unavailable()), (kind, kind == ErrorKind::Unavailable));
    }
}

#[tokio::test]
async fn a_job_in_an_sqlx_transaction_exists_only_if_that_commits() {
    let (site, database) = crate::site_with_ledger(&[QUEUE]).await;
    Admin::new(&site.config()).unwrap().migrate(&[]).await.unwrap();
    let (jobs, mut session) = (Jobs::new(&site.config()).unwrap(), database.connect().await);
    for commits in [false, true] {
        let mut transaction = session.begin().await.unwrap();
        let id =
            Jobs::enqueue_in_transaction(&mut transaction, &Act::Succeed, EnqueueOptions::new())
                .await
                .unwrap();
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
        assert_eq!(jobs.get(id).await.unwrap().is_some(), commits);
    }
}
