use federation_tests::*;

use super::spend;
use crate::batch_site::BatchSite;

fn askers(call: Call, jobs: u64) -> impl Iterator<Item = Act> {
    let call = Call { cache_ms: call.cache_ms.or(Some(3_600_000)), ..call };
    (0..jobs).map(move |n| Act::All(vec![Act::ShowProgress(n, jobs), call.clone().into()]))
}

#[tokio::test]
async fn a_thousand_jobs_that_ask_at_once_make_one_call() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.submit(askers(provider.call("a").doing(Act::AwaitFlag("go".into())), 1000), "--window 1000")
        .await;
    let _workers = [(); 4].map(|()| it.site.with("RUST_LOG", "warn").start("drill-worker 1 250"));
    it.site.journal.until(Mark::Started, 1000).await;
    it.site.journal.raise("go");
    assert_eq!(it.wait(0).await["cost"], PRICE);
    assert_eq!((provider.bill().len(), spend(&it.batch, "a").await.reused), (1, 999));
}

#[tokio::test]
async fn another_job_takes_over_from_a_caller_that_dies() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    it.submit(askers(provider.call("a").doing(Act::AwaitFlag("go".into())), 9), "").await;
    let mut caller = it.site.start("drill-worker");
    provider.until_called(1).await;
    let _others = [it.work(4), it.work(4)];
    it.site.journal.until(Mark::Started, 9).await;
    caller.kill();
    it.site.journal.raise("go");
    it.wait(0).await;
    assert_eq!(provider.bill().len(), 2);
}

#[tokio::test]
async fn a_failure_is_not_cached_and_a_value_expires() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let _worker = it.work(1);
    it.submit(askers(provider.call("a").doing(Act::FailOnce), 1), "").await;
    it.wait(0).await;
    it.submit(askers(provider.call("a"), 2), "").await;
    it.wait(0).await;
    assert_eq!(provider.bill().len(), 2);
    // The stored value is good for an hour, and this job wants one that is newer than that.
    it.submit(askers(Call { cache_ms: Some(1), ..provider.call("a") }, 1), "").await;
    it.wait(0).await;
    assert_eq!(provider.bill().len(), 3);
}

#[tokio::test]
async fn steps_that_wait_for_each_others_turns_time_out() {
    let (it, provider) = (BatchSite::new().await, Provider::start());
    let cached = |name| Call { cache_ms: Some(60_000), ..provider.call(name) };
    let nested = |outer, inner| {
        cached(outer)
            .doing(Act::All(vec![Act::AwaitFlag("go".into()), cached(inner).into()]))
            .into()
    };
    it.submit([nested("a", "b"), nested("b", "a")], "").await;
    let drill = || {
        it.site.drill().with_policy(|it| {
            it.with_timeout(std::time::Duration::from_secs(5)).with_max_attempts(1)
        })
    };
    let _workers = [it.site.work(drill()), it.site.work(drill())];
    provider.until_called(2).await;
    it.site.journal.raise("go");
    assert_has(&it.wait(1).await["causes"].to_string(), "timed out");
}
