//! The layer between the socket and lapin. The SDK's thread reads the socket and
//! takes the messages out, so that lapin sees only the other frames. The reasons:
//!
//! - lapin blames a returned message on whichever confirm completes next. Here
//!   it is matched to its own publish.
//! - lapin drops the connection on some messages that RabbitMQ delivers.
//! - lapin takes the broker's heartbeat if that is shorter, so the offer is hidden from it.
//! - Reads are counted, so that silence can be told from a slow transfer.
//!
//! It uses nothing else in `amqp`.

mod content;
mod demux;
mod frame;
mod handle;
mod inbox;
mod message;
pub(super) mod reactor;
mod spill;
mod stream;

pub(super) use handle::SocketHandle;
pub(super) use inbox::Inbox;
pub(super) use message::Message;
pub(super) use spill::Spill;
pub(super) use stream::{FilteredStream, Socket};
