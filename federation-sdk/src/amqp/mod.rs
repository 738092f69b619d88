//! The one module that names lapin.

mod browser;
mod connection;
mod content;
mod delivery;
mod headers;
mod properties;
mod reactor;
mod sender;
mod session;
mod sorter;
mod subscription;
mod tap;
mod wire;

pub(crate) use browser::Browser;
pub(crate) use connection::{Connection, Dialer};
pub(crate) use delivery::Delivery;
pub(crate) use properties::Properties;
pub(crate) use sender::{Confirm, Sender};
pub(crate) use session::Session;
pub(crate) use subscription::Subscription;
