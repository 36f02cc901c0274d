//! The addresses of this node's pods, from the results that the container runtime keeps of its CNI calls.
//!
//! They appear there before a pod's first container starts, and in the pod's status only afterwards.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::time::SystemTime;

use anyhow::Result;
use ipnet::IpNet;
use serde::Deserialize;

pub const RESULT_DIR: &str = "/var/lib/cni/results";

/// A file of libcni's cache.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cached {
    cni_args: Vec<(String, String)>,
    result: CniResult,
}

#[derive(Deserialize)]
struct CniResult {
    ips: Vec<Ip>,
}

#[derive(Deserialize)]
struct Ip {
    address: IpNet,
}

/// The UID of the pod that last got each address.
pub fn owners() -> Result<HashMap<IpAddr, String>> {
    let entries = match fs_err::read_dir(RESULT_DIR) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(HashMap::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let mut results = Vec::new();
    for entry in entries.iter().filter(|entry| entry.file_name().as_encoded_bytes().ends_with(b"-eth0")) {
        match read(entry) {
            Ok(result) => results.extend(result),
            // Its sandbox has just ended.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // The pod's status brings its address a little later, and the other pods' rules must not wait.
            Err(error) => tracing::warn!("cannot read the address of a sandbox: {error}"),
        }
    }
    // Results outlive their sandboxes for a while after the node restarts.
    results.sort_by_key(|(written, _)| *written);
    let mut owners = HashMap::new();
    for (_, Cached { cni_args, result }) in results {
        if let Some((_, uid)) = cni_args.iter().find(|(key, _)| key == "K8S_POD_UID") {
            owners.extend(result.ips.iter().map(|ip| (ip.address.addr(), uid.clone())));
        }
    }
    Ok(owners)
}

/// `None` for a file that is still being written. Closing it triggers the controller again.
fn read(entry: &fs_err::DirEntry) -> io::Result<Option<(SystemTime, Cached)>> {
    let (written, bytes) = (entry.metadata()?.modified()?, fs_err::read(entry.path())?);
    Ok(serde_json::from_slice(&bytes).ok().map(|cached| (written, cached)))
}
