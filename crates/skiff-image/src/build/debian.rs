//! A tree of Debian packages, through mmdebstrap.
//!
//! Packages are only extracted. No maintainer script runs, so a build needs no privilege, no user namespace
//! and no emulator for another architecture.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use skiff_process::Reporter;

use super::Job;
use super::apt::{self, Bootstrapper};
use crate::{tree, variable};

const SUITE: &str = "trixie";
/// Signed with keys that older hosts know, and its keyring package has a key that signs [`SUITE`].
const OLDER_SUITE: &str = "bullseye";

/// Debian's next release. Its files come and go, so only the names of packages are given.
const NEWER_SUITE: &str = "forky";
/// What comes from [`NEWER_SUITE`]. These are Go programs, which need little besides the C library.
const NEWER_PACKAGES: [&str; 5] =
    ["containerd", "containernetworking-plugins", "etcd-client", "etcd-server", "runc"];

/// The control record of an extracted package.
pub struct Control(pub String);

impl Control {
    pub fn field(&self, name: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }
}

/// The version that the makers of `package` gave it: `3.5.16` for `1:3.5.16+ds-4`.
pub fn upstream_version<'a>(extracted: &'a [Control], package: &str) -> Result<&'a str> {
    let control = extracted.iter().find(|control| control.field("Package") == package);
    let version = control.with_context(|| format!("Debian's {package} was not extracted"))?.field("Version");
    let version = version.split_once(':').map_or(version, |(_, rest)| rest);
    Ok(version.split(['-', '+', '~']).next().unwrap_or(version))
}

/// Extracts `packages` and their dependencies into `root`.
pub fn extract(job: &Job<'_>, architecture: &str, packages: &[&str], root: &Path) -> Result<Vec<Control>> {
    let bootstrapper = Bootstrapper::find(job)?;
    let options = job.work.path().join("apt.conf");
    fs_err::write(&options, apt::options(job)?)?;
    let keyring = bootstrapper.keyring();
    let mut run = Run { job, bootstrapper, architecture, options, keyring, mirror: Mirror::Default };
    let outcome = match variable(&["SKIFF_DEBIAN_MIRROR"]) {
        Some(address) => run.through(Mirror::Chosen(address), packages, root),
        None => run.through_usual_mirrors(packages, root),
    };
    outcome.context(
        "cannot fetch Debian's packages (check that `apt-get update` works here, or set SKIFF_DEBIAN_MIRROR)",
    )?;
    let read = |deb: &PathBuf| Ok(Control(job.output(Command::new("dpkg-deb").arg("--field").arg(deb))?));
    apt::debs_in(&root.join("var/cache/apt/archives"))?.iter().map(read).collect()
}

enum Mirror {
    /// The one that mmdebstrap knows.
    Default,
    Chosen(String),
    Host {
        main: String,
        security: Option<String>,
    },
}

impl Mirror {
    fn sources(&self, suite: &str) -> Vec<String> {
        match self {
            Self::Default => Vec::new(),
            Self::Host { main, security: Some(security) } if suite == SUITE => {
                vec![format!("deb {main} {suite} main"), format!("deb {security} {suite}-security main")]
            }
            Self::Chosen(main) | Self::Host { main, .. } => vec![format!("deb {main} {suite} main")],
        }
    }
}

/// What stays the same over the runs of mmdebstrap that one tree may take.
struct Run<'a> {
    job: &'a Job<'a>,
    bootstrapper: Bootstrapper,
    architecture: &'a str,
    options: PathBuf,
    keyring: PathBuf,
    mirror: Mirror,
}

impl Run<'_> {
    /// The host's mirror may carry only the host's release, so the default one is the second choice.
    fn through_usual_mirrors(&mut self, packages: &[&str], root: &Path) -> Result<()> {
        if let Some(main) = apt::host_mirror(self.job, "Debian") {
            let mirror = Mirror::Host { main, security: apt::host_mirror(self.job, "Debian-Security") };
            let Err(error) = self.through(mirror, packages, root) else { return Ok(()) };
            self.job.proceed()?;
            self.job.debug(1, &format!("the host's Debian mirror failed: {error:#}"));
        }
        self.through(Mirror::Default, packages, root)
    }

    /// A host whose keyring is too old for [`SUITE`] first gets a newer one from [`OLDER_SUITE`].
    fn through(&mut self, mirror: Mirror, packages: &[&str], root: &Path) -> Result<()> {
        self.mirror = mirror;
        match self.mmdebstrap(SUITE, packages, root) {
            Err(error) if is_unknown_key(&error) => {
                let newer = self.job.work.path().join("keyring");
                self.mmdebstrap(OLDER_SUITE, &["debian-archive-keyring"], &newer)
                    .context("the host's debian-archive-keyring is too old; install a newer one")?;
                self.keyring = newer.join(apt::KEYRING);
                self.mmdebstrap(SUITE, packages, root)
            }
            outcome => outcome,
        }
    }

    fn mmdebstrap(&self, suite: &str, packages: &[&str], root: &Path) -> Result<()> {
        tree::remove(root)?;
        let mode = if rustix::process::geteuid().is_root() { "root" } else { "chrootless" };
        let mut command = self.bootstrapper.command(self.job)?;
        command.args(["--variant=extract", "--format=directory", "--mode", mode]);
        // Mount nothing, keep the packages, and have apt verify with our keyring instead of a guessed one.
        for step in ["chroot/mount", "cleanup/apt", "check/signed-by"] {
            command.args(["--skip", step]);
        }
        command.args(["--architectures", self.architecture, "--include", &packages.join(",")]);
        command.arg("--keyring").arg(&self.keyring).arg("--aptopt").arg(&self.options);
        if packages.iter().any(|package| NEWER_PACKAGES.contains(package)) {
            command.arg(format!("--setup-hook={}", add_newer_suite()));
        }
        self.job.run(command.arg(suite).arg(root).args(self.mirror.sources(suite)))
    }
}

/// A hook that adds [`NEWER_SUITE`], at the mirror of the tree's first source, for [`NEWER_PACKAGES`] alone.
fn add_newer_suite() -> String {
    let pin = |packages: &str, priority: i32| {
        format!("Package: {packages}\\nPin: release n={NEWER_SUITE}\\nPin-Priority: {priority}\\n\\n")
    };
    let pins = pin(&NEWER_PACKAGES.join(" "), 990) + &pin("*", -1);
    format!(
        "cd \"$1/etc/apt\" && mkdir -p preferences.d sources.list.d && printf '{pins}' >preferences.d/newer && \
         sed -n '1s/ {SUITE} / {NEWER_SUITE} /p' sources.list >sources.list.d/newer.list"
    )
}

fn is_unknown_key(error: &anyhow::Error) -> bool {
    let text = error.to_string();
    ["NO_PUBKEY", "Missing key", "is not signed"].iter().any(|sign| text.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_upstream_version_has_no_epoch_or_revision() {
        let extracted = [Control("Package: etcd-server\nVersion: 1:3.5.16+ds-4\n".to_owned())];
        assert_eq!(upstream_version(&extracted, "etcd-server").unwrap(), "3.5.16");
        assert!(upstream_version(&extracted, "etcd").is_err());
    }
}
