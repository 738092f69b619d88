//! The one module that names lapin.

mod browser;
mod connection;
mod content;
mod delivery;
mod depth;
mod dialer;
mod dlq_lock;
mod headers;
mod line;
mod properties;
mod reactor;
mod sender;
mod session;
mod sorter;
mod spill;
mod subscription;
mod tap;
mod wire;

pub(crate) use browser::Browser;
pub(crate) use connection::{BLOCKED, Connection};
pub(crate) use delivery::Delivery;
pub use depth::Depth;
pub(crate) use dialer::Dialer;
pub(crate) use properties::Properties;
pub(crate) use sender::{Confirm, Sender};
pub(crate) use session::Session;
pub(crate) use subscription::Subscription;
