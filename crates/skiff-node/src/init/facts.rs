//! Reads from the kernel what kubeadm's documents depend on.

use anyhow::Result;
use skiff_linux::cgroup::Group;
use skiff_spec::node::Facts;

use super::storage;

/// The facts that the node's image, addresses and boot do not decide. The others are empty.
pub fn of_machine() -> Result<Facts> {
    let cpus = fs_err::read_to_string("/proc/stat")?
        .lines()
        .filter(|line| line.starts_with("cpu") && !line.starts_with("cpu "))
        .count();
    let memory = rustix::system::sysinfo();
    Ok(Facts {
        cgroup_v1: !Group::own()?.is_v2(),
        user_namespace: skiff_linux::user::in_user_namespace(),
        no_storage_accounting: !storage::can_account()?,
        machine_milli_cpus: cpus as u64 * 1000,
        machine_memory_bytes: memory.totalram * u64::from(memory.mem_unit),
        ..Facts::default()
    })
}
