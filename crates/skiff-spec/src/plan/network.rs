//! A cluster's address ranges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpAdd, IpNet, Ipv4Net, Ipv6Net};

use super::{Defaults, IpFamily, Networking};
use crate::config::NetworkConfig;
use crate::problems::{Located, Problems};

/// The default range of each family.
type Ranges = (Ipv4Net, Ipv6Net);

pub(super) const PODS: Ranges = (
    Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16),
    Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0x10, 0x244, 0, 0, 0, 0, 0), 56),
);
pub(super) const SERVICES: Ranges = (
    Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16),
    Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0x10, 0x96, 0, 0, 0, 0, 0), 112),
);

/// kubeadm takes service ranges with this many host bits.
const SERVICE_HOST_BITS: std::ops::RangeInclusive<u8> = 4..=20;

impl Networking {
    pub(super) fn new(config: NetworkConfig, defaults: &Defaults, problems: &mut Problems) -> Self {
        let family = config.ip_family;
        let (pods, services) = ((defaults.pod_subnet, PODS.1), (defaults.service_subnet, SERVICES.1));
        let pods = config.pod_subnets.unwrap_or_else(|| default_subnets(pods, family));
        let services = config.service_subnets.unwrap_or_else(|| default_subnets(services, family));
        check_families("podSubnet", &pods, family, problems);
        check_families("serviceSubnet", &services, family, problems);
        check_service_sizes(&services, problems);
        check_overlap(&pods, &services, problems);
        Self {
            ip_family: family,
            api_server_address: config.api_server_address.unwrap_or(family.loopback()),
            pod_subnets: pods.value,
            service_subnets: services.value,
            disable_default_cni: config.disable_default_cni,
            in_daemon_set: defaults.network_in_daemon_set,
            kube_proxy_mode: config.kube_proxy_mode,
            dns_search: config.dns_search,
        }
    }

    /// The address of the `kube-dns` Service: the tenth of the primary range, as kubeadm has it.
    pub fn dns_address(&self) -> IpAddr {
        match self.service_subnets.first().copied().unwrap_or(SERVICES.0.into()) {
            IpNet::V4(subnet) => subnet.network().saturating_add(10_u32).into(),
            IpNet::V6(subnet) => subnet.network().saturating_add(10_u128).into(),
        }
    }
}

impl IpFamily {
    pub(super) fn loopback(self) -> IpAddr {
        if self == Self::Ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
    }

    pub(super) fn wildcard(self) -> IpAddr {
        if self == Self::Ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
    }
}

fn default_subnets((v4, v6): Ranges, family: IpFamily) -> Located<Vec<IpNet>> {
    let value = match family {
        IpFamily::Ipv4 => vec![v4.into()],
        IpFamily::Ipv6 => vec![v6.into()],
        IpFamily::Dual => vec![v4.into(), v6.into()],
    };
    Located { value, line: None }
}

fn check_families(field: &str, subnets: &Located<Vec<IpNet>>, family: IpFamily, problems: &mut Problems) {
    use IpNet::{V4, V6};
    let expected = match (family, subnets.value.as_slice()) {
        (IpFamily::Ipv4, [V4(_)])
        | (IpFamily::Ipv6, [V6(_)])
        | (IpFamily::Dual, [_] | [V4(_), V6(_)] | [V6(_), V4(_)]) => return,
        (IpFamily::Ipv4, _) => "one IPv4 subnet",
        (IpFamily::Ipv6, _) => "one IPv6 subnet",
        (IpFamily::Dual, _) => "one subnet, or one of each family",
    };
    let message =
        format!("`{field}` must be {expected} while `ipFamily` is {}; change one of them", family.name());
    problems.add(subnets.line, message);
}

fn check_service_sizes(services: &Located<Vec<IpNet>>, problems: &mut Problems) {
    for subnet in &services.value {
        let bits = subnet.max_prefix_len();
        if !SERVICE_HOST_BITS.contains(&(bits - subnet.prefix_len())) {
            let (shortest, longest) = (bits - SERVICE_HOST_BITS.end(), bits - SERVICE_HOST_BITS.start());
            let message = format!("`serviceSubnet` {subnet} needs a prefix from /{shortest} to /{longest}");
            problems.add(services.line, message);
        }
    }
}

fn check_overlap(pods: &Located<Vec<IpNet>>, services: &Located<Vec<IpNet>>, problems: &mut Problems) {
    let origin = |subnets: &Located<_>| if subnets.line.is_none() { " (the default)" } else { "" };
    // More than two is a problem already, and a long list must not be compared pair by pair.
    for pod in pods.value.iter().take(2) {
        for service in services.value.iter().filter(|service| pod.contains(*service) || service.contains(pod))
        {
            let message = format!(
                "`podSubnet` {pod}{} overlaps `serviceSubnet` {service}{}; give them separate ranges",
                origin(pods),
                origin(services)
            );
            problems.add(pods.line.max(services.line), message);
        }
    }
}
