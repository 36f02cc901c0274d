//! Config types, validation, patches and the plan; no I/O.

pub mod config;
pub mod containerd;
pub mod deadline;
mod fault;
mod json6902;
pub mod kubeadm;
pub mod layout;
pub mod node;
pub mod parallel;
pub mod plan;
mod problems;
mod progress;
pub mod shutdown;
pub mod stack;
pub mod subnets;
pub mod yaml;

pub use fault::Fault;
pub use progress::{Reporter, Silent, step};
