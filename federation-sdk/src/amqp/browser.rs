//! One pass over a dead-letter queue. AMQP cannot peek, so each message is
//! taken and left unacked; closing the channel puts back all that remain.

use std::time::{Duration, Instant};

use federation_core::Domain;
use lapin::{
    Channel,
    options::QueueDeclareOptions,
    protocol::{AMQPErrorKind, AMQPSoftError},
};
use tokio::time::{sleep, timeout};

use super::{
    Connection, Delivery, Subscription,
    connection::{REPLY_SUCCESS, refusal, request},
};
use crate::{Error, ErrorKind};

const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const RETURN_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);
const FIRST_CHUNK: usize = 8;
const MAX_CHUNK: usize = 1000;
/// Half of what a broker allows by default.
const MAX_CHANNELS: usize = 1000;
const CHUNK_BYTES: usize = 16 * 1024 * 1024;

pub(crate) struct Browser {
    connection: Connection,
    channel: Channel,
    /// Earlier channels, which still hold messages. The broker searches a
    /// channel's whole list at each ack, so no list may grow long.
    filled: Vec<Channel>,
    dlq: String,
    /// What the queue held when the pass began. Later arrivals queue behind it.
    total: usize,
    taken: usize,
    chunk: usize,
}

impl Browser {
    pub(crate) async fn open(connection: Connection, domain: &Domain) -> Result<Self, Error> {
        let dlq = domain.dlq();
        let channel = take_turn(&connection, domain).await?;
        // The messages of a pass that was killed may still be on their way back.
        let mut total = Self::count(&connection, &dlq).await?;
        loop {
            sleep(POLL).await;
            let before = std::mem::replace(&mut total, Self::count(&connection, &dlq).await?);
            if total <= before + before / 100 {
                break;
            }
        }
        Ok(Self {
            connection,
            channel,
            filled: Vec::new(),
            dlq,
            total,
            taken: 0,
            chunk: FIRST_CHUNK,
        })
    }

    pub(crate) async fn count(connection: &Connection, dlq: &str) -> Result<usize, Error> {
        let (ready, _consumers) = connection.count(dlq).await?.ok_or_else(|| {
            let advice =
                "`fedctl status` lists the domains, and `fedctl topology apply` adds queues";
            Error::new(ErrorKind::Topology, format!("queue {dlq} does not exist: {advice}"))
        })?;
        Ok(ready as usize)
    }

    pub(crate) fn total(&self) -> usize {
        self.total
    }

    /// The next messages, or none at the end. Each chunk has its own consumer:
    /// its prefetch bounds our memory however many messages are already held.
    pub(crate) async fn next_chunk(&mut self) -> Result<Vec<Delivery>, Error> {
        let wanted = self.chunk.min(self.total - self.taken);
        if wanted == 0 {
            return Ok(Vec::new());
        }
        if self.taken / MAX_CHUNK.max(self.total / MAX_CHANNELS) > self.filled.len() {
            let fresh = self.connection.channel().await?;
            self.filled.push(std::mem::replace(&mut self.channel, fresh));
        }
        request(self.channel.basic_qos(wanted as u16, <_>::default())).await?;
        let mut subscription =
            Subscription::start(&self.connection, &self.channel, &self.dlq).await?;
        let mut chunk = Vec::with_capacity(wanted);
        while chunk.len() < wanted {
            match timeout(Duration::from_secs(2), subscription.next()).await {
                Ok(delivery) => chunk.push(delivery?),
                // Something else took them, or they expired.
                Err(_) if Self::count(&self.connection, &self.dlq).await? == 0 => break,
                Err(_) => {}
            }
        }
        chunk.extend(subscription.cancel().await?);
        self.taken += chunk.len();
        let largest = chunk.iter().map(|delivery| delivery.body().len()).max().unwrap_or(0);
        self.chunk = (CHUNK_BYTES / largest.max(1)).clamp(1, MAX_CHUNK.min(self.chunk * 4));
        Ok(chunk)
    }

    /// A channel holds acks back while a quorum queue is busy with earlier ones,
    /// and drops them if it closes. So each channel must first have read its
    /// acks, and the queue must have answered what came after them.
    async fn deliver_acks(&self) -> Result<(), Error> {
        for channel in self.channels().filter(|channel| channel.status().connected()) {
            request(channel.basic_qos(1, <_>::default())).await?;
        }
        let subscription = Subscription::start(&self.connection, &self.channel, &self.dlq).await?;
        subscription.cancel().await.map(drop)
    }

    fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.filled.iter().chain([&self.channel])
    }

    /// Puts back what was not acked, and waits until it is there for the next pass.
    pub(crate) async fn finish(self, acked: usize) -> Result<(), Error> {
        if acked > 0 {
            self.deliver_acks().await?;
        }
        let closing = async {
            for channel in self.channels() {
                // One that is closed already has given its messages back too.
                let _ = channel.close(REPLY_SUCCESS, "".into()).await;
            }
        };
        let _ = timeout(RETURN_PATIENCE, closing).await;
        let expected = self.total.saturating_sub(acked);
        let (mut seen, mut changed) = (0, Instant::now());
        while seen < expected && changed.elapsed() < Duration::from_secs(5) {
            let now = Self::count(&self.connection, &self.dlq).await?;
            if now != std::mem::replace(&mut seen, now) {
                changed = Instant::now();
            } else {
                sleep(POLL).await;
            }
        }
        self.connection.close().await;
        Ok(())
    }
}

/// Two passes at once would each see part of the queue. An exclusive queue is
/// the lock: the broker removes it with its connection.
async fn take_turn(connection: &Connection, domain: &Domain) -> Result<Channel, Error> {
    let began = Instant::now();
    while began.elapsed() < LOCK_PATIENCE {
        let channel = connection.channel().await?;
        let exclusive = QueueDeclareOptions { exclusive: true, ..<_>::default() };
        let declared =
            channel.queue_declare(format!("~{domain}.lock").into(), exclusive, <_>::default());
        let is_ours = request(async {
            match declared.await {
                Err(error)
                    if refusal(&error)
                        == Some(&AMQPErrorKind::Soft(AMQPSoftError::RESOURCELOCKED)) =>
                {
                    Ok(false)
                }
                declared => declared.map(|_| true),
            }
        });
        if is_ours.await? {
            return Ok(channel);
        }
        sleep(5 * POLL).await;
    }
    let text =
        format!("another client is working through {}: try again when it ends", domain.dlq());
    Err(Error::new(ErrorKind::Busy, text))
}
