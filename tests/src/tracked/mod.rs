//! What the tests and the benchmark of tracked jobs share. The tests run each trial
//! small, and the benchmark runs it at full size.

mod application;
mod ticks;
mod transactions;

pub use application::Application;
pub use ticks::ticks_survive;
pub use transactions::transactions_survive;
