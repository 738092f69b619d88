//! One pass over a dead-letter queue. AMQP cannot peek, so each message is taken and left
//! unacked; closing the channel puts back all that remain.
//!
//! The broker reports a quorum queue that is slow or has no leader as empty and without
//! consumers. So a pass trusts a count only if it includes the pass's own consumer.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use federation_core::Domain;
use lapin::Channel;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    Connection, Delivery, Depth, Dialer, Subscription,
    connection::{REPLY_SUCCESS, REQUEST_TIMEOUT},
    depth::slow_queue,
    dlq_lock,
    socket::Message,
    socket::Spill,
};
use crate::{
    config::Config,
    error::{Error, ErrorKind},
};

/// How long the broker may take to put a pass's messages back.
const RETURN_TIMEOUT: Duration = Duration::from_secs(60);
/// After this long without a byte, the pass asks whether more messages will come.
const QUIET: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);
const FIRST_PREFETCH: usize = 8;
const MAX_PREFETCH: usize = 1000;
/// The most channels that a pass opens. It is half of what a broker allows by default.
const MAX_CHANNELS: usize = 1000;
/// How many bytes of one fetch's bodies stay in memory. The rest go to a temporary file.
const FETCH_BYTES: usize = 16 * 1024 * 1024;
const CHUNK_BYTES: usize = 8 * 1024 * 1024;

pub(crate) struct Browser {
    connection: Connection,
    channel: Channel,
    /// Earlier channels, which still hold unacked messages. The broker scans all of a channel's
    /// unacked messages at each ack, so a long pass spreads them over several channels.
    filled: Vec<Channel>,
    dlq: String,
    /// How many messages the queue held when the pass began. The pass leaves later ones alone.
    total: usize,
    taken: usize,
    prefetch: usize,
    /// Messages received on `channel` that `next_chunk` has not returned yet.
    fetched: VecDeque<Message>,
    spill: Arc<Mutex<Spill>>,
}

impl Browser {
    pub(crate) async fn open(config: &Config, domain: &Domain) -> Result<Self, Error> {
        let dlq = domain.dlq();
        let connection = Dialer::new(config, &format!("reading {dlq}")).dial().await?;
        if connection.depth(&dlq).await? == Depth::Missing {
            return Err(missing(&dlq));
        }
        let mut browser = Self {
            channel: dlq_lock::acquire(&connection, domain).await?,
            connection,
            filled: Vec::new(),
            dlq,
            total: 0,
            taken: 0,
            prefetch: FIRST_PREFETCH,
            fetched: VecDeque::new(),
            spill: Arc::new(Spill::after(FETCH_BYTES).into()),
        };
        browser.measure().await.map_err(|error| browser.unreadable(&error))?;
        Ok(browser)
    }

    pub(crate) async fn count(connection: &Connection, dlq: &str) -> Result<usize, Error> {
        let (ready, _consumers) = connection.count(dlq).await?.ok_or_else(|| missing(dlq))?;
        Ok(ready as usize)
    }

    pub(crate) fn total(&self) -> usize {
        self.total
    }

    fn unreadable(&self, error: &Error) -> Error {
        Error::new(error.kind(), format!("cannot read all of {}: {error}", self.dlq))
    }

    /// Sets `total`. Counting needs a consumer, so this also receives the first message.
    async fn measure(&mut self) -> Result<(), Error> {
        let mut subscription = self.subscribe(1).await?;
        // The messages of a pass that was killed may still be on their way back.
        let (mut ready, began) = (self.ready().await?, Instant::now());
        loop {
            sleep(POLL).await;
            let before = std::mem::replace(&mut ready, self.ready().await?);
            if ready <= before + before / 100 || began.elapsed() > RETURN_TIMEOUT {
                break;
            }
        }
        if ready > 0 {
            self.fetched.extend(self.receive(&mut subscription).await?);
        }
        self.fetched.extend(subscription.cancel_messages().await?);
        self.taken = self.fetched.len();
        self.total = ready + self.taken;
        Ok(())
    }

    async fn subscribe(&self, prefetch: usize) -> Result<Subscription, Error> {
        self.connection.request(self.channel.basic_qos(prefetch as u16, <_>::default())).await?;
        let spill = Some(self.spill.clone());
        Subscription::start(&self.connection, &self.channel, &self.dlq, spill).await
    }

    /// Counts the ready messages. Call it only while subscribed, because it waits for a
    /// count that shows a consumer.
    async fn ready(&self) -> Result<usize, Error> {
        let began = Instant::now();
        while began.elapsed() < REQUEST_TIMEOUT {
            match self.connection.depth_on(&self.channel, &self.dlq).await? {
                Depth::Missing => return Err(missing(&self.dlq)),
                Depth::Counted { ready, consumers: 1.. } => return Ok(ready as usize),
                Depth::Counted { .. } | Depth::Unknown => sleep(POLL).await,
            }
        }
        Err(slow_queue(&self.dlq, REQUEST_TIMEOUT))
    }

    /// The next message, or `None` if the rest have expired or gone to another client.
    async fn receive(&self, subscription: &mut Subscription) -> Result<Option<Message>, Error> {
        let (mut quiet_since, mut is_empty) = (Instant::now(), false);
        loop {
            let reads = self.connection.reads();
            match timeout(QUIET, subscription.next_message()).await {
                Ok(message) => return message.map(Some),
                // A large message is arriving.
                Err(_) if self.connection.reads() != reads => quiet_since = Instant::now(),
                Err(_) if is_empty => return Ok(None),
                Err(_) if quiet_since.elapsed() > REQUEST_TIMEOUT => {
                    return Err(slow_queue(&self.dlq, REQUEST_TIMEOUT));
                }
                // The queue may just have sent its last messages, so the loop waits once more.
                Err(_) => is_empty = self.ready().await? == 0,
            }
        }
    }

    /// Takes more messages from the broker. Each fetch has its own consumer,
    /// whose prefetch applies however many messages the channel already holds.
    async fn fetch(&mut self) -> Result<(), Error> {
        // The broker requeues a closed channel's messages, so the pass would read them
        // again in place of others.
        if self.connection.is_open() && self.channels().any(|it| !it.status().connected()) {
            let text =
                "the broker took jobs back, as it does when a pass outlasts consumer_timeout";
            return Err(Error::new(ErrorKind::Broker, text));
        }
        let wanted = self.prefetch.min(self.total.saturating_sub(self.taken));
        if wanted == 0 {
            return Ok(());
        }
        if self.taken / MAX_PREFETCH.max(self.total / MAX_CHANNELS) > self.filled.len() {
            let fresh = self.connection.channel().await?;
            self.filled.push(std::mem::replace(&mut self.channel, fresh));
        }
        *self.spill.lock() = Spill::after(FETCH_BYTES);
        let mut subscription = self.subscribe(wanted).await?;
        while self.fetched.len() < wanted
            && let Some(message) = self.receive(&mut subscription).await?
        {
            self.fetched.push_back(message);
        }
        self.fetched.extend(subscription.cancel_messages().await?);
        self.taken += self.fetched.len();
        self.prefetch = MAX_PREFETCH.min(self.prefetch * 4);
        Ok(())
    }

    /// The next messages, or none at the end. A chunk ends once it has `CHUNK_BYTES`.
    pub(crate) async fn next_chunk(&mut self) -> Result<Vec<Delivery>, Error> {
        if self.fetched.is_empty() {
            self.fetch().await.map_err(|error| self.unreadable(&error))?;
        }
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while bytes < CHUNK_BYTES
            && let Some(mut message) = self.fetched.pop_front()
        {
            self.spill.lock().restore(&mut message)?;
            bytes += message.body.len();
            // More messages of this size are likely, so fetch only as many as fit in memory.
            self.prefetch = self.prefetch.min(FETCH_BYTES / message.body.len().max(1)).max(1);
            chunk.push(Delivery::new(message, &self.channel, self.connection.shared()));
        }
        Ok(chunk)
    }

    /// Waits until the queue has processed every ack. The broker buffers a channel's acks
    /// while a quorum queue is busy, and drops them if the channel closes. So this makes
    /// a round trip on each channel, and then one to the queue.
    async fn deliver_acks(&self) -> Result<(), Error> {
        for channel in self.channels().filter(|channel| channel.status().connected()) {
            self.connection.request(channel.basic_qos(1, <_>::default())).await?;
        }
        self.subscribe(1).await?.cancel_messages().await.map(drop)
    }

    fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.filled.iter().chain([&self.channel])
    }

    /// Puts back what was not acked, and waits until it is there for the next pass.
    pub(crate) async fn finish(self, acked: usize) -> Result<(), Error> {
        if acked > 0 {
            self.deliver_acks().await?;
        }
        // The pass's result stands even if this fails: a closed connection gives everything back.
        let _ = timeout(RETURN_TIMEOUT, self.give_back(self.total.saturating_sub(acked))).await;
        self.connection.close().await;
        Ok(())
    }

    async fn give_back(&self, expected: usize) -> Result<(), Error> {
        for channel in self.channels().filter(|channel| channel.status().connected()) {
            self.connection.request(channel.close(REPLY_SUCCESS, "".into())).await?;
        }
        let (mut seen, mut changed) = (0, Instant::now());
        while seen < expected && changed.elapsed() < Duration::from_secs(5) {
            let now = Self::count(&self.connection, &self.dlq).await?;
            if now != std::mem::replace(&mut seen, now) {
                changed = Instant::now();
            } else {
                sleep(POLL).await;
            }
        }
        Ok(())
    }
}

fn missing(dlq: &str) -> Error {
    let advice = "`fedctl status` lists the domains, and \
                  `fedctl topology apply --file definitions.json` adds queues";
    Error::new(ErrorKind::Topology, format!("queue {dlq} does not exist: {advice}"))
}
