//! The cache of node images, and assembling or pulling them.

mod build;
mod download;
mod engine;
mod failure;
mod loader;
mod login;
mod resolve;
mod store;

pub use build::{ADDON_IMAGES, DEFAULT_KUBERNETES_VERSION, Source, addon_image_name};
pub use download::{download_file, download_text};
pub use engine::{Engine, EngineImage, IMAGE_CACHE_VOLUME};
pub use failure::explained;
pub use loader::through_loader;
pub use resolve::{Offer, Wanted};
pub use skiff_oci::{self as oci, Digest, Reference, host_architecture, registry};
use skiff_oci::{tree, variable};
pub use store::{DiskUse, Image, Item, ItemKind, Store};
