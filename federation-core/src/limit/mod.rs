//! The arithmetic of a limit. Its state is a value that Postgres or one process stores, and each
//! process that has callers *visits* it: it says what it holds and wants, and is told who may start.
//!
//! Times are seconds by the clock of whoever stores the state. The SDK's module `limits` has the design.

mod level;
mod rule;
mod state;
#[cfg(test)]
mod tests;
mod window;

pub use rule::{Rate, Rule};
pub use state::{
    Answer, Ask, CallEnd, Ended, LIMIT_RENEWAL, LimitState, LimitUse, Refusing, Visit, Waiters,
};
