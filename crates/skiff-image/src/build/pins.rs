//! The conda-forge packages that skiff uses, pinned by file name and SHA-256. Those of Kubernetes
//! are in the stacks.

use anyhow::{Context, Result, ensure};
use skiff_spec::stack::{self, Stack};

pub const DEFAULT_KUBERNETES_VERSION: &str = stack::DEFAULT_VERSION;

/// The architecture of every package here, and conda's name for Linux on it.
pub const ARCHITECTURE: &str = "amd64";
pub const SUBDIR: &str = "linux-64";

#[derive(Clone, Copy)]
pub struct Package {
    pub file: &'static str,
    pub sha256: &'static str,
}

impl Package {
    /// The start of `name-version-build.conda`.
    pub fn name(&self) -> &'static str {
        self.file.rsplitn(3, '-').last().unwrap_or_default()
    }

    /// The middle of `name-version-build.conda`.
    pub fn version(&self) -> &'static str {
        self.file.rsplit('-').nth(1).unwrap_or_default()
    }
}

pub const COREDNS: Package = Package {
    file: "coredns-1.8.4-ha8f183a_0.tar.bz2",
    sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
};
pub const TRAEFIK: Package = Package {
    file: "traefik-3.7.1-h1266ff2_0.conda",
    sha256: "3b807f754028a8c3df7e3f3abc88c441b33dc6d85601ec14faaca91b106a448a",
};
pub const HELM: Package = Package {
    file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
    sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
};

/// A version of Kubernetes that has packages.
#[derive(Clone, Copy)]
pub struct Release {
    pub version: &'static str,
    pub client: Package,
    pub node: Package,
    pub server: Package,
}

impl Release {
    /// Newest first, one for each minor version.
    fn all() -> impl Iterator<Item = Self> {
        let pinned =
            |package: &'static stack::Package| Package { file: &package.file, sha256: &package.sha256 };
        Stack::all().iter().filter_map(move |stack| {
            let packages = stack.packages.get(ARCHITECTURE)?;
            Some(Self {
                version: &stack.version,
                client: pinned(&packages.client),
                node: pinned(&packages.node),
                server: pinned(&packages.server),
            })
        })
    }

    /// The release called `1.34.3`, `v1.34.3` or `1.34`; the default one for none.
    pub fn named(version: Option<&str>, architecture: &str) -> Result<Self> {
        ensure!(architecture == ARCHITECTURE, "there are no packages of Kubernetes for {architecture}");
        let exact = stack::exact_version(version)?;
        Self::all().find(|release| release.version == exact).with_context(|| {
            let known: Vec<_> = Self::all().map(|release| release.version).collect();
            format!("there are no packages for Kubernetes {exact}; choose one of {}", known.join(", "))
        })
    }

    /// The release with the same minor version as `version`.
    pub fn of_same_minor(version: &str, architecture: &str) -> Option<Self> {
        Self::all().find(|it| {
            architecture == ARCHITECTURE && stack::minor_of(it.version) == stack::minor_of(version)
        })
    }

    /// The release whose minor version is nearest to that of `version`.
    pub fn nearest(version: &str) -> Result<Self> {
        let minor = |version| stack::minor_of(version).unwrap_or(u32::MAX);
        let nearest = Self::all().min_by_key(|release| minor(release.version).abs_diff(minor(version)));
        nearest.context("no version of Kubernetes has packages")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pinned_patch_has_packages() {
        assert_eq!(Release::named(Some("1.33"), "amd64").unwrap().version, "v1.33.4");
        let error = Release::named(Some("1.33.5"), "amd64").err().unwrap().to_string();
        assert!(error.contains("v1.34.3, v1.33.4"), "{error}");
        assert_eq!(Release::of_same_minor("v1.32.0-rc.1", "amd64").unwrap().version, "v1.32.3");
        assert!(Release::of_same_minor("latest", "amd64").is_none());
        assert_eq!(Release::nearest("v1.27.0").unwrap().version, "v1.31.4");
    }
}
