//! What every role does the same way: running a program, waiting, reporting progress and logging.

pub mod deadline;
pub mod log;
pub mod parallel;
mod progress;
mod run;
pub mod wait;

pub use progress::{Interrupted, Reporter, Silent, step};
pub use run::{Feed, LONG, RunError, Runner, SHORT, find};
