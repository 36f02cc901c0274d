//! What the host's apt knows and can fetch: its options, its mirror, mmdebstrap and Debian's keyring.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use skiff_process::Reporter;

use super::Job;
use crate::{tree, variable};

pub const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";

/// `Acquire` options that are about the host's own indexes, or that would let a signature go unchecked.
const NOT_PASSED_ON: [&str; 7] =
    ["Allow", "Changelogs", "CompressionTypes", "GzipIndexes", "IndexTargets", "Languages", "cdrom"];

pub fn is_present() -> bool {
    ["apt-get", "dpkg-deb"].iter().all(|program| skiff_process::find(program).is_some())
}

/// An apt configuration that reaches the network as the host's does.
pub fn options(job: &Job<'_>) -> Result<String> {
    let dump = job.output(Command::new("apt-config").args(["dump", "Acquire"]))?;
    let ca_file = variable(&["SSL_CERT_FILE"]).map(|file| format!("Acquire::https::CaInfo \"{file}\";"));
    let ours = [
        "Acquire::Retries \"2\";",
        "Acquire::Languages \"none\";",
        "Dir::Etc::netrc \"/etc/apt/auth.conf\";",
        "Dir::Etc::netrcparts \"/etc/apt/auth.conf.d\";",
    ];
    let lines =
        ours.into_iter().chain(ca_file.as_deref()).chain(dump.lines().filter(|line| is_passed_on(line)));
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

fn is_passed_on(line: &str) -> bool {
    let option = line.strip_prefix("Acquire::").filter(|_| !line.ends_with(" \"\";"));
    option.is_some_and(|option| !NOT_PASSED_ON.iter().any(|prefix| option.starts_with(prefix)))
}

/// The address of the host's apt source with this Release label, such as `Debian`.
pub fn host_mirror(job: &Job<'_>, label: &str) -> Option<String> {
    let query = ["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", &format!("Label: {label}")];
    let found = job.output(Command::new("apt-get").args(query)).ok()?;
    found.lines().find(|address| address.starts_with("http")).map(str::to_owned)
}

/// A command that sees the proxy variables in the lower case that apt reads.
fn networked(program: impl Into<OsString>) -> Command {
    let mut command = Command::new(program.into());
    for name in ["http_proxy", "https_proxy", "no_proxy"] {
        command.envs(variable(&[name, &name.to_uppercase()]).map(|value| (name, value)));
    }
    // Its own process group lets an interrupt end the children too.
    command.env("LC_ALL", "C").process_group(0);
    command
}

/// mmdebstrap and Debian's keyring: the host's, or copies that its apt fetched without installing them.
pub struct Bootstrapper {
    fetched: PathBuf,
}

impl Bootstrapper {
    pub fn find(job: &Job<'_>) -> Result<Self> {
        let fetched = job.scratch("bootstrapper")?;
        let needs = [
            ("mmdebstrap", skiff_process::find("mmdebstrap").is_some()),
            ("debian-archive-keyring", is_on_host(KEYRING)),
        ];
        let missing: Vec<_> = needs.iter().filter(|(_, present)| !present).map(|(name, _)| *name).collect();
        if !missing.is_empty() {
            let names = missing.join(" ");
            job.detail(&format!("fetching {names}"));
            fetch(job, &missing, &fetched).with_context(|| {
                format!("cannot fetch {names}; install it with `apt-get install {names}`")
            })?;
        }
        Ok(Self { fetched })
    }

    pub fn keyring(&self) -> PathBuf {
        if is_on_host(KEYRING) { Path::new("/").join(KEYRING) } else { self.fetched.join(KEYRING) }
    }

    pub fn command(&self, job: &Job<'_>) -> Result<Command> {
        let script = self.fetched.join("usr/bin/mmdebstrap");
        if !script.exists() {
            return Ok(networked("mmdebstrap"));
        }
        // A host with only perl-base gets the rest of Perl among the fetched packages.
        let search_path = job.output(Command::new("perl").args(["-e", "print join qq(\\n), @INC"]))?;
        let modules = search_path.lines().map(|dir| self.fetched.join(dir.trim_start_matches('/')));
        let mut command = networked("perl");
        command.env("PERL5LIB", std::env::join_paths(modules)?).arg(script);
        Ok(command)
    }
}

fn is_on_host(path: &str) -> bool {
    Path::new("/").join(path).is_file()
}

/// Unpacks `packages`, and those of their dependencies that the host lacks, under `to`.
fn fetch(job: &Job<'_>, packages: &[&str], to: &Path) -> Result<()> {
    let state = job.scratch("apt")?;
    let (lists, archives) = (state.join("lists"), state.join("archives"));
    fs_err::create_dir_all(lists.join("partial"))?;
    fs_err::create_dir_all(archives.join("partial"))?;
    // The hooks would refresh or clean the host's own caches.
    let no_hooks = state.join("no-hooks.conf");
    fs_err::write(&no_hooks, "#clear APT::Update;\n#clear DPkg;\n")?;
    let apt = |own_lists: bool| {
        let mut apt = networked("apt-get");
        apt.args(["--yes", "-oDebug::NoLocking=1", "-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="]);
        apt.arg("--config-file").arg(&no_hooks).arg(format!("-oDir::Cache::archives={}", archives.display()));
        apt.args(own_lists.then(|| format!("-oDir::State::lists={}", lists.display())));
        apt
    };
    let download = |own_lists| {
        let only_download = ["install", "--download-only", "--reinstall", "--no-install-recommends"];
        job.run(apt(own_lists).args(only_download).args(packages))
    };
    if download(false).is_err() {
        // The host's lists are empty or stale. An unrelated source may fail, so the download decides.
        let updated = job.run(apt(true).arg("update"));
        download(true).map_err(|error| updated.err().unwrap_or(error))?;
    }
    debs_in(&archives)?
        .iter()
        .try_for_each(|deb| job.run(Command::new("dpkg-deb").arg("--extract").arg(deb).arg(to)))
}

/// The packages in `folder`, in order.
pub fn debs_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut debs = tree::children(folder)?;
    debs.retain(|path| path.extension().is_some_and(|extension| extension == "deb"));
    debs.sort();
    Ok(debs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_options_are_passed_on_but_not_those_that_skip_signatures() {
        assert!(is_passed_on(r#"Acquire::http::Proxy "http://proxy.example:3128";"#));
        assert!(is_passed_on(r#"Acquire::Check-Valid-Until "false";"#));
        assert!(!is_passed_on(r#"Acquire::AllowInsecureRepositories "1";"#));
        assert!(!is_passed_on(r#"Acquire::http "";"#));
    }
}
