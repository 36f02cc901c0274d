//! A small blocking Kubernetes client, and kubeconfig files.
//!
//! Objects are `serde_json::Value`s and are addressed by API path, such as `/api/v1/nodes/worker`.

pub mod blocking;
mod client;
mod conditions;
mod credentials;
mod discovery;
mod error;
pub mod kubeconfig;
mod mirror;
mod notice;
pub mod object;
pub mod selector;
pub mod url;
mod watch;

pub use client::Client;
pub use conditions::{Condition, Conditions};
pub use credentials::Credentials;
pub use error::ApiError;
pub use mirror::Mirror;
pub use notice::Notice;
