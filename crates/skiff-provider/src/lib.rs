//! Where nodes run: namespaces, Docker or Podman.

pub mod engine;
pub mod kit;
mod lock;
mod machine;
#[cfg(target_os = "linux")]
pub mod native;
mod provider;
pub mod stored;

pub use machine::Machine;
pub use provider::{
    Exec, ImageRequest, NewNode, NodeFile, NodeImage, NodeInfo, NodeState, NodesGone, Provider, Site,
    Terminal,
};
