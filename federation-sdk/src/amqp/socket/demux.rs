//! Splits incoming frames: messages go to the [`Inbox`], and the rest to lapin.

use std::{
    collections::HashMap,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use lapin::BasicProperties;

use super::{
    content::{self, Arrival},
    frame::{BODY, FRAME_END, FRAME_START, HEADER, HEARTBEAT, METHOD},
    inbox::Inbox,
    message::Message,
};

const HEARTBEAT_FRAME: [u8; 8] = [HEARTBEAT, 0, 0, 0, 0, 0, 0, FRAME_END];
/// How often lapin is given a heartbeat frame while only messages arrive. It is shorter
/// than any heartbeat interval.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// The most memory that a message gets before its body has arrived.
const MAX_RESERVED: u64 = 16 * 1024 * 1024;

/// A message whose frames are still arriving.
struct Unfinished {
    arrival: Arrival,
    size: u64,
    properties: BasicProperties,
    body: Vec<u8>,
}

pub(super) struct FrameDemux {
    inbox: Arc<Inbox>,
    /// The bytes of a frame that has not fully arrived.
    partial: Vec<u8>,
    unfinished: HashMap<u16, Unfinished>,
    last_passed: Option<Instant>,
}

fn not_amqp() -> io::Error {
    io::Error::other("the peer does not speak AMQP 0-9-1 on this port")
}

/// Sets the broker's heartbeat offer to 0, so that lapin answers with its own value. lapin would
/// otherwise take the smaller of the two, though the broker accepts any answer.
fn withdraw_heartbeat_offer(method: &mut [u8]) {
    // `connection.tune` has a channel limit and a frame limit before the heartbeat.
    if let [0, 10, 0, 30, _, _, _, _, _, _, heartbeat @ ..] = method {
        heartbeat.fill(0);
    }
}

impl FrameDemux {
    pub(super) fn new(inbox: Arc<Inbox>) -> Self {
        Self { inbox, partial: Vec::new(), unfinished: HashMap::new(), last_passed: None }
    }

    /// Takes the socket's next bytes, and returns whole frames for lapin.
    pub(super) fn accept(&mut self, bytes: &[u8], now: Instant) -> io::Result<Vec<u8>> {
        let mut partial = std::mem::take(&mut self.partial);
        partial.extend_from_slice(bytes);
        let (mut passed, mut at) = (Vec::new(), 0);
        while let Some(&[kind, c0, c1, s0, s1, s2, s3]) = partial[at..].first_chunk() {
            let end = at + FRAME_START + u32::from_be_bytes([s0, s1, s2, s3]) as usize;
            let known = matches!(kind, METHOD | HEADER | BODY | HEARTBEAT);
            match partial.get(end) {
                None if known => break,
                Some(&FRAME_END) if known => {}
                _ => return Err(not_amqp()),
            }
            let (channel, payload) =
                (u16::from_be_bytes([c0, c1]), &mut partial[at + FRAME_START..end]);
            match kind {
                HEADER | BODY => self.add(kind, channel, payload).ok_or_else(not_amqp)?,
                METHOD if let Some(arrival) = content::arrival(payload) => {
                    let (properties, body) = <_>::default();
                    self.unfinished
                        .insert(channel, Unfinished { arrival, size: 0, properties, body });
                }
                _ => {
                    withdraw_heartbeat_offer(payload);
                    passed.extend_from_slice(&partial[at..=end]);
                }
            }
            at = end + 1;
        }
        partial.drain(..at);
        self.partial = partial;

        // A busy broker sends no heartbeats, and lapin would take it for dead.
        if passed.is_empty() && self.last_passed.is_some_and(|at| now - at > HEARTBEAT_INTERVAL) {
            passed.extend(HEARTBEAT_FRAME);
        }
        if !passed.is_empty() {
            self.last_passed = Some(now);
        }
        Ok(passed)
    }

    /// Adds a header or a body frame to its message, and hands that on once it is whole.
    fn add(&mut self, kind: u8, channel: u16, payload: &mut [u8]) -> Option<()> {
        let message = self.unfinished.get_mut(&channel)?;
        match kind {
            HEADER => {
                (message.size, message.properties) = content::header(payload)?;
                message.body.reserve_exact(message.size.min(MAX_RESERVED) as usize);
            }
            _ => message.body.extend_from_slice(payload),
        }
        if message.body.len() as u64 >= message.size {
            let Unfinished { arrival, properties, body, .. } = self.unfinished.remove(&channel)?;
            match arrival {
                Arrival::Delivered { tag, redelivered } => {
                    self.inbox.delivered(channel, Message { tag, redelivered, properties, body });
                }
                Arrival::Returned { routing_key } => {
                    self.inbox.returned(channel, &routing_key, &body)
                }
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, channel], &(payload.len() as u32).to_be_bytes()[..], payload, &[FRAME_END]]
            .concat()
    }

    fn delivery(tag: u64, body: &[u8]) -> Vec<Vec<u8>> {
        let method = [&[0, 60, 0, 60, 1, b'c'], &tag.to_be_bytes()[..], &[1, 0, 1, 0xFF]].concat();
        let header = [&[0, 60, 0, 0], &(body.len() as u64).to_be_bytes()[..], &[0, 0]].concat();
        let parts = body.chunks(16).map(|part| frame(BODY, 1, part));
        [frame(METHOD, 1, &method), frame(HEADER, 1, &header)].into_iter().chain(parts).collect()
    }

    #[test]
    fn lapin_hears_from_a_broker_that_sends_only_messages() {
        let (mut demux, start) = (FrameDemux::new(Arc::default()), Instant::now());
        let (open_ok, job) = (frame(METHOD, 1, &[0, 20, 0, 11]), delivery(1, b"{}").concat());
        assert_eq!(demux.accept(&open_ok, start).unwrap(), open_ok);
        assert!(demux.accept(&job, start).unwrap().is_empty());
        assert_eq!(demux.accept(&job, start + 2 * HEARTBEAT_INTERVAL).unwrap(), HEARTBEAT_FRAME);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn frames_are_sorted_however_the_bytes_are_cut(
            bodies in vec(vec(any::<u8>(), 0..50), 0..5),
            cut in 1usize..200,
        ) {
            let (inbox, now) = (Arc::new(Inbox::default()), Instant::now());
            let (mut demux, mut mailbox) = (FrameDemux::new(inbox.clone()), inbox.mailbox(1, None));
            // A frame of another channel is put after each of the message's frames.
            let other = frame(METHOD, 2, &[0, 60, 0, 11]);
            let frames: Vec<_> = bodies.iter().zip(1..).flat_map(|(body, tag)| delivery(tag, body)).collect();
            let bytes: Vec<u8> = frames.iter().flat_map(|frame| [frame, &other]).flatten().copied().collect();
            let passed: Vec<u8> = bytes.chunks(cut).flat_map(|part| demux.accept(part, now).unwrap()).collect();
            prop_assert_eq!(passed, other.repeat(frames.len()));
            for (body, tag) in bodies.iter().zip(1..) {
                let message = mailbox.try_recv().unwrap();
                prop_assert_eq!((message.tag, message.redelivered, &message.body), (tag, true, body));
            }
            prop_assert!(mailbox.is_empty());
        }

        #[test]
        fn a_damaged_frame_causes_no_panic_and_no_second_message(at in 0usize..60, byte: u8) {
            let (inbox, mut bytes) = (Arc::new(Inbox::default()), delivery(1, b"a small job").concat());
            let mailbox = inbox.mailbox(1, None);
            bytes[at] = byte;
            let _ = FrameDemux::new(inbox).accept(&bytes, Instant::now());
            prop_assert!(mailbox.len() <= 1);
        }
    }
}
