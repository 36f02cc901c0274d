//! The root causes that skiff can name.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! causes {
    ($($variant:ident = $id:literal,)*) => {
        /// A root cause. All but [`Cause::Unknown`] have a file in the catalogue, named after the id.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Cause {
            $(#[serde(rename = $id)] $variant,)*
        }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The id that users and scripts see, such as `port-in-use`.
            pub const fn id(self) -> &'static str {
                match self {
                    $(Self::$variant => $id,)*
                }
            }
        }
    };
}

causes! {
    BadClusterConfig = "bad-cluster-config",
    CertTimeInvalid = "cert-time-invalid",
    CgroupControllerMissing = "cgroup-controller-missing",
    CgroupDriverMismatch = "cgroup-driver-mismatch",
    CgroupVersionMismatch = "cgroup-version-mismatch",
    CgroupnsUnavailable = "cgroupns-unavailable",
    CniPluginMissing = "cni-plugin-missing",
    ConntrackMaxReadonly = "conntrack-max-readonly",
    DiskFull = "disk-full",
    DnsLoop = "dns-loop",
    FirewallBlocking = "firewall-blocking",
    InotifyLimit = "inotify-limit",
    InsufficientPrivilege = "insufficient-privilege",
    InvalidHostname = "invalid-hostname",
    IptablesBackendMismatch = "iptables-backend-mismatch",
    Ipv6Unavailable = "ipv6-unavailable",
    KernelModuleMissing = "kernel-module-missing",
    KeyringQuota = "keyring-quota",
    LsmDenial = "lsm-denial",
    MountNotShared = "mount-not-shared",
    MtuMismatch = "mtu-mismatch",
    NestedCgroupConflict = "nested-cgroup-conflict",
    NodeDnsUnreachable = "node-dns-unreachable",
    OutOfMemory = "out-of-memory",
    OverlayOnOverlay = "overlay-on-overlay",
    PidsLimit = "pids-limit",
    PortInUse = "port-in-use",
    ProxyMisconfigured = "proxy-misconfigured",
    RegistryRateLimit = "registry-rate-limit",
    RootlessCgroupDelegation = "rootless-cgroup-delegation",
    RuntimeNotRunning = "runtime-not-running",
    RuntimePermissionDenied = "runtime-permission-denied",
    SlowDisk = "slow-disk",
    SnapDockerTmpdir = "snap-docker-tmpdir",
    SubnetClash = "subnet-clash",
    SubuidMissing = "subuid-missing",
    SwapEnabled = "swap-enabled",
    TlsInterception = "tls-interception",
    UnsupportedBackingFs = "unsupported-backing-fs",
    UsernsRestricted = "userns-restricted",
    VersionMismatch = "version-mismatch",
    WrongArchitecture = "wrong-architecture",
    Unknown = "unknown",
}

impl Cause {
    pub fn from_id(id: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|cause| cause.id() == id)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id())
    }
}
