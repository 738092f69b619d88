//! The one module that names lapin.

mod browser;
mod connection;
mod delivery;
mod headers;
mod mend;
mod properties;
mod reactor;
mod sender;
mod session;
mod wire;

pub(crate) use browser::Browser;
pub(crate) use connection::{Connection, Dialer};
pub(crate) use delivery::Delivery;
pub(crate) use properties::Properties;
pub(crate) use sender::{Confirm, Sender};
pub(crate) use session::{Session, Subscription};
