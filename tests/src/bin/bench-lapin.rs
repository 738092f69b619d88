//! The benchmark's bare lapin loop: prefetch 1, and an ack for each message.

use futures_util::TryStreamExt;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let connection =
        lapin::Connection::connect(&std::env::var("AMQP_URL")?, <_>::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(1, <_>::default()).await?;
    let mut consumer = channel
        .basic_consume("drill.jobs".into(), "".into(), <_>::default(), <_>::default())
        .await?;
    while let Some(delivery) = consumer.try_next().await? {
        delivery.ack(<_>::default()).await?;
    }
    Ok(())
}
