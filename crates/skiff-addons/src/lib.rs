//! The add-on engine and the built-in add-ons.
//!
//! An [`Addon`] is a folder of data. A [`Catalog`] finds them, a [`Request`] adds the user's arguments, and an
//! [`Engine`] makes them work on one cluster.

mod addon;
mod arguments;
mod catalog;
mod engine;
mod request;
mod template;
mod text;

pub use addon::Addon;
pub use catalog::{Catalog, Repository};
pub use engine::{Condition, Engine, Outcome, Report, ResetPlan};
pub use request::{Request, name_in};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        failure_persistence: None,
        ..Default::default()
    }
}
