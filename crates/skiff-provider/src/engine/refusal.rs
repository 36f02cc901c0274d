//! What an engine said when a call failed, and the known causes in it.

use anyhow::Error;
use skiff_spec::{Cause, Fault};

use super::client::Client;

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
    (&["did not finish within"], Cause::RuntimeNotRunning, "does not answer"),
];

/// The failure of a call, with a [`Fault`] attached where it shows a known cause.
pub fn explain(client: Client, error: Error) -> Error {
    let name = client.name();
    if skiff_process::find(name).is_none() {
        let fault = Fault::new(Cause::RuntimeNotRunning, format!("there is no `{name}` command on PATH"));
        return fault.fix(format!("Install {name}, or choose another provider with --provider.")).into();
    }
    with_cause(name, error)
}

fn with_cause(engine: &str, error: Error) -> Error {
    let Some((_, cause, words)) = CAUSES.iter().find(|(fragments, ..)| says(&error, fragments)) else {
        return error;
    };
    let fault = Fault::new(*cause, format!("{engine} {words}"));
    let fault = format!("{error:#}").lines().fold(fault, Fault::evidence);
    error.context(fault)
}

/// Whether `error` holds one of the lower-case `fragments`.
pub fn says(error: &Error, fragments: &[&str]) -> bool {
    let message = format!("{error:#}").to_lowercase();
    fragments.iter().any(|fragment| message.contains(fragment))
}

/// Whether the engine answered that the object does not exist.
pub fn says_missing(error: &Error) -> bool {
    let missing = [
        "no such container",
        "no such network",
        "network not found",
        "no such volume",
        "no such image",
        "image not known",
    ];
    let docker_network = says(error, &["from daemon: network "]) && says(error, &[" not found"]);
    docker_network || says(error, &missing)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(stderr: &'static str) -> Error {
        with_cause("docker", anyhow::anyhow!(stderr))
    }

    #[test]
    fn a_known_message_yields_its_cause_and_stays_searchable() {
        let error = refused("Bind for 127.0.0.1:8080 failed: port is already allocated.\n");
        let fault = Fault::find(&error).unwrap();
        assert_eq!(fault.cause, Cause::PortInUse);
        assert!(fault.evidence[0].contains("127.0.0.1:8080"));
        assert!(says(&error, &["bind for"]));
    }

    #[test]
    fn a_missing_context_is_not_a_missing_object() {
        assert!(says_missing(&refused("Error response from daemon: network nope not found")));
        assert!(!says_missing(&refused(r#"context "far": context not found"#)));
    }
}
