//! Has kubeadm make its keys side by side, each when it is needed. `kubeadm init` would make them all one by one,
//! before anything starts.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use skiff_process::parallel::in_parallel;
use skiff_spec::node::{Facts, NodeSpec};
use skiff_spec::{layout, stack};

use super::{kubeadm, manifests, system};

const FOR_KUBELET_AND_ETCD: [&str; 3] = ["kubeconfig/kubelet", "certs/etcd-server", "certs/etcd-peer"];
const FOR_API_SERVER: [&str; 4] = [
    "certs/apiserver",
    "certs/apiserver-etcd-client",
    "certs/apiserver-kubelet-client",
    "certs/front-proxy-client",
];
const FOR_CLIENTS: [&str; 4] = [
    "certs/etcd-healthcheck-client",
    "kubeconfig/admin",
    "kubeconfig/controller-manager",
    "kubeconfig/scheduler",
];
const SUPER_ADMIN: &str = "kubeconfig/super-admin";
const SUPER_ADMIN_SINCE: u32 = 29;

pub struct Keys {
    config: String,
    for_clients: Vec<&'static str>,
}

impl Keys {
    /// Makes those of the kubelet and etcd. No key depends on any fact but the version and the addresses.
    pub fn begin(spec: &NodeSpec, facts: &Facts) -> Result<Self> {
        let rendered = skiff_spec::kubeadm::render(spec, facts)?;
        let is_touched = |skipped: &String| skipped.starts_with("certs") || skipped.starts_with("kubeconfig");
        ensure!(!rendered.skipped_phases.iter().any(is_touched), "the config skips some of them");
        let is_recent =
            stack::minor_of(&facts.kubernetes_version).is_some_and(|minor| minor >= SUPER_ADMIN_SINCE);
        let keys = Self {
            config: format!("{}/kubeadm-keys.yaml", system::RUN_DIR),
            for_clients: FOR_CLIENTS.into_iter().chain(is_recent.then_some(SUPER_ADMIN)).collect(),
        };
        system::replace(&keys.config, rendered.config.as_bytes(), 0o600)?;
        in_parallel(FOR_KUBELET_AND_ETCD, |phase| keys.make(phase))?;
        Ok(keys)
    }

    /// What `kubeadm init` is to skip.
    pub fn phases(&self) -> Vec<&'static str> {
        [&FOR_KUBELET_AND_ETCD[..], &FOR_API_SERVER, &self.for_clients].concat()
    }

    /// Whether the kubelet may start before the rest are made. A static pod that mounts a missing file gets a
    /// directory there, so the user's own, such as kube-vip's, must find them all.
    pub fn can_follow_kubelet() -> Result<bool> {
        let can_start = |path: &PathBuf| {
            let name = path.file_stem().and_then(OsStr::to_str).unwrap_or_default();
            fs_err::read_to_string(path).is_ok_and(|manifest| reads_no_later_key(name, &manifest))
        };
        Ok(system::list(layout::MANIFESTS)?.iter().all(can_start))
    }

    pub fn make_for_api_server(&self) -> Result<()> {
        in_parallel(FOR_API_SERVER, |phase| self.make_or_explain(phase))
    }

    /// These take one core, and leave the others to the API server.
    pub fn make_for_clients(&self) -> Result<()> {
        self.for_clients.iter().try_for_each(|phase| self.make_or_explain(phase))
    }

    /// A phase that fails runs again with its whole output in the log, whose first lines may name the cause.
    fn make_or_explain(&self, phase: &str) -> Result<()> {
        self.make(phase).or_else(|_| kubeadm::run(&arguments(phase)))
    }

    fn make(&self, phase: &str) -> Result<()> {
        system::run("kubeadm", &[&arguments(phase)[..], &["--config", &self.config]].concat())
    }
}

fn arguments(phase: &str) -> Vec<&str> {
    ["init", "phase"].into_iter().chain(phase.split('/')).collect()
}

/// Whether the static pod `name` is kubeadm's, and names no file that is made after its start.
fn reads_no_later_key(name: &str, manifest: &str) -> bool {
    let names_none = |files: &[&str]| !files.iter().any(|file| manifest.contains(file));
    match name {
        "etcd" => names_none(&[".conf\n", "-client.", "apiserver."]),
        manifests::API_SERVER => names_none(&[".conf\n", "healthcheck-client."]),
        _ => manifests::API_CLIENTS.contains(&name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_was_given_a_later_key_waits_for_it() {
        let etcd = "- --advertise-client-urls=https://10.0.0.2:2379\n- --cert-file=/pki/etcd/server.crt\n";
        assert!(reads_no_later_key("etcd", etcd));
        assert!(!reads_no_later_key("etcd", &format!("{etcd}- --cert=/pki/etcd/healthcheck-client.crt\n")));
        assert!(reads_no_later_key("kube-apiserver", "- --etcd-certfile=/pki/apiserver-etcd-client.crt\n"));
        assert!(!reads_no_later_key("kube-apiserver", "path: /etc/kubernetes/admin.conf\n"));
        assert!(reads_no_later_key("kube-scheduler", "path: /etc/kubernetes/scheduler.conf\n"));
        assert!(!reads_no_later_key("kube-vip", ""));
    }
}
