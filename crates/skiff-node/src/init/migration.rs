//! Brings the files of a node that skiff 0.1.0 made up to date.

use std::path::Path;

use anyhow::Result;

use super::system;

/// That release had these clients dial relays on the node's loopback, which no longer exist.
const RELAYED: [(&str, &str); 3] = [
    ("/etc/kubernetes/kubelet.conf", "https://127.0.0.1:6445"),
    ("/etc/kubernetes/controller-manager.conf", "https://127.0.0.1:6448"),
    ("/etc/kubernetes/scheduler.conf", "https://127.0.0.1:6448"),
];

/// Points the components at `server`, the API server's URL.
pub fn dial_directly(server: &str) -> Result<()> {
    for (path, relay) in RELAYED.into_iter().filter(|(path, _)| Path::new(path).exists()) {
        let kubeconfig = fs_err::read_to_string(path)?;
        if kubeconfig.contains(relay) {
            system::replace(path, kubeconfig.replace(relay, server).as_bytes(), 0o600)?;
        }
    }
    Ok(())
}
