//! Chooses the nodes' addresses.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use skiff_spec::subnets::{LINK_PREFIX, POOLS, claims};

/// The /24s that overlap none of `used`, with `previous` first.
pub fn candidates(previous: Ipv4Net, used: &[IpNet]) -> impl Iterator<Item = Ipv4Net> {
    // A random start keeps a cluster inside a pod off the range of the cluster around it, which it cannot see.
    let start = fastrand::u8(..);
    let fresh = POOLS.into_iter().flat_map(move |pool| {
        let [a, b, ..] = pool.addr().octets();
        (0..=u8::MAX)
            .map(move |offset| Ipv4Net::new_assert(Ipv4Addr::new(a, b, start.wrapping_add(offset), 0), 24))
    });
    let previous = (previous.prefix_len() == 24).then_some(previous);
    previous
        .into_iter()
        .chain(fresh)
        .filter(move |candidate| !used.iter().any(|range| claims(range, *candidate)))
}

/// The name of the host's link to a subnet. Only one link can have it, so making it claims the subnet.
pub fn link_name(subnet: Ipv4Net) -> String {
    format!("{LINK_PREFIX}{}", hex::encode(&subnet.addr().octets()[..3]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_is_kept_until_a_route_overlaps_it() {
        let previous = "172.27.9.0/24".parse().unwrap();
        let first = |used: &[&str]| {
            let used: Vec<IpNet> = used.iter().map(|range| range.parse().unwrap()).collect();
            candidates(previous, &used).next().unwrap()
        };
        assert_eq!(first(&["0.0.0.0/0", "128.0.0.0/1", "fd00::/8"]), previous);
        assert_ne!(first(&["172.27.9.53/32"]), previous);
        assert_eq!(first(&["172.16.0.0/12", "10.0.0.0/8"]).addr().octets()[..2], [192, 168]);
    }
}
