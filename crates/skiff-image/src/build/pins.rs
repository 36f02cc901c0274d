//! The conda-forge packages that skiff uses, pinned by file name and SHA-256.

use anyhow::{Context, Result};

pub const DEFAULT_KUBERNETES_VERSION: &str = RELEASES[0].version;

/// The architecture of every package here, and conda's name for Linux on it.
pub const ARCHITECTURE: &str = "amd64";
pub const SUBDIR: &str = "linux-64";

pub struct Package {
    pub file: &'static str,
    pub sha256: &'static str,
}

impl Package {
    /// The middle of `name-version-build.conda`.
    pub fn version(&self) -> &'static str {
        self.file.rsplit('-').nth(1).unwrap_or_default()
    }
}

pub struct Release {
    pub version: &'static str,
    pub client: Package,
    pub node: Package,
    pub server: Package,
}

/// Newest first, one for each minor version.
pub const RELEASES: &[Release] = &[
    Release {
        version: "v1.34.3",
        client: Package {
            file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
            sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        },
        node: Package {
            file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
            sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        },
        server: Package {
            file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
            sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        },
    },
    Release {
        version: "v1.33.4",
        client: Package {
            file: "kubernetes-client-1.33.4-hc050d84_0.conda",
            sha256: "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1",
        },
        node: Package {
            file: "kubernetes-node-1.33.4-hc050d84_0.conda",
            sha256: "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
        },
        server: Package {
            file: "kubernetes-server-1.33.4-hc050d84_0.conda",
            sha256: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
        },
    },
    Release {
        version: "v1.32.3",
        client: Package {
            file: "kubernetes-client-1.32.3-h6d84b8b_0.conda",
            sha256: "387729132844fb0c71fce73adeb1502a05d52b1ec94299d3794b7d842e96cc0c",
        },
        node: Package {
            file: "kubernetes-node-1.32.3-h6d84b8b_0.conda",
            sha256: "063ee1d817ee574d52bc037651c96b7dcb7c832fc228fb705bc52a88fec86786",
        },
        server: Package {
            file: "kubernetes-server-1.32.3-h6d84b8b_0.conda",
            sha256: "2eef4c59ad4505b7b42c3e5aff72bb62fffa1d1c58f8ed8c90a339ff5f58cf6d",
        },
    },
    Release {
        version: "v1.31.4",
        client: Package {
            file: "kubernetes-client-1.31.4-h6d84b8b_0.conda",
            sha256: "88cc0f8eec6115f9139d5d30ebad3f3e1c67480bb327ace3e45e1853258b5a56",
        },
        node: Package {
            file: "kubernetes-node-1.31.4-h6d84b8b_0.conda",
            sha256: "9e274292d2ea18eafc4901e1343a4efd36bb8ed441d2cdd24498a3ec4d421006",
        },
        server: Package {
            file: "kubernetes-server-1.31.4-h6d84b8b_0.conda",
            sha256: "ff4ff75dcfa1b8642d89129c31eca5b10898364553d1e4a8815766a5e8a636f8",
        },
    },
];

pub const COREDNS: Package = Package {
    file: "coredns-1.8.4-ha8f183a_0.tar.bz2",
    sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
};
pub const HELM: Package = Package {
    file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
    sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
};
pub const TRAEFIK: Package = Package {
    file: "traefik-3.6.12-h1266ff2_0.conda",
    sha256: "80090d7522f2fb97a6d61cef853fab8e1dfda0155fb85447832831e23c0c91d8",
};

impl Release {
    /// The release called `1.34.3`, `v1.34.3` or `1.34`; the default one for none.
    pub fn named(version: Option<&str>) -> Result<&'static Self> {
        let asked = version.unwrap_or(DEFAULT_KUBERNETES_VERSION);
        let plain = asked.strip_prefix('v').unwrap_or(asked);
        let matches =
            |release: &&Self| release.version[1..] == *plain || minor(release.version) == Some(plain);
        RELEASES.iter().find(matches).with_context(|| {
            let known: Vec<_> = RELEASES.iter().map(|release| release.version).collect();
            format!(
                "there are no packages for Kubernetes {asked}; choose one of {}, or name a node image with --image",
                known.join(", ")
            )
        })
    }

    /// The release with the same minor version as `version`.
    pub fn of_same_minor(version: &str) -> Option<&'static Self> {
        RELEASES.iter().find(|release| minor(release.version) == minor(version))
    }
}

/// `1.34` for `v1.34.3`.
fn minor(version: &str) -> Option<&str> {
    let version = version.strip_prefix('v').unwrap_or(version);
    version.match_indices('.').nth(1).map(|(end, _)| &version[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_may_lack_its_v_or_its_patch() {
        for asked in ["1.33.4", "v1.33.4", "1.33", "v1.33"] {
            assert_eq!(Release::named(Some(asked)).unwrap().version, "v1.33.4");
        }
        for asked in ["1.33.5", "1.3", "1", "", "latest"] {
            let error = Release::named(Some(asked)).err().unwrap().to_string();
            assert!(error.contains("v1.34.3, v1.33.4"), "{error}");
        }
        assert_eq!(Release::of_same_minor("v1.32.0-rc.1").unwrap().version, "v1.32.3");
        assert!(Release::of_same_minor("latest").is_none());
    }
}
