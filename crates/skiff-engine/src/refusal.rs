//! What an engine said when a call failed, and the known causes in it.

use anyhow::Error;
use skiff_process::RunError;
use skiff_spec::{Cause, Fault};

use crate::Client;

/// Lower-case fragments of engines' messages, the cause that they show, and that cause in plain words.
const CAUSES: &[(&[&str], Cause, &str)] = &[
    (
        &["permission denied while trying to connect", "connect: permission denied"],
        Cause::RuntimePermissionDenied,
        "does not let this user connect",
    ),
    (
        &[
            "cannot connect to the docker daemon",
            "failed to connect to the docker api",
            "error during connect",
            "cannot connect to podman",
            "unable to connect to podman",
        ],
        Cause::RuntimeNotRunning,
        "is not running, or not at the selected address",
    ),
    (
        &["port is already allocated", "address already in use", "ports are not available"],
        Cause::PortInUse,
        "cannot publish a port, because it is taken",
    ),
    (&["no space left on device"], Cause::DiskFull, "has run out of disk space"),
    (
        &["is not a shared mount", "not a shared or slave mount"],
        Cause::MountNotShared,
        "cannot propagate a mount, because its source is on a private mount",
    ),
    (
        &[
            "non-overlapping ipv4 address pool",
            "address pools have been fully subnetted",
            "could not find free subnet",
        ],
        Cause::SubnetClash,
        "has no free address range for the node network",
    ),
    (
        &["does not support cgroup namespaces"],
        Cause::CgroupnsUnavailable,
        "runs on a kernel without cgroup namespaces",
    ),
];

/// The failure of a call, with a [`Fault`] attached where it shows a known cause.
pub(crate) fn explain(client: Client, error: Error) -> Error {
    let name = client.name();
    if !client.is_installed() {
        let fault = Fault::new(Cause::RuntimeNotRunning, format!("there is no `{name}` command on PATH"));
        return fault.fix(format!("Install {name}, or choose another provider with --provider.")).into();
    }
    with_cause(name, error)
}

fn with_cause(engine: &str, error: Error) -> Error {
    let known = match error.downcast_ref() {
        Some(RunError::TimedOut { .. }) => Some((Cause::RuntimeNotRunning, "does not answer")),
        _ => CAUSES
            .iter()
            .find(|(fragments, ..)| says(&error, fragments))
            .map(|(_, cause, words)| (*cause, *words)),
    };
    let Some((cause, words)) = known else { return error };
    let fault = Fault::new(cause, format!("{engine} {words}"));
    let fault = format!("{error:#}").lines().fold(fault, Fault::evidence);
    error.context(fault)
}

/// An answer that callers act on. The clients have no codes for them, so this is the one place that reads their words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The container, image, network or volume does not exist.
    Missing,
    /// Another container or network has the name.
    NameInUse,
    /// Another network has the address range.
    SubnetInUse,
    /// Another process made a volume just as Podman was about to.
    VolumeRace,
}

impl Refusal {
    /// Whether this is why the call behind `error` failed.
    pub fn is_in(self, error: &Error) -> bool {
        match self {
            Self::Missing => {
                let missing = [
                    "no such container",
                    "no such network",
                    "network not found",
                    "no such volume",
                    "no such image",
                    "no such object",
                    "image not known",
                ];
                says(error, &missing)
                    || says(error, &["from daemon: network "]) && says(error, &[" not found"])
            }
            Self::NameInUse => {
                says(error, &["already in use", "already exists"]) && !Self::VolumeRace.is_in(error)
            }
            Self::VolumeRace => says(error, &["volume already exists"]),
            Self::SubnetInUse => says(error, &["overlap", "already used"]),
        }
    }
}

/// The end of the error output of the call behind `error`; empty if the client did not run to its end.
pub fn stderr_of(error: &Error) -> &str {
    match error.downcast_ref() {
        Some(RunError::Failed { stderr, .. }) => stderr,
        _ => "",
    }
}

/// Whether the engine's answer holds one of the lower-case `fragments`.
fn says(error: &Error, fragments: &[&str]) -> bool {
    let answer = stderr_of(error).to_lowercase();
    fragments.iter().any(|fragment| answer.contains(fragment))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(stderr: &str) -> Error {
        let (program, status) = ("docker".to_owned(), std::process::ExitStatus::default());
        with_cause("docker", RunError::Failed { program, status, stderr: stderr.to_owned() }.into())
    }

    #[test]
    fn a_known_message_yields_its_cause_and_stays_readable() {
        let error = refused("Bind for 127.0.0.1:8080 failed: port is already allocated.\n");
        let fault = Fault::find(&error).unwrap();
        assert_eq!(fault.cause, Cause::PortInUse);
        assert!(fault.evidence[0].contains("127.0.0.1:8080"));
        assert!(stderr_of(&error).starts_with("Bind for"));
    }

    #[test]
    fn a_race_for_a_volume_is_not_a_taken_name() {
        let error = refused("adding volume to state: name v is in use: volume already exists");
        assert!(Refusal::VolumeRace.is_in(&error) && !Refusal::NameInUse.is_in(&error));
    }

    #[test]
    fn a_missing_context_is_not_a_missing_object() {
        assert!(Refusal::Missing.is_in(&refused("Error response from daemon: network nope not found")));
        assert!(!Refusal::Missing.is_in(&refused(r#"context "far": context not found"#)));
    }
}
