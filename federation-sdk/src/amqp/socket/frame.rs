//! The layout of an AMQP frame.

pub(super) const METHOD: u8 = 1;
pub(super) const HEADER: u8 = 2;
pub(super) const BODY: u8 = 3;
pub(super) const HEARTBEAT: u8 = 8;
/// The bytes before a frame's payload: its type, channel and size.
pub(super) const FRAME_START: usize = 7;
pub(super) const FRAME_END: u8 = 0xCE;

/// The bytes that a client sends before its first frame.
const PROTOCOL_HEADER: usize = 8;
const BASIC_ACK: [u8; 4] = [0, 60, 0, 80];
/// The method, the delivery tag, and a byte of flags.
const ACK_SIZE: u32 = 4 + 8 + 1;

/// Appends the ack of one delivery.
pub(super) fn write_ack(bytes: &mut Vec<u8>, channel: u16, tag: u64) {
    bytes.push(METHOD);
    bytes.extend(channel.to_be_bytes());
    bytes.extend(ACK_SIZE.to_be_bytes());
    bytes.extend(BASIC_ACK);
    bytes.extend(tag.to_be_bytes());
    bytes.extend([0, FRAME_END]);
}

/// Follows the bytes that a client sends, to tell where its frames end.
pub(super) struct FrameCursor {
    /// The start of a frame whose size is not known yet.
    start: Vec<u8>,
    /// The bytes that remain of a frame whose size is known.
    remaining: usize,
}

impl Default for FrameCursor {
    fn default() -> Self {
        Self { start: Vec::new(), remaining: PROTOCOL_HEADER }
    }
}

impl FrameCursor {
    pub(super) fn is_between_frames(&self) -> bool {
        self.remaining == 0 && self.start.is_empty()
    }

    pub(super) fn advance(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let skipped = self.remaining.min(bytes.len());
            (self.remaining, bytes) = (self.remaining - skipped, &bytes[skipped..]);
            let (start, rest) = bytes.split_at(bytes.len().min(FRAME_START - self.start.len()));
            self.start.extend_from_slice(start);
            bytes = rest;
            if let [_, _, _, s0, s1, s2, s3] = self.start[..] {
                self.remaining = u32::from_be_bytes([s0, s1, s2, s3]) as usize + 1;
                self.start.clear();
            }
        }
    }
}
