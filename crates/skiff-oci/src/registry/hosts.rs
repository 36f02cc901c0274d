//! Keeps the node's registry in front of registries that have a `hosts.toml` of the user's.
//!
//! containerd reads only one such file for a registry. So for each of the user's files, a copy that names the
//! node's registry first is kept in a folder that containerd searches earlier.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde::Deserialize;
use skiff_containerd::Config;
use skiff_spec::layout;
use toml::Spanned;

use crate::http::Trust;
use crate::remote::Endpoint;
use crate::tree;

/// The user's files, which are never written to.
pub const USER_HOSTS: &str = "/etc/containerd/certs.d";
/// The copies. It comes first in containerd's `config_path`.
pub const CACHED_HOSTS: &str = "/run/skiff/cached.d";
/// Sends every other registry's pulls to the node's. It comes last.
pub const OWN_HOSTS: &str = "/run/skiff/certs.d";

const FILE: &str = "hosts.toml";
/// The folder for registries that have none of their own.
const DEFAULT: &str = "_default";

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
            trust: Trust { authorities, skip_verify: self.skip_verify },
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

/// `text` with the node's registry as its first host.
fn with_own_registry_first(text: &str) -> String {
    let is_host = |line: &str| line.replace([' ', '\t', '"', '\''], "").starts_with("[host");
    let top: usize = text.split_inclusive('\n').take_while(|line| !is_host(line)).map(str::len).sum();
    let (settings, hosts) = text.split_at(top);
    let own = format!("[host.\"http://127.0.0.1:{}\"]", layout::REGISTRY_PORT);
    format!("{settings}\n{own}\ncapabilities = [\"pull\", \"resolve\"]\n{hosts}")
}

/// What containerd makes of a folder in Docker's layout, which has certificates and no `hosts.toml`.
fn from_certificates(folder: &Path) -> String {
    let ending = |end: &'static str| names_in(folder).filter(move |name| name.ends_with(end));
    let authorities: Vec<_> = ending(".crt").collect();
    let with_key = |cert: String| {
        let key = format!("{}.key", cert.trim_end_matches(".cert"));
        vec![cert, if folder.join(&key).exists() { key } else { String::new() }]
    };
    let clients: Vec<_> = ending(".cert").map(with_key).collect();
    let mut settings = toml::Table::new();
    settings.extend((!authorities.is_empty()).then(|| ("ca".to_owned(), authorities.into())));
    settings.extend((!clients.is_empty()).then(|| ("client".to_owned(), clients.into())));
    settings.to_string()
}

/// The user's folders in containerd's `config_path`; none if it has `mirrors` instead.
fn user_roots() -> Option<Vec<PathBuf>> {
    // A config that cannot be read is for containerd to report.
    let config = Config::read().ok()?;
    let users = config.hosts_dirs()?.into_iter().filter(|path| ![CACHED_HOSTS, OWN_HOSTS].contains(path));
    Some(users.map(PathBuf::from).collect())
}

/// Each registry's folder, by its name. A root's `_default` hides the later roots.
fn user_folders(roots: &[PathBuf]) -> BTreeMap<String, PathBuf> {
    let mut folders = BTreeMap::new();
    for root in roots {
        for name in names_in(root).filter(|name| root.join(name).is_dir()) {
            folders.entry(name.clone()).or_insert_with(|| root.join(name));
        }
        if folders.contains_key(DEFAULT) {
            break;
        }
    }
    folders
}

#[derive(Default)]
pub struct Hosts {
    refreshing: Mutex<()>,
}

impl Hosts {
    /// Where containerd would pull from `registry`; nowhere if the cache cannot go there.
    pub fn endpoints(&self, registry: &str) -> Vec<Endpoint> {
        let Some(folders) = user_roots().as_deref().map(user_folders) else { return Vec::new() };
        // containerd looks for `host_port_` before `host:port`.
        let escaped = registry.rsplit_once(':').map(|(host, port)| format!("{host}_{port}_"));
        let mut names = escaped.iter().map(String::as_str).chain([registry, DEFAULT]);
        let Some(folder) = names.find_map(|name| folders.get(name)) else {
            return vec![Endpoint::of(registry)];
        };
        let text = std::fs::read_to_string(folder.join(FILE)).ok();
        text.and_then(|text| endpoints_in(&text, registry, folder)).unwrap_or_default()
    }

    /// Brings the copies in line with the user's files.
    pub fn refresh(&self) -> Result<()> {
        let _alone = self.refreshing.lock().unwrap_or_else(PoisonError::into_inner);
        let (copies, wanted) = (Path::new(CACHED_HOSTS), user_folders(&user_roots().unwrap_or_default()));
        for stale in names_in(copies).filter(|name| !wanted.contains_key(name)) {
            tree::remove(&copies.join(stale))?;
        }
        wanted.iter().try_for_each(|(name, original)| write_copy(original, &copies.join(name)))
    }

    /// Refreshes whenever one of the user's files changes, for ever.
    #[cfg(target_os = "linux")]
    pub fn follow(&self) -> Result<()> {
        use anyhow::Context;
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

        let watcher = inotify::init(CreateFlags::CLOEXEC).context("cannot watch the hosts files")?;
        let changes = WatchFlags::CLOSE_WRITE | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        loop {
            let roots = user_roots().unwrap_or_default();
            let outer = roots.iter().flat_map(|root| root.ancestors().take(2));
            let outer = outer.chain(Path::new(layout::CONTAINERD_CONFIG).parent()).map(Path::to_owned);
            for folder in outer.chain(user_folders(&roots).into_values()) {
                // One that is missing is watched once its parent reports it.
                let _ = inotify::add_watch(&watcher, folder, changes);
            }
            self.refresh().unwrap_or_else(|error| tracing::warn!("{error:#}"));
            rustix::io::retry_on_intr(|| rustix::io::read(&watcher, &mut [0; 4096]))?;
        }
    }
}

fn write_copy(original: &Path, copy: &Path) -> Result<()> {
    let text = std::fs::read_to_string(original.join(FILE)).unwrap_or_else(|_| from_certificates(original));
    // What is wrong with the user's file is for containerd to report.
    let text =
        Some(with_own_registry_first(&text)).filter(|it| it.parse::<toml::Table>().is_ok()).unwrap_or(text);
    fs_err::create_dir_all(copy)?;
    // The file may name certificates by a relative path.
    for beside in names_in(original).filter(|it| it != FILE && !copy.join(it).is_symlink()) {
        fs_err::os::unix::fs::symlink(original.join(&beside), copy.join(&beside))?;
    }
    let mut file = tempfile::NamedTempFile::new_in(copy)?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(copy.join(FILE)).map(drop)?)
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
        let copy = with_own_registry_first(TWO_MIRRORS);
        assert_eq!(apis(&copy).unwrap(), [&["http://127.0.0.1:6446/v2"], &expected[..]].concat());
    }

    #[test]
    fn the_copy_of_a_file_with_credentials_keeps_them() {
        let text = "client = [\n['a.cert', 'a.key'],\n]\n[header]\nx = 'y'\n[ 'host' . 'a.example' ]\n";
        let mut copy: toml::Table = with_own_registry_first(text).parse().unwrap();
        assert!(copy["host"].as_table_mut().unwrap().remove("http://127.0.0.1:6446").is_some());
        assert_eq!(copy, text.parse().unwrap());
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
