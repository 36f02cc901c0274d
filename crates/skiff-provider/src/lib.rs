//! Where nodes run: namespaces, Docker or Podman.

pub mod engine;
mod lock;
mod machine;
#[cfg(target_os = "linux")]
pub mod native;
mod node_binary;
mod provider;
pub mod stored;

pub use machine::{Capabilities, Machine, machine, machines, remove_tree};
pub use node_binary::{NODE_BINARY_VARIABLE, NodeBinary};
pub use provider::{
    ClusterRef, Exec, Files, ImageRequest, Images, Networking, NewNode, NodeFile, NodeImage, NodeInfo,
    NodeState, Nodes, NodesGone, Provider, Snapshots, Terminal,
};
pub use skiff_engine::share_lock;

// The names below go when their callers have moved.
pub type Site = ClusterRef;
pub mod kit {
    pub use crate::NodeBinary as Kit;
}
#[allow(non_snake_case)]
pub fn Machine(kind: skiff_spec::plan::ProviderKind) -> &'static dyn Machine {
    machine(kind)
}
impl dyn Machine {
    pub fn is_callers(&self) -> bool {
        self.capabilities().binds_ports_as_caller
    }
    pub fn has_privileged_daemon(&self) -> bool {
        self.capabilities().privileged_daemon
    }
}
impl dyn Provider + '_ {
    pub fn has_masquerading_bridge(&self) -> bool {
        self.capabilities().masquerading_bridge
    }
    pub fn can_link(&self) -> bool {
        self.capabilities().shared_disk
    }
}
