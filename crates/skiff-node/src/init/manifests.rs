//! Keeps static pods from the kubelet until what they need is there.

use std::path::Path;

use anyhow::Result;
use skiff_spec::layout;

use super::system;

pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
/// The static pods that are clients of the API server.
pub const API_CLIENTS: [&str; 2] = [CONTROLLER_MANAGER, "kube-scheduler"];
const HELD: &str = "/etc/skiff/held-manifests";

pub fn hold(names: &[&str]) -> Result<()> {
    names.iter().try_for_each(|name| shift(&format!("{name}.yaml"), layout::MANIFESTS, HELD))
}

pub fn release(name: &str) -> Result<()> {
    shift(&format!("{name}.yaml"), HELD, layout::MANIFESTS)
}

/// A manifest that has been written again meanwhile wins over the held one.
pub fn release_all() -> Result<()> {
    for held in system::list(HELD)? {
        let Some(name) = held.file_name().and_then(|name| name.to_str()) else { continue };
        if name.starts_with('.') || Path::new(layout::MANIFESTS).join(name).exists() {
            fs_err::remove_file(&held)?;
        } else {
            shift(name, HELD, layout::MANIFESTS)?;
        }
    }
    Ok(())
}

/// The file is copied, since the user may have mounted another file system on the manifests.
fn shift(name: &str, from: &str, to: &str) -> Result<()> {
    let source = Path::new(from).join(name);
    if source.exists() {
        system::replace(Path::new(to).join(name), &fs_err::read(&source)?, 0o600)?;
        fs_err::remove_file(source)?;
    }
    Ok(())
}
