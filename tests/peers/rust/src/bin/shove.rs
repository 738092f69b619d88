//! shove for the benchmark, on the queue that every contender uses. Its argument is how
//! many jobs it has in hand.

use std::{env, future::pending, time::Duration};

use anyhow::Context;
use shove::{
    Broker, ConsumerOptions, MessageHandler, MessageMetadata, Outcome, RabbitMq, TopologyBuilder,
    define_topic, rabbitmq::RabbitMqConfig,
};

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
struct Filler {
    payload: String,
}

define_topic!(Fillers, Filler, TopologyBuilder::new("drill.jobs").build());

#[derive(Clone)]
struct Idler;

impl MessageHandler<Fillers> for Idler {
    type Context = ();

    async fn handle(&self, _: Filler, _: MessageMetadata, (): &()) -> Outcome {
        Outcome::Ack
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let prefetch = env::args().nth(1).context("too few arguments")?.parse()?;
    let broker = Broker::<RabbitMq>::new(RabbitMqConfig::new(env::var("AMQP_URL")?)).await?;
    let options = ConsumerOptions::<RabbitMq>::new()
        .with_prefetch_count(prefetch)
        .with_concurrent_processing(prefetch > 1)
        .without_handler_timeout();
    let mut supervisor = broker.consumer_supervisor();
    supervisor.register::<Fillers, _>(Idler, options)?;
    let ended = supervisor.run_until_timeout(pending(), Duration::ZERO).await;
    anyhow::bail!("the consumer ended: {ended:?}")
}
