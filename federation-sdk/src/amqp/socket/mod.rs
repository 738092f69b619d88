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
//!
//! # What lapin does
//!
//! The socket layer relies on these, and lapin documents none of them. So it is pinned to 4.13:
//! check each before you upgrade lapin.
//!
//! | Behaviour | Consequence |
//! |---|---|
//! | It attaches a returned message to whichever confirm completes next. | The SDK takes returns out of the stream, and matches them itself. |
//! | It drops the connection on properties that it cannot parse. | The SDK reads deliveries itself, and lapin never sees them. |
//! | Once a write or a flush is `Pending`, it writes again only after a wake-up, even if its next poll succeeds. | Reads and writes share the socket under a blocking lock, so only a full socket is `Pending`. |
//! | Before 4.13.1, it fails a new channel that reuses the number of one that the broker closed. | The SDK needs 4.13.1. |
//! | It takes any frame as a sign of life. | While only deliveries arrive, it is handed heartbeat frames. |
//! | It takes the smaller heartbeat, and its own if the broker offers 0. | The offer is set to 0 before lapin reads it. |
//! | While the broker blocks it, it writes nothing, not even a close. A publish whose future is dropped may still be sent. | No publish starts on a blocked connection, and the SDK closes the socket itself. |
//! | Its connect timeout leaves out the handshake, requests have none, and it sets no TCP keepalive. | The SDK has its own deadlines, and sets keepalive. |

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
