//! A delivery, as it was read off the socket.

use lapin::BasicProperties;

/// A message that the broker delivered to a consumer.
pub(in crate::amqp) struct Message {
    pub tag: u64,
    pub redelivered: bool,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}
