//! The AMQP client, and the one module that names lapin. It opens connections,
//! consumes, publishes, counts and browses queues, and turns a job's delivery
//! state into headers and back. Every request to the broker has a deadline.
//!
//! It may use `observe`, `process` and `config`.

mod browser;
mod connection;
mod delivery;
mod delivery_state;
mod depth;
mod dialer;
mod dlq_lock;
mod headers;
mod properties;
mod round_trip;
mod route;
mod sender;
mod session;
mod socket;
mod solo_marker;
mod subscription;

pub(crate) use browser::Browser;
pub(crate) use connection::{BLOCKED, Connection};
pub(crate) use delivery::{ChannelStatus, Delivery};
pub(crate) use delivery_state::{DeliveryState, Failure, Stamp};
pub use depth::{Counter, Depth};
pub(crate) use dialer::Dialer;
pub(crate) use properties::Properties;
pub(crate) use route::Route;
#[cfg(feature = "postgres")]
pub(crate) use sender::size_limit;
pub(crate) use sender::{Confirm, Sender};
pub(crate) use session::Session;
pub(crate) use solo_marker::SoloMarker;
pub(crate) use subscription::Subscription;
