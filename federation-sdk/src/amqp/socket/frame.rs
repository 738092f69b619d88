//! The layout of an AMQP frame.

pub(super) const METHOD: u8 = 1;
pub(super) const HEADER: u8 = 2;
pub(super) const BODY: u8 = 3;
pub(super) const HEARTBEAT: u8 = 8;
/// The bytes before a frame's payload: its type, channel and size.
pub(super) const FRAME_START: usize = 7;
pub(super) const FRAME_END: u8 = 0xCE;
