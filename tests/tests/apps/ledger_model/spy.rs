//! A client that sees each message that the queue gets, and can send any again.

use federation_tests::*;
use lapin::{
    BasicProperties, Channel, Connection, Consumer,
    message::Delivery,
    options::*,
    types::{AMQPValue, FieldTable},
};

const SPY: &str = "spy";
/// Where a retry and a message that found its job leased wait.
const WAIT_QUEUES: [&str; 2] = ["drill.wait.5s", "drill.wait.10m"];

pub struct Spy {
    /// Every message that was routed to the queue, in order.
    pub messages: Vec<Delivery>,
    channel: Channel,
    _connection: Connection,
}

impl Spy {
    pub async fn start(site: &Site) -> Self {
        let (_connection, channel) = site.foreign_client().await;
        let exclusive = QueueDeclareOptions::exclusive();
        channel.queue_declare(SPY.into(), exclusive, <_>::default()).await.unwrap();
        let (exchange, options, arguments) = ("federation.work", <_>::default(), <_>::default());
        channel
            .queue_bind(SPY.into(), exchange.into(), QUEUE.into(), options, arguments)
            .await
            .unwrap();
        Self { messages: Vec::new(), channel, _connection }
    }

    /// Ends every wait at once, and reads the new messages.
    pub async fn observe(&mut self) {
        for queue in WAIT_QUEUES {
            while let Some(message) = self.take(queue).await {
                let headers = message.properties.headers().clone().unwrap();
                let properties = BasicProperties::default().with_headers(headers);
                self.publish("federation.work", &message.data, properties).await;
            }
        }
        while let Some(message) = self.take(SPY).await {
            self.messages.push(message);
        }
    }

    async fn take(&self, queue: &str) -> Option<Delivery> {
        let taken = self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true });
        taken.await.unwrap().map(|message| message.delivery)
    }

    pub async fn publish(&self, exchange: &str, body: &[u8], properties: BasicProperties) {
        let sent = self.channel.basic_publish(
            exchange.into(),
            QUEUE.into(),
            <_>::default(),
            body,
            properties,
        );
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }

    /// A consumer that gets the queue's messages ahead of any worker, until `stop_intercepting`.
    pub async fn intercept(&self) -> Consumer {
        let mut arguments = FieldTable::default();
        arguments.insert("x-priority".into(), AMQPValue::LongInt(10));
        let options = BasicConsumeOptions { no_ack: true, ..<_>::default() };
        self.channel.basic_consume(QUEUE.into(), "".into(), options, arguments).await.unwrap()
    }

    pub async fn stop_intercepting(&self, consumer: Consumer) {
        self.channel.basic_cancel(consumer.tag(), <_>::default()).await.unwrap();
    }

    pub async fn purge(&self) {
        self.channel.queue_purge(QUEUE.into(), <_>::default()).await.unwrap();
    }
}
