//! The lock on a dead-letter queue. Without it, two passes at once would each see only some jobs.
//! The lock is an exclusive queue, which the broker deletes when its connection closes.

use std::time::{Duration, Instant};

use federation_core::Domain;
use lapin::{
    Channel,
    options::QueueDeclareOptions,
    protocol::{AMQPErrorKind, AMQPSoftError},
};
use tokio::time::sleep;

use super::{Connection, connection::refusal};
use crate::error::{Error, ErrorKind};

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);
const LOCKED: AMQPErrorKind = AMQPErrorKind::Soft(AMQPSoftError::RESOURCELOCKED);

/// Returns an open channel, once `connection` holds the lock.
pub(super) async fn acquire(connection: &Connection, domain: &Domain) -> Result<Channel, Error> {
    let began = Instant::now();
    while began.elapsed() < LOCK_TIMEOUT {
        let channel = connection.channel().await?;
        let exclusive = QueueDeclareOptions { exclusive: true, ..<_>::default() };
        let declared =
            channel.queue_declare(format!("~{domain}.lock").into(), exclusive, <_>::default());
        let is_ours = connection.request(async {
            match declared.await {
                Err(error) if refusal(&error) == Some(&LOCKED) => Ok(false),
                declared => declared.map(|_| true),
            }
        });
        if is_ours.await? {
            return Ok(channel);
        }
        sleep(POLL).await;
    }
    let text =
        format!("another client is working through {}: try again when it ends", domain.dlq());
    Err(Error::new(ErrorKind::Busy, text))
}
