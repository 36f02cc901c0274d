//! Runs `kubeadm init` or `kubeadm join` in a new node, and keeps what they wrote valid afterwards.

use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skiff_linux::process::wait_until;
use skiff_spec::kubeadm::{KUBELET_PATCH, Rendered};
use skiff_spec::layout::{self, KUBEADM_CONFIG, KUBEADM_PATCHES};
use skiff_spec::node::{Facts, NodeSpec};

use super::{certificates, kubelet, manifests, status, system};

/// The addresses that the node was last configured with.
const CONFIGURED: &str = "/etc/skiff/addresses.json";
/// The command that starts a node gives up long before this, and removes the node.
const INVITATION_LIMIT: Duration = Duration::from_secs(24 * 3600);
/// The end of kubeadm's output, which says why it failed.
const LAST_LINES: usize = 12;

pub fn has_run() -> bool {
    Path::new(CONFIGURED).exists()
}

pub fn init(spec: &NodeSpec, facts: &Facts) -> Result<()> {
    write_config(spec, facts)?;
    system::replace(CONFIGURED, &serde_json::to_vec(&facts.addresses)?, 0o644)?;
    status::stage("running kubeadm init");
    kubeadm(&["init", "--skip-token-print"])
}

pub fn join(spec: &NodeSpec, facts: &Facts) -> Result<()> {
    status::stage("waiting for a bootstrap token");
    let discovery = Path::new(layout::DISCOVERY_KUBECONFIG);
    let has_arrived = || skiff_kube::object::text(&read_yaml(discovery), "/users/0/user/token").contains('.');
    ensure!(wait_until(INVITATION_LIMIT, has_arrived), "no token arrived in {}", discovery.display());
    write_config(spec, facts)?;
    system::replace(CONFIGURED, &serde_json::to_vec(&facts.addresses)?, 0o644)?;
    status::stage("running kubeadm join");
    kubeadm(&["join"])?;
    Ok(fs_err::remove_file(discovery)?)
}

/// Null for a file that is missing or still being written.
fn read_yaml(path: &Path) -> serde_json::Value {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    skiff_spec::yaml::parse(&text).unwrap_or_default()
}

pub fn write_config(spec: &NodeSpec, facts: &Facts) -> Result<()> {
    let rendered = skiff_spec::kubeadm::render(spec, facts)?;
    write_patches(&rendered)?;
    system::replace(KUBEADM_CONFIG, rendered.config.as_bytes(), 0o644)
}

/// A pod that the user patches gets only the user's patches. The node's size holds whatever they say.
fn write_patches(rendered: &Rendered) -> Result<()> {
    let directory = Path::new(KUBEADM_PATCHES);
    fs_err::create_dir_all(directory)?;
    let mut users = Vec::new();
    if let Some(source) = &rendered.user_patches {
        for entry in fs_err::read_dir(source).context("cannot read kubeadm's `patches.directory`")? {
            let entry = entry?;
            if entry.path().is_file() {
                fs_err::copy(entry.path(), directory.join(entry.file_name()))?;
                users.push(entry.file_name());
            }
        }
    }
    for (target, patch) in &rendered.patches {
        let is_users = users.iter().any(|name| name.as_encoded_bytes().starts_with(target.as_bytes()));
        if !is_users || *target == KUBELET_PATCH {
            let file = directory.join(format!("{target}-skiff+strategic.json"));
            system::replace(file, patch.to_string().as_bytes(), 0o644)?;
        }
    }
    Ok(())
}

/// For a node that starts again: follows a change of address, and renews the certificates that are due.
pub fn refresh(facts: &Facts, is_control_plane: bool) -> Result<()> {
    let before: Vec<IpAddr> = serde_json::from_slice(&fs_err::read(CONFIGURED)?).context(CONFIGURED)?;
    if before != facts.addresses {
        readdress(&before, &facts.addresses, is_control_plane)?;
        system::replace(CONFIGURED, &serde_json::to_vec(&facts.addresses)?, 0o644)?;
    }
    if is_control_plane && certificates::are_due() {
        tracing::info!("renewing certificates");
        kubeadm(&["certs", "renew", "all"])?;
    }
    if Path::new(layout::RENEW_MARKER).exists() {
        fs_err::remove_file(layout::RENEW_MARKER)?;
    }
    Ok(())
}

/// Edits the files in place, so that what the user has changed in them stays.
fn readdress(before: &[IpAddr], now: &[IpAddr], is_control_plane: bool) -> Result<()> {
    tracing::info!("the node's addresses changed from {before:?} to {now:?}");
    manifests::release_all()?;
    let others = [KUBEADM_CONFIG, kubelet::FLAGS].map(Into::into).into();
    for path in [system::list("/etc/kubernetes")?, system::list(layout::MANIFESTS)?, others].concat() {
        // Directories and files that are not text hold no address.
        let Ok(text) = std::fs::read_to_string(&path) else { continue };
        let changed =
            before.iter().zip(now).fold(text.clone(), |text, (old, new)| replace_address(&text, *old, *new));
        if changed != text {
            system::replace(&path, changed.as_bytes(), 0o600)?;
        }
    }
    let _ = std::fs::remove_file(kubelet::SERVING_CERTIFICATE);
    if is_control_plane {
        for file in ["apiserver", "etcd/server", "etcd/peer"]
            .iter()
            .flat_map(|name| ["crt", "key"].map(|end| format!("{name}.{end}")))
        {
            let _ = std::fs::remove_file(Path::new(layout::PKI_DIR).join(file));
        }
        kubeadm(&["init", "phase", "certs", "all"])?;
    }
    Ok(())
}

/// Replaces `old` wherever it is a whole address and not the start or end of a longer one.
fn replace_address(text: &str, old: IpAddr, new: IpAddr) -> String {
    let continues = |c: char| {
        if old.is_ipv4() { c.is_ascii_digit() || c == '.' } else { c.is_ascii_hexdigit() || c == ':' }
    };
    let (old, new) = (old.to_string(), new.to_string());
    let pieces = text.split_inclusive(|c| !continues(c));
    pieces
        .map(|piece| {
            if piece.trim_end_matches(|c| !continues(c)) == old {
                piece.replace(&old, &new)
            } else {
                piece.to_owned()
            }
        })
        .collect()
}

/// Its output is logged as it comes, so that the logs show the phase that a failed start was in.
fn kubeadm(args: &[&str]) -> Result<()> {
    let (output, input) = std::io::pipe()?;
    let mut command = system::command("kubeadm");
    command.args(args).args(["--config", KUBEADM_CONFIG]).stdout(input.try_clone()?).stderr(input);
    let mut child = command.spawn().context("cannot run kubeadm; is this a node image?")?;
    // The command holds the pipe open.
    drop(command);
    let mut lines = Vec::new();
    for line in BufReader::new(output).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        tracing::info!("{line}");
        lines.push(line);
    }
    let exit = child.wait()?;
    let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
    ensure!(exit.success(), "kubeadm failed ({exit}): {}", last.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_addresses_are_replaced() {
        let replace =
            |text, old: &str, new: &str| replace_address(text, old.parse().unwrap(), new.parse().unwrap());
        assert_eq!(
            replace("https://10.0.0.2:2379,10.0.0.25 110.0.0.2 ip=10.0.0.2", "10.0.0.2", "10.0.9.3"),
            "https://10.0.9.3:2379,10.0.0.25 110.0.0.2 ip=10.0.9.3"
        );
        assert_eq!(replace("[fd00::2]:6443 fd00::2a\n", "fd00::2", "fd01::7"), "[fd01::7]:6443 fd00::2a\n");
    }
}
