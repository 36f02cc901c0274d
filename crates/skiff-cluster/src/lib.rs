//! The life cycle of a cluster.

mod cluster;
mod create;
mod delete;
pub mod diagnosis;
mod dns;
mod environment;
mod etcd;
mod home;
mod join;
pub mod load;
mod migration;
mod node_files;
mod nodes;
mod pki;
mod ports;
mod power;
mod providers;
mod readiness;
mod record;
mod remove_node;
mod snapshot;
pub mod spare;
mod system_objects;
mod wait;

pub use cluster::{Cluster, State};
pub use create::{CreateOptions, NameTaken, create, preflight};
pub use delete::delete;
pub use home::Home;
pub use pki::CertificateInfo;
pub use record::{AddedPort, Phase, Record};
pub use snapshot::Snapshot;
pub use wait::{DEFAULT_TIMEOUT, TIMEOUT_VARIABLE, bound as time_bound, limit as time_limit};
