//! Looking at an engine, and at the kernel that it runs on.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use skiff_spec::layout;
use skiff_spec::plan::ProviderKind;

use super::architecture;
use super::blueprint::{PRIVILEGES, engine_options, with_modules_if_there};
use super::client::Client;
use crate::kit::Kit;

pub(super) const DEADLINE: Duration = Duration::from_secs(30);

/// The engine's own account of itself.
pub fn describe(kind: ProviderKind) -> Result<String> {
    Client { kind }.call(["info"]).deadline(DEADLINE).run()
}

/// What `skiff ARGS` prints in a throw-away container that has a node's privileges, but no network and no image
/// besides skiff itself.
pub fn run_once(kind: ProviderKind, cache: &Path, args: &[&str]) -> Result<String> {
    let client = Client { kind };
    let kit = Kit::for_architecture(&architecture(kind)?, cache)?;
    let name = format!("skiff-probe-{:016x}", fastrand::u64(..));
    let image = format!("localhost/{name}");
    client.call(["import", "-", &image]).deadline(DEADLINE).feed(&|to| {
        let mut archive = tar::Builder::new(to);
        kit.append_to(&mut archive)?;
        Ok(archive.finish()?)
    })?;
    let output = with_modules_if_there(|modules| {
        let call = client.call(["run", "--rm", "--network=none", "--name", &name]).args(PRIVILEGES);
        let call = call.args(engine_options(client)).args(modules).args([&image, layout::BINARY]);
        call.args(args).deadline(DEADLINE).run()
    });
    if output.is_err() {
        client.remove(&[&name])?;
    }
    let removed = client.call(["rmi", &image]).run();
    output.and_then(|output| removed.map(|_| output))
}
