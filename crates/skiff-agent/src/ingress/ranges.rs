//! Turns an allow list and a deny list into the allow list alone that Traefik reads.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;

pub const EVERYONE: &str = "0.0.0.0/0,::/0";
/// To Traefik an empty list means everyone. No connection comes from the broadcast address.
const NOBODY: &str = "255.255.255.255/32";

/// Addresses and CIDRs between commas.
pub fn parse(list: &str) -> Result<Vec<IpNet>> {
    let read = |item: &str| {
        let range = item.parse::<IpNet>().or_else(|_| item.parse::<IpAddr>().map(IpNet::from));
        range.map(|range| range.trunc()).ok().with_context(|| format!("{item:?} is not an address or a CIDR"))
    };
    list.split(',').map(str::trim).map(read).collect()
}

/// What is in `allowed` and not in `denied`, as Traefik's annotation takes it.
pub fn difference(allowed: Vec<IpNet>, denied: &[IpNet]) -> String {
    let (mut open, mut left) = (allowed, Vec::new());
    while let Some(range) = open.pop() {
        if denied.iter().any(|denied| denied.contains(&range)) {
            continue;
        }
        match range.subnets(range.prefix_len() + 1) {
            Ok(halves) if denied.iter().any(|denied| range.contains(denied)) => open.extend(halves),
            _ => left.push(range.to_string()),
        }
    }
    if left.is_empty() { NOBODY.to_owned() } else { left.join(",") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_ranges() -> impl Strategy<Value = Vec<IpNet>> {
        let range = (any::<u8>(), 24..=32_u8).prop_map(|(last, length)| format!("10.0.0.{last}/{length}"));
        prop::collection::vec(range, 1..4).prop_map(|ranges| parse(&ranges.join(" , ")).unwrap())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_gets_in_if_it_is_allowed_and_not_denied(allowed in any_ranges(), denied in any_ranges(), last: u8) {
            let holds = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&IpAddr::from([10, 0, 0, last])));
            let left = parse(&difference(allowed.clone(), &denied)).unwrap();
            prop_assert_eq!(holds(&left), holds(&allowed) && !holds(&denied));
        }

        #[test]
        fn no_item_is_skipped(text in "[0-9a-f.:/, ]{0,24}|\\PC{0,12}") {
            prop_assert!(parse(&text).map_or(true, |ranges| ranges.len() == text.split(',').count()));
        }
    }
}
