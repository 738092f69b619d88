//! What the [wire](super::wire) keeps from lapin, and who waits for it.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, atomic::AtomicU64},
};

use lapin::BasicProperties;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::spill::Spill;
use crate::runtime::lock;

/// A message that the broker delivered to a consumer.
pub(super) struct Message {
    pub tag: u64,
    pub redelivered: bool,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Tap {
    pub reads: AtomicU64,
    hasher: RandomState,
    in_flight: Mutex<HashMap<u64, Flight>>,
    mailboxes: Mutex<HashMap<u16, Mailbox>>,
}

struct Mailbox {
    messages: UnboundedSender<Message>,
    spill: Option<Arc<Mutex<Spill>>>,
}

#[derive(Default)]
struct Flight {
    watchers: usize,
    returned: bool,
}

impl Tap {
    /// For the one consumer of `channel`, whose prefetch bounds what waits here.
    pub(super) fn mailbox(
        &self,
        channel: u16,
        spill: Option<Arc<Mutex<Spill>>>,
    ) -> UnboundedReceiver<Message> {
        let (messages, receiver) = unbounded_channel();
        lock(&self.mailboxes).insert(channel, Mailbox { messages, spill });
        receiver
    }

    pub(super) fn delivered(&self, channel: u16, mut message: Message) {
        if let Some(mailbox) = lock(&self.mailboxes).get(&channel) {
            if let Some(spill) = &mailbox.spill {
                lock(spill).admit(&mut message);
            }
            // If its consumer has gone, it returns to the queue when the channel closes.
            let _ = mailbox.messages.send(message);
        }
    }

    fn key(&self, channel: u16, routing_key: &[u8], body: &[u8]) -> u64 {
        self.hasher.hash_one((channel, routing_key, body))
    }

    /// Starts looking out for the return of a message that is about to be sent.
    pub(super) fn watch(&self, channel: u16, routing_key: &str, body: &[u8]) -> ReturnWatch<'_> {
        let key = self.key(channel, routing_key.as_bytes(), body);
        lock(&self.in_flight).entry(key).or_default().watchers += 1;
        ReturnWatch { tap: self, key }
    }

    pub(super) fn returned(&self, channel: u16, routing_key: &[u8], body: &[u8]) {
        let key = self.key(channel, routing_key, body);
        lock(&self.in_flight).entry(key).and_modify(|flight| flight.returned = true);
    }
}

pub(super) struct ReturnWatch<'a> {
    tap: &'a Tap,
    key: u64,
}

impl ReturnWatch<'_> {
    /// Final once the confirm has come: the broker sends the return first.
    pub(super) fn returned(&self) -> bool {
        lock(&self.tap.in_flight).get(&self.key).is_some_and(|flight| flight.returned)
    }
}

impl Drop for ReturnWatch<'_> {
    fn drop(&mut self) {
        let mut in_flight = lock(&self.tap.in_flight);
        match in_flight.get_mut(&self.key) {
            Some(flight) if flight.watchers > 1 => flight.watchers -= 1,
            _ => drop(in_flight.remove(&self.key)),
        }
    }
}
