//! Messages from clients that are not ours.

use federation_sdk::{JobId, Reason};
use federation_tests::*;
use lapin::{
    BasicProperties,
    types::{AMQPValue as V, DecimalValue, FieldTable},
};

fn table<const N: usize>(entries: [(&str, V); N]) -> FieldTable {
    entries
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .collect::<std::collections::BTreeMap<_, _>>()
        .into()
}

#[tokio::test]
async fn any_properties_run_retry_park_and_replay_in_their_own_queue_only() {
    let own = table([
        ("flag", V::Boolean(true)),
        ("bytes", V::ByteArray(vec![0, 255].into())),
        ("not-utf8", V::LongString(vec![0xff, 0xfe].into())),
        ("decimal", V::DecimalValue(DecimalValue { scale: 2, value: 314 })),
        ("double", V::Double(0.5)),
        ("time", V::Timestamp(1_700_000_000)),
        ("void", V::Void),
        ("nested", V::FieldArray(vec![V::FieldTable(table([("n", V::LongLongInt(-1))]))].into())),
    ]);
    let hostile = table([
        ("CC", V::FieldArray(vec![V::LongString("drill.other".into())].into())),
        ("fed-attempt", V::LongString("many".into())),
        ("fed-queue", V::LongString("drill.other".into())),
        ("fed-wait", V::LongString("drill.wait.6h".into())),
        ("x-delivery-count", V::LongLongInt(19)),
    ]);
    for kind in [Queues::Quorum, Queues::Classic] {
        let site = Site::on(Broker::shared(), kind, &[QUEUE, "drill.other"]).await;
        let mut headers = own.inner().clone();
        headers.extend(hostile.inner().clone());
        let properties = BasicProperties::default()
            .with_headers(headers.into())
            .with_expiration("600000".into())
            .with_user_id("federation".into())
            .with_correlation_id("theirs".into())
            .with_delivery_mode(1);
        let (id, body) =
            crate::envelope(Act::All(vec![Act::FailOnce, Act::RejectUntilFlag("mended".into())]));
        site.inject(QUEUE, [(body.clone(), properties)]).await;
        let worker = site.work(site.drill());
        worker.until(Seen::Dead, 1).await;

        let parked = site.peek("drill.dlq").await;
        let kept = &parked.properties;
        assert_eq!((&parked.data, kept.expiration(), kept.user_id()), (&body, &None, &None));
        assert_eq!(
            (kept.correlation_id(), kept.delivery_mode()),
            (&Some("theirs".into()), &Some(2))
        );
        for (name, value) in own.inner() {
            assert_eq!(kept.headers().as_ref().unwrap().inner().get(name), Some(value), "{name}");
        }
        site.journal.raise("mended");
        site.until_ready("drill.dlq", 1).await;
        site.fedctl("replay-dlq drill").await.exits(0);
        worker.until(Seen::Done, 1).await;
        // The one in the other queue is the producer's own CC.
        assert_eq!(
            (site.journal.attempts(id), site.count("drill.other").await.0),
            (vec![1, 2, 1, 2], 1)
        );
    }
}

async fn python(site: &Site, script: &str) -> Ran {
    let mut python = site.program("/usr/bin/python3");
    Process::start(python.env("AMQP_URL", site.full_url()).args(["-c", script]))
        .ended()
        .await
        .exits(0)
}

/// The producer that the spec prints.
fn documented_producer() -> String {
    let spec = std::fs::read_to_string(project_file("specs/client-pattern.md")).unwrap();
    spec.split("```python\n").nth(1).unwrap().split("```").next().unwrap().to_owned()
}

#[tokio::test]
async fn a_job_from_the_specs_pika_producer_is_handled() {
    let site = Site::on(Broker::shared(), Queues::Quorum, &["ocr.jobs"]).await;
    let id: JobId = python(&site, &documented_producer()).await.stdout.trim().parse().unwrap();
    assert_eq!(id, JobId::for_key(&"ocr.jobs".parse().unwrap(), "scans/0001.pdf"));
    let worker = site.start("fedctl work ocr.jobs -- cat");
    worker.until_logged("job done").await;
    assert_eq!(worker.output(), "{\"path\": \"scans/0001.pdf\"}\n");
}

#[tokio::test]
async fn properties_that_lapin_cannot_parse_stop_neither_the_queue_nor_its_dlq() {
    let site = Site::new().await;
    let body = String::from_utf8(crate::envelope(Act::Fail("no".into())).1).unwrap();
    let script = format!(
        "import os, pika
connection = pika.BlockingConnection(pika.URLParameters(os.environ['AMQP_URL']))
channel = connection.channel()
channel.confirm_delivery()
deep = {{}}
for _ in range(100):
    deep = {{'in': deep}}
for properties in [dict(correlation_id=b'\\xff\\xfe', headers={{b'\\xff': 1}}), dict(headers=deep), dict(headers={{'big': 'x' * 131_000}})]:
    channel.basic_publish('', '{QUEUE}', '{body}', pika.BasicProperties(**properties))
connection.close()"
    );
    python(&site, &script).await;
    let worker = site.work(site.drill());
    worker.until(Seen::Dead, 3).await;
    assert_eq!(
        (site.dead(|job| job.reason()).await, worker.count(Seen::ConnectionLost)),
        (vec![Reason::Exhausted; 3], 0)
    );
}

#[tokio::test]
async fn a_producers_clock_that_is_a_day_off_has_no_effect() {
    let site = Site::new().await;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let messages =
        [(now - 86_400, "1999-01-01"), (now + 86_400, "2999-01-01")].map(|(seconds, date)| {
            let body = String::from_utf8(crate::envelope(Act::FailOnce).1)
                .unwrap()
                .replace("2026-12-25", date);
            (body.into_bytes(), BasicProperties::default().with_timestamp(seconds))
        });
    site.inject(QUEUE, messages).await;
    let _worker = site.work(site.drill());
    site.journal.until(Mark::Done, 2).await;
    assert_eq!(site.journal.count(Mark::Started), 4);
}
