//! queuey for the benchmark: `publish PREFETCH COUNT`, or `work PREFETCH`. A queue's prefetch
//! is part of its type, so there is a queue for 1 and another for 16.

use std::env;

use queuey::prelude::*;
use tokio::task::JoinSet;

const PUBLISHERS: usize = 50;

/// Without priorities, which would cost the broker time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Queues)]
#[queues(prefix = "queuey")]
enum Queue {
    #[queue(name = "prefetch_1", prefetch = 1, max_priority = 0)]
    One,
    #[queue(name = "prefetch_16", prefetch = 16, max_priority = 0)]
    Sixteen,
}

#[derive(Debug, Serialize, Deserialize, Job)]
#[job(queue = Queue::One)]
struct ForOne(String);

#[derive(Debug, Serialize, Deserialize, Job)]
#[job(queue = Queue::Sixteen)]
struct ForSixteen(String);

async fn run<J: Job<Queue = Queue>>(
    queue: Queue,
    job: fn(String) -> J,
    publishes: Option<usize>,
) -> anyhow::Result<()> {
    let backend = Arc::new(RabbitMqBackend::connect(&env::var("AMQP_URL")?).await?);
    let Some(count) = publishes else {
        let idler = FnHandler::<J, _>::new(|_: J, _: JobContext| async { Ok(()) });
        let worker = Worker::<Queue, _>::builder(backend).queues(&[queue]).handler(idler);
        return Ok(worker.build().await?.run().await?);
    };
    let producer = Arc::new(Producer::<Queue, _>::new(backend).await?);
    let publish = |producer: Arc<Producer<Queue, _>>| async move {
        for _ in 0..count / PUBLISHERS {
            producer.enqueue(&job("x".repeat(300))).await?;
        }
        anyhow::Ok(())
    };
    let publishers: JoinSet<_> = (0..PUBLISHERS).map(|_| publish(producer.clone())).collect();
    publishers.join_all().await.into_iter().collect()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let publishes = env::args().nth(3).map(|count| count.parse()).transpose()?;
    match env::args().nth(2).as_deref() {
        Some("1") => run(Queue::One, ForOne, publishes).await,
        Some("16") => run(Queue::Sixteen, ForSixteen, publishes).await,
        _ => anyhow::bail!("the prefetch is 1 or 16"),
    }
}
