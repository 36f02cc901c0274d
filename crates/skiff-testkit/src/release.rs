//! The released skiff, built from git, and the node image that it builds.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Cmd, Host, cache_dir, seconds};

const COMMIT: &str = "06780c6";

/// The released skiff in one host, where it and today's skiff share a cache of that host's own.
pub struct Release {
    binary: PathBuf,
}

impl Release {
    /// Builds what is not in the test cache yet, outside the host.
    pub fn install(host: &mut Host) -> Self {
        Self::install_for(host, "1.34")
    }

    /// Likewise, with the release's image for that version of Kubernetes.
    pub fn install_for(host: &mut Host, version: &str) -> Self {
        let dir = cache_dir().join("released").join(COMMIT);
        fs_err::create_dir_all(&dir).unwrap();
        let lock = std::fs::File::create(dir.join("lock")).unwrap();
        lock.lock().unwrap();
        let binary = dir.join("skiff");
        if !binary.exists() {
            build(&dir, &binary);
        }
        let build_image = Cmd::from(Command::new(&binary))
            .args(["build", "node-image", "--kubernetes-version", version])
            .env_remove("SKIFF_HOME");
        build_image.env("XDG_CACHE_HOME", dir.join("cache")).deadline(seconds(1800)).ok();
        host.use_own_cache(&dir.join("cache"));
        Self { binary }
    }

    /// A command of the released skiff, on the cluster `test`.
    pub fn skiff(&self, host: &Host, args: &[&str]) -> Cmd {
        host.command(&self.binary).args(args).env("SKIFF_CLUSTER_NAME", "test").deadline(seconds(900))
    }
}

fn build(dir: &Path, binary: &Path) {
    let work = tempfile::tempdir_in(dir).unwrap();
    let repository = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let run = |program: &str| Cmd::from(Command::new(program)).dir(work.path()).deadline(seconds(3600));
    let archive = work.path().join("source.tar");
    let exported = run("git").args(["-C", repository, "archive", COMMIT, "--output"]).arg(&archive).run();
    assert!(
        exported.success(),
        "this test needs the commit {COMMIT}; try `git fetch --unshallow`: {exported}"
    );
    run("tar").arg("-xf").arg(&archive).ok();
    run(env!("CARGO")).args(["build", "--locked", "--bin=skiff", "--target-dir=target"]).ok();
    fs_err::rename(work.path().join("target/debug/skiff"), binary).unwrap();
}
