//! The default pod network: a veth pair for each pod, plain routes between nodes, and masquerading at the edge.

mod alias;
mod cni;
mod masquerade;
mod routes;

pub use alias::{Alias, aliases};
pub use cni::CniConfig;
pub use masquerade::Masquerade;
pub use routes::Routes;

/// The link that joins a node to the others.
pub const UPLINK: &str = "eth0";
