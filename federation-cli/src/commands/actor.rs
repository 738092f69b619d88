//! Who runs this command, for the record of activity.

use crate::ops::activity::Actor;

/// The user who logged in, even under `sudo`.
pub fn current() -> Actor {
    let set = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
    let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(set);
    Actor::local(user.as_deref().unwrap_or("unknown"))
}
