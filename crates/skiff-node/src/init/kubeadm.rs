//! Runs `kubeadm init` or `kubeadm join` in a new node, and keeps what they wrote valid afterwards.

use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skiff_process::Silent;
use skiff_process::wait::Wait;
use skiff_spec::kubeadm::{KUBELET_PATCH, Rendered};
use skiff_spec::layout::{self, KUBEADM_CONFIG, KUBEADM_PATCHES};
use skiff_spec::node::{Facts, NodeSpec};
use skiff_spec::plan::Role;

use super::boot::Progress;
use super::{kubelet, manifests, system};

/// Present from before kubeadm first runs until it has succeeded.
const UNFINISHED: &str = "/etc/skiff/kubeadm-unfinished";
/// The command that starts a node gives up long before this, and removes the node.
const TOKEN_LIMIT: Duration = Duration::from_secs(24 * 3600);
/// The end of kubeadm's output, which says why it failed.
const LAST_LINES: usize = 12;

pub fn progress() -> Progress {
    match (Path::new(layout::ADDRESSES).exists(), Path::new(UNFINISHED).exists()) {
        (false, _) => Progress::NotRun,
        (true, true) => Progress::Unfinished,
        (true, false) => Progress::Finished,
    }
}

/// The addresses in kubeadm's files; none before there are any.
pub fn configured_addresses() -> Result<Option<Vec<IpAddr>>> {
    let json = system::read_if_present(layout::ADDRESSES)?;
    json.map(|json| serde_json::from_str(&json).context(layout::ADDRESSES)).transpose()
}

pub fn await_token() -> Result<()> {
    Wait::new(&Silent, TOKEN_LIMIT).until("a bootstrap token", || {
        // An engine writes the file in place, so it may be read half written.
        let kubeconfig = skiff_spec::yaml::parse(&fs_err::read_to_string(layout::DISCOVERY_KUBECONFIG)?)?;
        let token = kubeconfig["users"][0]["user"]["token"].as_str();
        ensure!(token.is_some_and(|token| token.contains('.')), "{} has none", layout::DISCOVERY_KUBECONFIG);
        Ok(())
    })
}

pub fn begin(spec: &NodeSpec, facts: &Facts) -> Result<()> {
    system::replace(UNFINISHED, b"", 0o644)?;
    write_config(spec, facts)?;
    system::replace(layout::ADDRESSES, &serde_json::to_vec(&facts.addresses)?, 0o644)
}

/// skiff does its own waiting, so that kubeadm can store its objects while the control plane still starts.
pub fn init(spec: &NodeSpec, facts: &Facts, done: &[&str]) -> Result<()> {
    let mut skipped = skiff_spec::kubeadm::render(spec, facts)?.skipped_phases;
    skipped.push("wait-control-plane".to_owned());
    skipped.extend(done.iter().map(|phase| (*phase).to_owned()));
    run(&["init", "--skip-token-print", &format!("--skip-phases={}", skipped.join(","))])
}

/// Has kubeadm write what it would for a new node, and leave the cluster's objects alone.
pub fn write_files(role: Role, is_first: bool) -> Result<()> {
    if role != Role::ControlPlane {
        return run(&["init", "phase", "kubelet-start"]);
    }
    let mut skipped = vec![
        "preflight",
        "kubeconfig/kubelet",
        "wait-control-plane",
        "upload-config",
        "upload-certs",
        "mark-control-plane",
        "bootstrap-token",
        "kubelet-finalize",
        "addon",
        "show-join-command",
    ];
    skipped.extend((!is_first).then_some("kubeconfig/super-admin"));
    run(&["init", &format!("--skip-phases={}", skipped.join(","))])
}

pub fn finish() -> Result<()> {
    fs_err::remove_file(UNFINISHED)?;
    system::remove_if_present(layout::DISCOVERY_KUBECONFIG)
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

/// Edits kubeadm's files in place, so that what the user has changed in them stays.
pub fn follow_address(now: &[IpAddr], is_control_plane: bool) -> Result<()> {
    let before = configured_addresses()?.unwrap_or_default();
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
    system::remove_if_present(kubelet::SERVING_CERTIFICATE)?;
    if is_control_plane {
        for file in ["apiserver", "etcd/server", "etcd/peer"]
            .iter()
            .flat_map(|name| ["crt", "key"].map(|end| format!("{name}.{end}")))
        {
            system::remove_if_present(Path::new(layout::PKI_DIR).join(file))?;
        }
        run(&["init", "phase", "certs", "all"])?;
    }
    system::replace(layout::ADDRESSES, &serde_json::to_vec(now)?, 0o644)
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
pub fn run(args: &[&str]) -> Result<()> {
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
