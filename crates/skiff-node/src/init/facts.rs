//! Reads from the image and the kernel what kubeadm's documents depend on.

use std::net::IpAddr;

use anyhow::{Context, Result};
use skiff_linux::cgroup::Group;
use skiff_spec::node::{Facts, SystemImages};

use super::{containerd, storage, system};

pub fn gather(addresses: Vec<IpAddr>, cgroups: Option<&Group>) -> Result<Facts> {
    let version = fs_err::read_to_string("/kind/version")
        .or_else(|_| system::output("kubeadm", &["version", "-o", "short"]))?;
    let cpus = fs_err::read_to_string("/proc/stat")?
        .lines()
        .filter(|line| line.starts_with("cpu") && !line.starts_with("cpu "))
        .count();
    let memory = rustix::system::sysinfo();
    Ok(Facts {
        kubernetes_version: version.trim().to_owned(),
        addresses,
        images: system_images(
            &system::runner().output(&mut containerd::ctr(&["images", "list", "--quiet"]))?,
        )?,
        cgroup_v1: !Group::own()?.is_v2(),
        no_cgroups: cgroups.is_none(),
        user_namespace: skiff_linux::user::in_user_namespace(),
        no_storage_accounting: !storage::can_account()?,
        machine_milli_cpus: cpus as u64 * 1000,
        machine_memory_bytes: memory.totalram * u64::from(memory.mem_unit),
    })
}

fn system_images(listing: &str) -> Result<SystemImages> {
    let mut names: Vec<&str> = listing.lines().filter(|name| !name.contains('@')).collect();
    // A user may have pulled an etcd of their own since; the preloaded ones are from one registry.
    names.sort_by_key(|name| {
        !["localhost/skiff/", "registry.k8s.io/"].iter().any(|prefix| name.starts_with(prefix))
    });
    let find = |component: &str| {
        names.iter().find(|name| name.contains(&format!("/{component}:"))).map(|name| (*name).to_owned())
    };
    let required = |component| {
        find(component)
            .with_context(|| format!("the node image has no {component} image; is it a node image?"))
    };
    Ok(SystemImages {
        // Workers import neither of these two.
        api_server: find("kube-apiserver").unwrap_or_default(),
        etcd: find("etcd").unwrap_or_default(),
        kube_proxy: required("kube-proxy")?,
        coredns: required("coredns")?,
        pause: required("pause")?,
    })
}
