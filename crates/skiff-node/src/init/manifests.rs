//! Keeps static pods from the kubelet until what they need is there.

use std::path::Path;

use anyhow::Result;
use skiff_spec::layout;

use super::system;

pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
/// The static pods that are clients of the API server.
pub const API_CLIENTS: [&str; 2] = [CONTROLLER_MANAGER, "kube-scheduler"];
const HELD: &str = "/etc/skiff/held-manifests";

pub fn hold(names: &[&str]) -> Result<()> {
    names.iter().try_for_each(|name| shift(&format!("{name}.yaml"), layout::MANIFESTS, HELD))
}

pub fn release_all() -> Result<()> {
    fs_err::create_dir_all(HELD)?;
    for entry in fs_err::read_dir(HELD)? {
        let name = entry?.file_name();
        if let Some(name) = name.to_str().filter(|name| !name.starts_with('.')) {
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
