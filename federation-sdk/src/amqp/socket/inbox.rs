//! Hands the messages that were read off the socket to whoever waits for them:
//! a delivery to its consumer, and a return to its publish.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, atomic::AtomicU64},
};

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{message::Message, spill::Spill};

#[derive(Default)]
pub(in crate::amqp) struct Inbox {
    pub reads: AtomicU64,
    hasher: RandomState,
    in_flight: Mutex<HashMap<u64, PendingPublish>>,
    mailboxes: Mutex<HashMap<u16, Mailbox>>,
}

struct Mailbox {
    messages: UnboundedSender<Message>,
    spill: Option<Arc<Mutex<Spill>>>,
}

#[derive(Default)]
struct PendingPublish {
    watchers: usize,
    returned: bool,
}

impl Inbox {
    /// Opens the mailbox of `channel`'s one consumer. Its prefetch bounds what waits there.
    pub(in crate::amqp) fn mailbox(
        &self,
        channel: u16,
        spill: Option<Arc<Mutex<Spill>>>,
    ) -> UnboundedReceiver<Message> {
        let (messages, receiver) = unbounded_channel();
        self.mailboxes.lock().insert(channel, Mailbox { messages, spill });
        receiver
    }

    pub(in crate::amqp) fn delivered(&self, channel: u16, mut message: Message) {
        if let Some(mailbox) = self.mailboxes.lock().get(&channel) {
            if let Some(spill) = &mailbox.spill {
                spill.lock().admit(&mut message);
            }
            // If its consumer has gone, it returns to the queue when the channel closes.
            let _ = mailbox.messages.send(message);
        }
    }

    fn key(&self, channel: u16, routing_key: &[u8], body: &[u8]) -> u64 {
        self.hasher.hash_one((channel, routing_key, body))
    }

    /// Starts looking out for the return of a message that is about to be sent.
    pub(in crate::amqp) fn watch(
        &self,
        channel: u16,
        routing_key: &str,
        body: &[u8],
    ) -> ReturnWatch<'_> {
        let key = self.key(channel, routing_key.as_bytes(), body);
        self.in_flight.lock().entry(key).or_default().watchers += 1;
        ReturnWatch { inbox: self, key }
    }

    pub(in crate::amqp) fn returned(&self, channel: u16, routing_key: &[u8], body: &[u8]) {
        let key = self.key(channel, routing_key, body);
        self.in_flight.lock().entry(key).and_modify(|publish| publish.returned = true);
    }
}

pub(in crate::amqp) struct ReturnWatch<'a> {
    inbox: &'a Inbox,
    key: u64,
}

impl ReturnWatch<'_> {
    /// Whether the broker returned the message. Ask after the confirm, because the broker
    /// sends the return first.
    pub(in crate::amqp) fn returned(&self) -> bool {
        self.inbox.in_flight.lock().get(&self.key).is_some_and(|publish| publish.returned)
    }
}

impl Drop for ReturnWatch<'_> {
    fn drop(&mut self) {
        let mut in_flight = self.inbox.in_flight.lock();
        match in_flight.get_mut(&self.key) {
            Some(publish) if publish.watchers > 1 => publish.watchers -= 1,
            _ => drop(in_flight.remove(&self.key)),
        }
    }
}
