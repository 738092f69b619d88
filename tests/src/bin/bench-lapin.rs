//! The benchmark's bare lapin loops: prefetch 1, and an ack for each message. Its
//! argument is the number of channels.

use futures_util::{TryStreamExt, future::try_join_all};
use lapin::Channel;

async fn consume(channel: Channel) -> anyhow::Result<()> {
    channel.basic_qos(1, <_>::default()).await?;
    let mut consumer = channel
        .basic_consume("drill.jobs".into(), "".into(), <_>::default(), <_>::default())
        .await?;
    while let Some(delivery) = consumer.try_next().await? {
        delivery.ack(<_>::default()).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let connection =
        lapin::Connection::connect(&std::env::var("AMQP_URL")?, <_>::default()).await?;
    let mut loops = Vec::new();
    for _ in 0..std::env::args().nth(1).map_or(Ok(1), |channels| channels.parse())? {
        loops.push(tokio::spawn(consume(connection.create_channel().await?)));
    }
    try_join_all(loops).await?.into_iter().collect()
}
