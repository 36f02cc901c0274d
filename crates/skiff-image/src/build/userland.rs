//! Turns unpacked Debian packages into a node's tree, doing what their maintainer scripts would have done.

use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use anyhow::Result;
use skiff_spec::layout;
use walkdir::WalkDir;

use super::debian::Installed;
use crate::tree;

/// Debian's essential packages, then what a node and the people who look into one need.
const NODE_PACKAGES: &str = "base-files base-passwd bash bsdutils coreutils dash debianutils diffutils dpkg \
    findutils grep gzip hostname init-system-helpers libc-bin mawk ncurses-base ncurses-bin perl-base sed \
    sysvinit-utils tar util-linux \
    apt ca-certificates conntrack containerd containernetworking-plugins curl e2fsprogs etcd-client ethtool \
    fuse-overlayfs iproute2 ipset iptables jq kmod mount netbase nfs-common nftables open-iscsi passt pigz procps \
    runc systemd-standalone-sysusers systemd-standalone-tmpfiles";

/// Packages for the system images, which dpkg is not told about.
const IMAGE_PACKAGES: [&str; 3] = ["busybox-static", "catatonit", "etcd-server"];

#[rustfmt::skip]
const UNWANTED: &[&str] = &[
    // Documentation and translations.
    "usr/share/bash-completion", "usr/share/info", "usr/share/lintian", "usr/share/locale", "usr/share/man",
    "usr/share/zsh",
    // A node runs no init scripts and no udev, and skiff writes containerd's config.
    "dev", "etc/containerd", "etc/default/etcd", "etc/init.d", "run", "usr/bin/systemd-hwdb", "usr/bin/udevadm",
    "usr/lib/systemd/systemd-udevd", "usr/lib/udev", "usr/libexec/podman",
    // Programs for the tests of containerd and runc.
    "usr/lib/cni/cni-bridge-fp", "usr/lib/containerd", "usr/sbin/fs-idmap", "usr/sbin/pidfd-kill", "usr/sbin/recvtty",
    "usr/sbin/remap-rootfs", "usr/sbin/sd-helper", "usr/sbin/seccompagent",
];

const LIBRARY_FOLDERS: [&str; 2] = ["usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu"];
/// iconv's tables for character sets other than Unicode's, and udev's library.
const UNWANTED_LIBRARIES: &[&str] = &["gconv", "systemd"];

/// The accounts that rpcbind and nfs-common would have added.
const NFS_USERS: &str = "_rpc:*:100:65534::/run/rpcbind:/usr/sbin/nologin
statd:*:101:65534::/var/lib/nfs:/usr/sbin/nologin
";

const DIRECTORIES: &str = "dev etc/containerd home media mnt opt proc root run/lock srv sys \
    usr/lib/modules usr/local/bin usr/local/sbin usr/local/share/ca-certificates usr/share/man/man1 \
    var/cache/apt/archives/partial var/lib/apt/lists/partial var/lib/dpkg/alternatives var/lib/dpkg/updates \
    var/log";

/// Files that packages ship as templates, and where they belong.
const TEMPLATES: [(&str, &str); 5] = [
    ("usr/share/base-passwd/passwd.master", "etc/passwd"),
    ("usr/share/base-passwd/group.master", "etc/group"),
    ("usr/share/base-files/profile", "etc/profile"),
    ("usr/share/base-files/dot.bashrc", "root/.bashrc"),
    ("usr/share/libc-bin/nsswitch.conf", "etc/nsswitch.conf"),
];

pub const CA_BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";

pub fn packages() -> Vec<&'static str> {
    NODE_PACKAGES.split_whitespace().chain(IMAGE_PACKAGES).collect()
}

/// Whether a package's file at `path` is unpacked. Of the documentation, only the licences are.
pub fn is_wanted(path: &Path) -> bool {
    let is_under = |path: &Path, folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    if let Ok(inside) = path.strip_prefix("usr/share/doc") {
        return inside.iter().nth(1).is_none_or(|name| name == "copyright");
    }
    let mut libraries = LIBRARY_FOLDERS.iter().filter_map(|folder| path.strip_prefix(folder).ok());
    !is_under(path, UNWANTED) && !libraries.any(|inside| is_under(inside, UNWANTED_LIBRARIES))
}

pub fn iptables_commands() -> impl Iterator<Item = String> {
    let actions = ["", "-save", "-restore"];
    ["iptables", "ip6tables"].into_iter().flat_map(move |family| actions.map(|it| format!("{family}{it}")))
}

/// Writes the bundle of trusted roots, and the list from which `update-ca-certificates` writes it again.
pub fn trust_roots(root: &Path) -> Result<()> {
    let shipped = root.join("usr/share/ca-certificates");
    let (mut list, mut bundle) = (String::new(), String::new());
    for found in WalkDir::new(&shipped).sort_by_file_name() {
        let found = found?;
        if found.file_type().is_file() {
            list += &format!("{}\n", found.path().strip_prefix(&shipped)?.display());
            bundle += &format!("{}\n", fs_err::read_to_string(found.path())?.trim_end());
        }
    }
    write(root, "etc/ca-certificates.conf", &list)?;
    write(root, CA_BUNDLE, &bundle)
}

pub fn configure(root: &Path, installed: &Installed) -> Result<()> {
    for directory in DIRECTORIES.split_whitespace().chain([layout::MANIFESTS, layout::CNI_CONF_DIR]) {
        make_directory(root, directory)?;
    }
    for (template, path) in TEMPLATES {
        write(root, path, &fs_err::read_to_string(root.join(template))?)?;
    }
    write(root, "etc/passwd", &(fs_err::read_to_string(root.join("etc/passwd"))? + NFS_USERS))?;
    let iptables = iptables_commands().map(|command| (format!("usr/sbin/{command}"), "xtables-nft-multi"));
    let alternatives = [("usr/bin/awk", "mawk"), ("usr/bin/which", "which.debianutils")];
    let links = alternatives.into_iter().chain([("etc/mtab", "../proc/self/mounts"), ("var/run", "../run")]);
    for (path, target) in links.map(|(path, target)| (path.to_owned(), target)).chain(iptables) {
        make_parent(root, &path)?;
        tree::remove(&root.join(&path))?;
        fs_err::os::unix::fs::symlink(target, root.join(path))?;
    }
    for path in ["etc/hostname", "etc/resolv.conf", "etc/environment", "etc/fstab"] {
        write(root, path, "")?;
    }
    write(root, "etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")?;
    record_packages(root, installed)
}

/// Writes dpkg's database and apt's sources, so that `apt-get install` works in a node.
fn record_packages(root: &Path, installed: &Installed) -> Result<()> {
    let mut status = String::new();
    for package in installed.packages.iter().filter(|package| !IMAGE_PACKAGES.contains(&package.name())) {
        status += &package.dpkg_status();
        write(root, &format!("var/lib/dpkg/info/{}.list", package.name()), "")?;
    }
    write(root, "var/lib/dpkg/status", &status)?;
    write(root, "etc/apt/sources.list", &installed.sources)
}

/// Gives every file to the calling user, with modes that neither the umask nor a set-id bit has a say in.
pub fn normalize(root: &Path) -> Result<()> {
    let owner = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    for found in WalkDir::new(root) {
        let found = found?;
        let metadata = found.metadata()?;
        if (metadata.uid(), metadata.gid()) != owner {
            lchown(found.path(), Some(owner.0), Some(owner.1))?;
        }
        if !metadata.is_symlink() {
            tree::set_mode(found.path(), if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 })?;
        }
    }
    let special = [("tmp", 0o1777), ("var/tmp", 0o1777), ("root", 0o700)];
    special.into_iter().try_for_each(|(path, mode)| tree::set_mode(&root.join(path), mode))
}

pub fn make_directory(root: &Path, path: &str) -> Result<std::path::PathBuf> {
    let directory = root.join(tree::resolve(root, Path::new(path))?.path);
    fs_err::create_dir_all(&directory)?;
    Ok(directory)
}

fn make_parent(root: &Path, path: &str) -> Result<()> {
    path.rsplit_once('/').map_or(Ok(()), |(parent, _)| make_directory(root, parent).map(drop))
}

pub fn write(root: &Path, path: &str, text: &str) -> Result<()> {
    make_parent(root, path)?;
    tree::remove(&root.join(path))?;
    Ok(fs_err::write(root.join(path), text)?)
}
