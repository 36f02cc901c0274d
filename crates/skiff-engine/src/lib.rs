//! Calls to Docker and Podman through their command-line clients, which know the user's contexts, remote hosts
//! and credentials.

mod call;
mod client;
mod refusal;
mod shared_lock;

pub use call::Call;
pub use client::Client;
pub use refusal::{Refusal, stderr_of};
pub use shared_lock::share_lock;
