//! What belongs together for each minor version of Kubernetes, from the files in `stacks/`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// The newest version that the tests run.
pub const DEFAULT_VERSION: &str = "v1.34.3";
/// Stands for the newest stack's version.
pub const LATEST: &str = "latest";
/// kubeadm reads v1beta3 from here on.
const OLDEST_MINOR: u32 = 23;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Stack {
    /// What the minor version alone stands for: the newest patch with packages, or else the newest published one.
    pub version: String,
    /// The `apiVersion` of kubeadm's documents. kind switches at the same minor, so patches match in both alike.
    pub kubeadm_api: String,
    /// The `version` of the config of containerd 2.
    pub containerd_config: i64,
    /// The tag of the pause image that kubeadm asks for.
    pub pause: String,
    /// The `kindest/node` images, newest first. Each holds amd64 and arm64.
    pub published: Vec<Published>,
    /// The conda-forge packages of `version`, by architecture.
    #[serde(default)]
    pub packages: BTreeMap<String, Packages>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Published {
    pub version: String,
    pub digest: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Packages {
    pub client: Package,
    pub node: Package,
    pub server: Package,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub file: String,
    pub sha256: String,
}

static STACKS: LazyLock<Vec<Stack>> = LazyLock::new(|| {
    let files: &[&str] = include!(concat!(env!("OUT_DIR"), "/stacks.rs"));
    let mut stacks: Vec<Stack> =
        files.iter().map(|text| toml::from_str(text).expect("the tests read every stack")).collect();
    stacks.sort_by_key(|stack| Reverse(stack.minor()));
    stacks
});

impl Stack {
    /// Newest first.
    pub fn all() -> &'static [Self] {
        &STACKS
    }

    pub fn newest() -> &'static Self {
        &STACKS[0]
    }

    /// The stack of `minor`, if it has a file.
    pub fn of(minor: u32) -> Option<&'static Self> {
        STACKS.iter().find(|stack| stack.minor() == minor)
    }

    /// The stack of `minor`; for a newer one the newest, and for an older one the oldest.
    pub fn nearest(minor: u32) -> &'static Self {
        STACKS.iter().min_by_key(|stack| stack.minor().abs_diff(minor)).unwrap_or(Self::newest())
    }

    pub fn minor(&self) -> u32 {
        minor_of(&self.version).unwrap_or_default()
    }

    pub fn digest_of(&self, version: &str) -> Option<&str> {
        self.published.iter().find(|image| image.version == version).map(|image| image.digest.as_str())
    }
}

/// 34 for `v1.34.3`, `1.34` or `v1.34.0-rc.1`.
pub fn minor_of(version: &str) -> Option<u32> {
    let minor = version.strip_prefix('v').unwrap_or(version).strip_prefix("1.")?.split('.').next()?;
    is_number(minor).then(|| minor.parse().ok())?
}

/// The minor of a version that skiff can run.
pub fn supported_minor(version: &str) -> Result<u32> {
    let minor = minor_of(version).with_context(|| not_a_version(version))?;
    ensure!(minor >= OLDEST_MINOR, "Kubernetes {version} is too old; use 1.{OLDEST_MINOR} or newer");
    Ok(minor)
}

/// The whole version, such as `v1.34.3`, that a user means by `1.34`, `1.34.3` or `latest`; the default for none.
pub fn exact_version(asked: Option<&str>) -> Result<String> {
    let asked = asked.unwrap_or(DEFAULT_VERSION);
    if asked == LATEST {
        return Ok(Stack::newest().version.clone());
    }
    let minor = supported_minor(asked)?;
    match (asked.splitn(3, '.').nth(2), Stack::of(minor)) {
        (Some(patch), _) => {
            let (number, prerelease) = patch.split_once('-').unwrap_or((patch, "0"));
            let is_word =
                |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
            ensure!(is_number(number) && prerelease.split('.').all(is_word), not_a_version(asked));
            Ok(format!("v1.{minor}.{patch}"))
        }
        (None, Some(stack)) => Ok(stack.version.clone()),
        (None, None) => {
            ensure!(
                minor > Stack::newest().minor(),
                "skiff knows no patch version of Kubernetes {asked}; give one for which kind published an image, \
                 or choose from `skiff get versions`"
            );
            Ok(format!("v1.{minor}.0"))
        }
    }
}

/// What to tell the user about a version that is newer than every stack.
pub fn note_if_unknown(version: &str) -> Option<String> {
    let newest = Stack::newest().minor();
    (minor_of(version)? > newest).then(|| {
        format!("Kubernetes {version} is newer than this skiff knows; setting it up like 1.{newest}")
    })
}

fn is_number(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_digit())
        && (text == "0" || !text.starts_with('0'))
}

fn not_a_version(text: &str) -> String {
    format!(
        "{text:?} is not a Kubernetes version, such as 1.34, v1.34.3 or {LATEST}; see `skiff get versions`"
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn every_stack_is_whole_and_no_minor_is_missing() {
        let is_sha256 = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        for (stack, minor) in Stack::all().iter().zip((0..=Stack::newest().minor()).rev()) {
            assert_eq!(stack.minor(), minor);
            assert!(stack.digest_of(&stack.version).is_some() && stack.containerd_config >= 3, "{stack:?}");
            for image in &stack.published {
                assert_eq!(minor_of(&image.version), Some(minor));
                assert!(image.digest.strip_prefix("sha256:").is_some_and(is_sha256), "{image:?}");
            }
            for package in stack.packages.values().flat_map(|it| [&it.client, &it.node, &it.server]) {
                let of_version = package.file.contains(&format!("-{}-", &stack.version[1..]));
                assert!(of_version && is_sha256(&package.sha256), "{package:?}");
            }
        }
        let packaged = Stack::all().iter().find(|stack| !stack.packages.is_empty()).unwrap();
        assert_eq!(packaged.version, DEFAULT_VERSION);
    }

    #[test]
    fn a_version_may_lack_its_v_or_its_patch() {
        let newest = Stack::newest();
        for (asked, exact) in [
            ("1.33", "v1.33.4"),
            ("v1.33", "v1.33.4"),
            ("1.33.5", "v1.33.5"),
            ("v1.29.14", "v1.29.14"),
            ("1.37.0-rc.1", "v1.37.0-rc.1"),
            ("1.99", "v1.99.0"),
            ("latest", &newest.version),
        ] {
            assert_eq!(exact_version(Some(asked)).unwrap(), exact);
        }
        for asked in
            ["", "1", "1.3", "1.29", "2.0", "1.+34", "1.034", "1.34.", "1.34.x", "1.34.3@sha256:0", "vv1.34"]
        {
            assert!(exact_version(Some(asked)).is_err(), "{asked}");
        }
    }

    #[test]
    fn an_unknown_minor_gets_the_nearest_stack() {
        assert_eq!(Stack::nearest(99).minor(), Stack::newest().minor());
        assert_eq!(Stack::nearest(23).minor(), 31);
        assert!(note_if_unknown("v1.99.0").is_some() && note_if_unknown(&Stack::newest().version).is_none());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_exact_version_stands_for_itself(asked in "v?1\\.[0-9]{1,2}(\\.[0-9é]{0,2}(-[a-z.]{0,3})?)?") {
            if let Ok(exact) = exact_version(Some(&asked)) {
                prop_assert_eq!(exact_version(Some(&exact)).unwrap(), exact);
            }
        }
    }
}
