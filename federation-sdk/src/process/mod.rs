//! What a worker needs from the operating system: stop signals, child programs,
//! standard streams that never block, and files that appear whole.
//!
//! It uses no other module but `error` and `runtime`.

mod atomic_file;
mod child;
mod group;
pub(crate) mod identity;
mod invocation;
mod job_log;
mod output_queue;
mod pipes;
mod program;
#[cfg(target_os = "linux")]
mod reaper;
mod relay;
mod signals;

pub use atomic_file::AtomicFile;
pub use group::ProcessGroup;
pub(crate) use job_log::JobLog;
pub(crate) use output_queue::{OutputQueue, STDERR, STDOUT};
pub use pipes::OutputReader;
pub use program::{Program, ProgramOutput, run_program_until};
pub use signals::StopSignals;
