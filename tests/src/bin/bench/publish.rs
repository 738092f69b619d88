//! Measures confirmed publishes a second, against other clients.

use std::time::Instant;

use federation_sdk::internal::WINDOW;
use federation_tests::{QUEUE, Queues, Site};
use futures_util::{StreamExt, future::try_join_all, stream};
use lapin::{BasicProperties, options::BasicPublishOptions};
use serde_json::json;

use crate::measure::{Results, clear, fill, filler, peer, site};

async fn rate(jobs: usize, publishing: impl Future) -> f64 {
    let began = Instant::now();
    publishing.await;
    jobs as f64 / began.elapsed().as_secs_f64()
}

/// What the lapin loop sends.
#[derive(Clone, Copy)]
enum Sends {
    /// The same bytes each time.
    Bytes,
    /// What a Federation job has: an envelope, an id of its own and a content type.
    Jobs,
}

impl Sends {
    fn message(self) -> (Vec<u8>, BasicProperties) {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let Self::Jobs = self else { return (vec![b'x'; 500], persistent) };
        let id = uuid::Uuid::now_v7().to_string();
        let envelope = json!({
            "v": 1, "id": id, "queue": QUEUE, "created_at": "2026-01-01T00:00:00.000Z",
            "payload": filler(), "source": "bench",
        });
        let properties = persistent.with_content_type("application/json".into());
        (serde_json::to_vec(&envelope).unwrap(), properties.with_message_id(id.into()))
    }
}

/// Publishes with bare lapin, with as many confirms outstanding as our bulk publish has.
async fn pipelined_lapin(site: &Site, jobs: usize, sends: Sends) {
    let (_connection, channel) = site.foreign_client().await;
    let send = async |_| {
        let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
        let (exchange, (body, properties)) = ("federation.work".into(), sends.message());
        let sent = channel.basic_publish(exchange, QUEUE.into(), mandatory, &body, properties);
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    };
    stream::iter(0..jobs).map(send).buffered(WINDOW).count().await;
}

async fn from_tasks(site: &Site, tasks: usize, each: usize) {
    let publisher = site.publisher().await;
    let task = |_| {
        let publisher = publisher.clone();
        tokio::spawn(async move {
            for _ in 0..each {
                publisher.publish_confirmed(&filler()).await.unwrap();
            }
        })
    };
    try_join_all((0..tasks).map(task)).await.unwrap();
}

pub async fn against_peers(rounds: u8) {
    for (kind, name) in [(Queues::Classic, "classic"), (Queues::Quorum, "quorum")] {
        let (site, mut bulk, mut single) =
            (site(kind).await, Results::default(), Results::default());
        for _ in 0..rounds {
            bulk.add("federation", rate(20_000, fill(&site, 20_000)).await);
            clear(&site).await;
            for (name, sends) in [("lapin", Sends::Bytes), ("lapin, jobs", Sends::Jobs)] {
                bulk.add(name, rate(20_000, pipelined_lapin(&site, 20_000, sends)).await);
                clear(&site).await;
            }
            let celery =
                peer(&site, "celery_peer.py", &["publish", name, "1000"]).ended().await.exits(0);
            bulk.add("celery", celery.stdout.trim().parse().unwrap());
            single.add("1 task", rate(1000, from_tasks(&site, 1, 1000)).await);
            single.add("64 tasks", rate(64 * 200, from_tasks(&site, 64, 200)).await);
            clear(&site).await;
        }
        bulk.print(&format!("Confirmed publishes a second in bulk, {name} queue"), "federation");
        single.print(
            &format!("publish_confirmed a second on one Publisher, {name} queue"),
            "64 tasks",
        );
    }
}
