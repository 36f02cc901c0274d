//! The command line itself: streams, exit codes, kubeconfig files, `exec`, and the tools inside a node.

mod live;
mod node_tools;
pub mod readme;
mod usage;
