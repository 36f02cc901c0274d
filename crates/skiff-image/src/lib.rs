//! The image store, registry pulls and node-image builds.

mod build;
mod digest;
mod download;
mod engine;
mod failure;
mod http;
mod loader;
pub mod oci;
mod reference;
pub mod registry;
mod remote;
mod resolve;
mod store;
mod tree;

pub use build::{ADDON_IMAGES, DEFAULT_KUBERNETES_VERSION, Source, addon_image_name};
pub use digest::Digest;
pub use engine::{Engine, EngineImage, IMAGE_CACHE_VOLUME};
pub use failure::explained;
pub use loader::through_loader;
pub use reference::Reference;
pub use resolve::{Offer, Wanted};
pub use store::{DiskUse, Image, Item, ItemKind, Store};

/// This machine's architecture, as images name it.
pub fn host_architecture() -> &'static str {
    oci::architecture(std::env::consts::ARCH)
}

/// The first of the environment variables `names` that is set and not empty.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.is_empty())
}

/// Property tests that try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
