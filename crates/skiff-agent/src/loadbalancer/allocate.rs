//! Shares out addresses and loopback ports. The answer depends on the Services alone, so control planes agree.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Service;
use skiff_spec::plan::Protocol;

use super::pool::Pool;
use super::service::{self, Grant};
use crate::family::Family;
use crate::object::text;

pub struct Allocator<'a> {
    pool: &'a Pool,
    host_ports: Vec<u16>,
    reserved: HashSet<IpAddr>,
    holders: HashMap<IpAddr, Vec<&'a Service>>,
    taken_ports: HashSet<(Protocol, u16)>,
}

pub struct Allocation<'a> {
    pub service: &'a Service,
    pub grant: Grant,
    /// Why the Service did not get all that it needs.
    pub outcome: Result<()>,
}

impl<'a> Allocator<'a> {
    /// `reserved` are addresses that something else has.
    pub fn new(pool: &'a Pool, host_ports: Vec<u16>, reserved: HashSet<IpAddr>) -> Self {
        Self { pool, host_ports, reserved, holders: HashMap::new(), taken_ports: HashSet::new() }
    }

    pub fn share_out(mut self, services: &'a [Arc<Service>]) -> Vec<Allocation<'a>> {
        // Services go in the order of their last change. So if a grant has been written, and the informer does not show
        // it yet, this pass makes the same grant again.
        let mut services: Vec<_> = services.iter().map(Arc::as_ref).collect();
        services.sort_by_key(|service| service.metadata.resource_version.as_ref()?.parse::<u64>().ok());
        let mut all: Vec<_> = services.into_iter().map(|service| self.keep(service)).collect();
        let has_request =
            |service| service::requested_addresses(service).is_ok_and(|wanted| !wanted.is_empty());
        // Those that ask for an address go first, so that no other is given it by chance.
        all.sort_by_key(|allocation| !has_request(allocation.service));
        for Allocation { service, grant, outcome } in &mut all {
            *outcome = self.add_addresses(service, grant).and(self.add_ports(service, grant));
        }
        all
    }

    /// The part of a Service's present grant that is still right.
    fn keep(&mut self, service: &'a Service) -> Allocation<'a> {
        let Grant { mut addresses, host_ports: present } = Grant::of(service);
        let requested = service::requested_addresses(service).unwrap_or_default();
        addresses.retain(|address| {
            service::families(service).contains(&Family::of(*address))
                && Family::of(*address).among(&requested).next().is_none_or(|wanted| wanted == *address)
                && self.pool.contains(*address)
                && self.take_address(*address, service)
        });
        let mut host_ports = Vec::new();
        if !self.host_ports.is_empty() && service::wants_host_ports(service) {
            for (index, (protocol, _)) in service::ports(service).into_iter().enumerate() {
                let port = present.get(index).copied().flatten();
                host_ports.push(port.filter(|port| self.take_port(protocol, *port)));
            }
        }
        Allocation { service, grant: Grant { addresses, host_ports }, outcome: Ok(()) }
    }

    fn add_addresses(&mut self, service: &'a Service, grant: &mut Grant) -> Result<()> {
        service::check_pool(service)?;
        let (pool, families) = (self.pool, service::families(service));
        let requested = service::requested_addresses(service)?;
        if let Some(stray) = requested.iter().find(|address| !families.contains(&Family::of(**address))) {
            bail!("{stray} is not in the Service's ipFamilies; add its family, or choose another");
        }
        for family in families.iter().copied() {
            if family.among(&grant.addresses).next().is_some() {
                continue;
            }
            if let Some(wanted) = family.among(&requested).next() {
                ensure!(
                    pool.contains(wanted),
                    "{wanted} is outside the pool {pool}; choose another, or widen the pool"
                );
                ensure!(
                    self.take_address(wanted, service),
                    "{wanted} is in use; choose another from {pool}. To share it, Services need the same allow-shared-ip, \
                     different ports, and either externalTrafficPolicy Cluster or the same selector"
                );
                grant.addresses.push(wanted);
            } else {
                grant
                    .addresses
                    .extend(pool.addresses(family).find(|address| self.take_address(*address, service)));
            }
        }
        grant
            .addresses
            .sort_by_key(|address| families.iter().position(|family| *family == Family::of(*address)));
        let needed = if text(&service.spec, |spec| &spec.ip_family_policy) == "RequireDualStack" {
            families.len()
        } else {
            1
        };
        ensure!(
            grant.addresses.len() >= needed,
            "the pool {pool} has no free address for it; widen the pool"
        );
        Ok(())
    }

    fn add_ports(&mut self, service: &Service, grant: &mut Grant) -> Result<()> {
        for (slot, (protocol, _)) in grant.host_ports.iter_mut().zip(service::ports(service)) {
            if slot.is_none() {
                *slot = self.host_ports.clone().into_iter().find(|port| self.take_port(protocol, *port));
            }
        }
        ensure!(
            !grant.host_ports.contains(&None),
            "no loopback port is free for one of its ports, or that one is SCTP; \
             `skiff enable loadbalancer --loopback-ports N` sets how many there are"
        );
        Ok(())
    }

    fn take_address(&mut self, address: IpAddr, service: &'a Service) -> bool {
        let holders = self.holders.entry(address).or_default();
        let is_free = !self.reserved.contains(&address)
            && holders.iter().all(|holder| service::may_share(holder, service));
        if is_free {
            holders.push(service);
        }
        is_free
    }

    fn take_port(&mut self, protocol: Protocol, port: u16) -> bool {
        protocol != Protocol::Sctp
            && self.host_ports.contains(&port)
            && self.taken_ports.insert((protocol, port))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::informer::received;

    fn service(version: u32, requested: &str, present: &[&str]) -> Value {
        json!({
            "metadata": {"resourceVersion": version.to_string()},
            "spec": {
                "ipFamilies": ["IPv4"],
                "loadBalancerIP": requested,
                "ports": [{"protocol": "TCP", "port": 53}, {"protocol": "UDP", "port": 53}],
            },
            "status": {"loadBalancer": {"ingress": present.iter().map(|ip| json!({"ip": ip})).collect::<Value>()}},
        })
    }

    /// Each Service's address or error, in the order given.
    fn outcomes(services: &[Value]) -> Vec<String> {
        let pool = Pool::parse("10.0.0.1-10.0.0.4").unwrap();
        let allocator = Allocator::new(&pool, Vec::new(), [IpAddr::from([10, 0, 0, 4])].into());
        let services: Vec<_> = services.iter().cloned().map(received::<Service>).collect();
        let all = allocator.share_out(&services);
        let describe = |service| match all.iter().find(|allocation| allocation.service == service).unwrap() {
            Allocation { outcome: Err(error), .. } => error.to_string(),
            Allocation { grant, .. } => grant.addresses[0].to_string(),
        };
        services.iter().map(Arc::as_ref).map(describe).collect()
    }

    #[test]
    fn holders_keep_then_requests_win_then_the_rest_are_served() {
        let services = [
            service(1, "", &[]),
            service(2, "10.0.0.2", &[]),
            service(3, "", &["10.0.0.1"]),
            service(4, "", &[]),
        ];
        let outcomes = outcomes(&services);
        assert_eq!(outcomes[..3], ["10.0.0.3", "10.0.0.2", "10.0.0.1"]);
        assert!(outcomes[3].contains("no free address"));
    }

    #[test]
    fn duplicates_and_strays_are_corrected() {
        let services =
            [service(10, "", &["10.0.0.1"]), service(9, "", &["10.0.0.1"]), service(11, "", &["10.9.9.9"])];
        assert_eq!(outcomes(&services), ["10.0.0.2", "10.0.0.1", "10.0.0.3"]);
        assert!(outcomes(&[service(1, "10.9.9.9", &[])])[0].contains("outside the pool"));
        assert!(outcomes(&[service(1, "10.0.0.4", &[])])[0].contains("in use"));
    }

    #[test]
    fn an_address_is_shared_only_by_metallbs_rules() {
        let sharing = |version, prefix: &str, key: &str, port: u16| {
            let mut service = service(version, "10.0.0.1", &[]);
            service["metadata"]["annotations"] = json!({format!("{prefix}/allow-shared-ip"): key});
            service["spec"]["ports"] = json!([{"protocol": "TCP", "port": port}]);
            service
        };
        let mut local = sharing(5, "metallb.io", "a", 83);
        local["spec"]["externalTrafficPolicy"] = "Local".into();
        let outcomes = outcomes(&[
            sharing(1, "metallb.io", "a", 80),
            sharing(2, "metallb.universe.tf", "a", 81),
            sharing(3, "metallb.io", "a", 81),
            sharing(4, "metallb.io", "b", 82),
            local,
        ]);
        assert_eq!(outcomes[..2], ["10.0.0.1"; 2]);
        assert!(outcomes[2..].iter().all(|outcome| outcome.contains("in use")), "{outcomes:?}");
    }

    #[test]
    fn loopback_ports_are_stable_and_can_run_out() {
        let pool = Pool::parse("10.0.0.0/24").unwrap();
        let share = |services: &[&Value]| -> Vec<_> {
            let services: Vec<_> = services.iter().map(|&service| received(service.clone())).collect();
            let all = Allocator::new(&pool, vec![7000], HashSet::new()).share_out(&services);
            all.into_iter().map(|allocation| allocation.grant).collect()
        };
        let mut holder = service(2, "", &[]);
        holder["status"]["loadBalancer"]["ingress"] =
            json!(share(&[&holder])[0].to_ingress(&received(holder.clone())));
        let grants = share(&[&service(1, "", &[]), &holder]);
        assert_eq!((&grants[0].host_ports, &grants[1].host_ports), (&vec![None; 2], &vec![Some(7000); 2]));
        assert_eq!(grants[1], Grant::of(&received(holder)));
    }
}
