//! Keeps the cache in front of registries that have a `hosts.toml` of the user's.
//!
//! containerd reads only one such file for a registry. So for each of the user's files that the cache can
//! follow, a copy that names the cache first is kept in a folder that containerd searches earlier.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use crate::http::Trust;
use crate::remote::Endpoint;
use crate::tree;

/// The user's files, which are never written to.
pub const USER_HOSTS: &str = "/etc/containerd/certs.d";
/// The copies. It comes first in containerd's `config_path`.
pub const CACHED_HOSTS: &str = "/run/skiff/cached.d";

const FILE: &str = "hosts.toml";

/// A `hosts.toml` with no more than the cache can follow: no client certificates and no headers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Routes {
    server: Option<String>,
    #[serde(default)]
    host: BTreeMap<Spanned<String>, Route>,
    ca: Option<PathBuf>,
    #[serde(default)]
    skip_verify: bool,
    #[serde(default)]
    capabilities: Vec<String>,
}

/// How one host is reached.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Route {
    #[serde(default)]
    capabilities: Vec<String>,
    ca: Option<PathBuf>,
    #[serde(default)]
    skip_verify: bool,
    #[serde(default)]
    override_path: bool,
}

impl Route {
    /// A host that lists no capabilities has them all.
    fn can(&self, what: &str) -> bool {
        self.capabilities.is_empty() || self.capabilities.iter().any(|it| it.eq_ignore_ascii_case(what))
    }

    /// The host at `address` as a source of `registry`'s images; none unless it serves a whole pull.
    fn endpoint(&self, address: &str, registry: &str, folder: &Path) -> Option<Endpoint> {
        let scheme = if address.contains("://") { "" } else { "https://" };
        let address = address.trim_end_matches('/');
        let version = if self.override_path || address.ends_with("/v2") { "" } else { "/v2" };
        let authorities = self.ca.iter().map(|file| folder.join(file)).collect();
        (self.can("pull") && self.can("resolve")).then(|| Endpoint {
            api: format!("{scheme}{address}{version}"),
            trust: Trust { authorities, anybody: self.skip_verify },
            mirror_of: Some(registry.to_owned()),
        })
    }
}

/// Where `text` sends pulls from `registry`; none if the cache cannot follow it.
///
/// containerd tries the hosts in the order of the file, and then the server.
fn endpoints_in(text: &str, registry: &str, folder: &Path) -> Option<Vec<Endpoint>> {
    let Routes { server, host, ca, skip_verify, capabilities } = toml::from_str(text).ok()?;
    let mut mirrors: Vec<_> = host.into_iter().collect();
    mirrors.sort_by_key(|(address, _)| address.span().start);
    let server = server.unwrap_or_else(|| Endpoint::of(registry).api);
    let to_server = Route { capabilities, ca, skip_verify, override_path: false };
    let routes =
        mirrors.iter().map(|(address, route)| (address.get_ref(), route)).chain([(&server, &to_server)]);
    routes.map(|(address, route)| route.endpoint(address, registry, folder)).collect()
}

/// `text` with the cache at `address` as its first host.
fn with_cache_first(text: &str, address: SocketAddr) -> String {
    let top: usize =
        text.split_inclusive('\n').take_while(|line| !line.trim_start().starts_with('[')).map(str::len).sum();
    let (settings, hosts) = text.split_at(top);
    format!("{settings}\n[host.\"http://{address}\"]\ncapabilities = [\"pull\", \"resolve\"]\n{hosts}")
}

pub struct Hosts {
    user: PathBuf,
    copies: PathBuf,
    cache: SocketAddr,
    refreshing: Mutex<()>,
}

impl Hosts {
    pub fn new(cache: SocketAddr) -> Self {
        Self { user: USER_HOSTS.into(), copies: CACHED_HOSTS.into(), cache, refreshing: Mutex::default() }
    }

    /// Where containerd would pull from `registry`; nowhere if the cache cannot go there.
    pub fn endpoints(&self, registry: &str) -> Vec<Endpoint> {
        // containerd looks for `host_port_` before `host:port`.
        let escaped = registry.rsplit_once(':').map(|(host, port)| format!("{host}_{port}_"));
        let mut folders =
            escaped.iter().map(String::as_str).chain([registry]).map(|name| self.user.join(name));
        let Some(folder) = folders.find(|folder| folder.exists()) else {
            return vec![Endpoint::of(registry)];
        };
        let text = std::fs::read_to_string(folder.join(FILE)).ok();
        text.and_then(|text| endpoints_in(&text, registry, &folder)).unwrap_or_default()
    }

    /// Brings the copies in line with the user's files.
    pub fn refresh(&self) -> Result<()> {
        let _alone = self.refreshing.lock().unwrap_or_else(PoisonError::into_inner);
        let wanted: BTreeMap<_, _> =
            names_in(&self.user).filter_map(|name| self.copy_of(&name).map(|text| (name, text))).collect();
        for stale in names_in(&self.copies).filter(|name| !wanted.contains_key(name)) {
            tree::remove(&self.copies.join(stale))?;
        }
        wanted.iter().try_for_each(|(name, text)| self.write_copy(name, text))
    }

    /// The user's `_default` gets no copy, which would hide their files that have none.
    fn copy_of(&self, name: &str) -> Option<String> {
        let folder = self.user.join(name);
        let text = std::fs::read_to_string(folder.join(FILE)).ok().filter(|_| name != "_default")?;
        endpoints_in(&text, name, &folder)?;
        Some(with_cache_first(&text, self.cache)).filter(|copy| copy.parse::<toml::Table>().is_ok())
    }

    fn write_copy(&self, name: &str, text: &str) -> Result<()> {
        let (original, copy) = (self.user.join(name), self.copies.join(name));
        fs_err::create_dir_all(&copy)?;
        // The file may name its authority by a relative path.
        for beside in names_in(&original).filter(|it| it != FILE && !copy.join(it).is_symlink()) {
            fs_err::os::unix::fs::symlink(original.join(&beside), copy.join(&beside))?;
        }
        let mut file = tempfile::NamedTempFile::new_in(&copy)?;
        file.write_all(text.as_bytes())?;
        Ok(file.persist(copy.join(FILE)).map(drop)?)
    }

    /// Refreshes whenever one of the user's files changes, for ever.
    #[cfg(target_os = "linux")]
    pub fn follow(&self) -> Result<()> {
        use anyhow::Context;
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

        let watcher = inotify::init(CreateFlags::CLOEXEC).context("cannot watch the hosts files")?;
        let changes = WatchFlags::CLOSE_WRITE | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        loop {
            let inside = names_in(&self.user).map(|name| self.user.join(name));
            for folder in self.user.ancestors().take(2).map(Path::to_owned).chain(inside) {
                // One that is missing is watched once its parent reports it.
                let _ = inotify::add_watch(&watcher, folder, changes);
            }
            self.refresh().unwrap_or_else(|error| eprintln!("{error:#}"));
            rustix::io::retry_on_intr(|| rustix::io::read(&watcher, &mut [0; 4096]))?;
        }
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_MIRRORS: &str = "server = 'http://origin.example'\n\
        [host.\"z.example/\"]\nca = 'ca.crt'\n[host.'http://a.example/v2/team']\noverride_path = true";

    fn apis(text: &str) -> Option<Vec<String>> {
        Some(endpoints_in(text, "example.com", Path::new("/dir"))?.into_iter().map(|it| it.api).collect())
    }

    #[test]
    fn hosts_are_tried_in_the_order_of_the_file() {
        let expected = ["https://z.example/v2", "http://a.example/v2/team", "http://origin.example/v2"];
        assert_eq!(apis(TWO_MIRRORS).unwrap(), expected);
        assert_eq!(apis("").unwrap(), ["https://example.com/v2"]);
        let copy = with_cache_first(TWO_MIRRORS, ([127, 0, 0, 1], 6446).into());
        assert_eq!(apis(&copy).unwrap(), [&["http://127.0.0.1:6446/v2"], &expected[..]].concat());
    }

    #[test]
    fn comments_and_spaces_do_not_change_the_order() {
        let text = "# [host.'a.example']\n[ host . 'z.example' ]\n[host.'a.example']";
        assert_eq!(apis(text).unwrap()[..2], ["https://z.example/v2", "https://a.example/v2"]);
    }

    #[test]
    fn every_host_must_both_pull_and_resolve() {
        assert_eq!(apis("[host.'a.example']\ncapabilities = ['pull']"), None);
        assert_eq!(apis("capabilities = ['push']\n[host.'a.example']"), None);
        for capabilities in ["[]", "['Pull', 'RESOLVE']"] {
            assert!(apis(&format!("[host.'a.example']\ncapabilities = {capabilities}")).is_some());
        }
    }

    #[test]
    fn a_file_with_credentials_is_left_to_containerd() {
        assert_eq!(apis("[host.'a.example']\nclient = 'me.pem'"), None);
        assert_eq!(apis("[host.'a.example'.header]\nauthorization = 'Basic eDp5'"), None);
    }
}
