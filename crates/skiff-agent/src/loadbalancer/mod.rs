//! Serves Services of type LoadBalancer: control planes grant addresses, and every node may answer for some.

mod allocate;
mod pool;
mod relays;
mod service;
mod settings;
mod speaker;

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use ipnet::IpNet;
use serde_json::{Value, json};
use skiff_kube::object::{name, namespace, resource_version, text};
use skiff_kube::{ApiError, Client};
use skiff_spec::plan::ProviderKind;

use self::allocate::{Allocation, Allocator};
use self::pool::Pool;
use self::relays::{Path, Relays};
use self::service::Grant;
use self::settings::Settings;
use self::speaker::Speaker;
use crate::addon::{Addon, State};
use crate::controller::{Context, Objects, try_all};
use crate::events::Warnings;
use crate::nodes;
use crate::paths::{ENDPOINT_SLICES, NODES, SERVICES};

#[derive(Default)]
pub struct LoadBalancer {
    speaker: Speaker,
    relays: Relays,
    warnings: Warnings,
}

impl Addon for LoadBalancer {
    const SWITCH: &str = "skiff-loadbalancer";

    fn enable(&mut self, context: &mut Context<'_>, settings: &Value) -> Result<State> {
        let mut settings = match Settings::parse(settings) {
            Ok(settings) => settings,
            Err(why) => return Ok(State::Failed(why)),
        };
        let (services, [nodes]) = (balanced_services(context)?, context.watch([NODES])?);
        if settings.pool.is_empty() {
            settings.pool = default_pool(context, &nodes)?;
        }
        try_all([
            if context.is_control_plane() {
                self.allocate(context.client, &settings, &services, &nodes)
            } else {
                Ok(())
            },
            self.speak(context, &settings.pool, &services, &nodes),
            self.relays.run(&relay_paths(&settings, &services, nodes::own(&nodes, &context.spec.name)?)),
        ])?;
        Ok(State::Ready)
    }

    fn disable(&mut self, context: &mut Context<'_>, was_on: bool) -> Result<()> {
        if !was_on {
            return Ok(());
        }
        self.relays = Relays::default();
        self.speaker.hold(&HashSet::new(), &Pool::default())?;
        if context.is_control_plane() {
            for service in balanced_services(context)? {
                write_grant(context.client, &service, &Grant::default())?;
            }
        }
        Ok(())
    }
}

impl LoadBalancer {
    fn allocate(
        &mut self,
        client: &Client,
        settings: &Settings,
        services: &Objects,
        nodes: &Objects,
    ) -> Result<()> {
        self.warnings.forget_all_but(services);
        let reserved = nodes.iter().flat_map(|node| nodes::internal_addresses(node)).collect();
        let allocator = Allocator::new(&settings.pool, settings.ports.keys().copied().collect(), reserved);
        let allocations = allocator.share_out(&services.iter().map(Arc::as_ref).collect::<Vec<_>>());
        try_all(allocations.into_iter().map(|Allocation { service, grant, outcome }| {
            let ignored = service::ignored_settings(service).into_iter().map(|why| ("SettingIgnored", why));
            let is_closed = !grant.host_ports.is_empty() && !service::admits(service, settings.relay_clients);
            let closed = is_closed.then(|| {
                let clients = settings.relay_clients;
                (
                    "Refused",
                    format!("its ports on the host are closed: loadBalancerSourceRanges lacks {clients}"),
                )
            });
            self.warnings.say(client, ("v1", "Service"), service, ignored.chain(closed));
            // One Service's trouble is its owner's to fix, and leaves the add-on healthy.
            let _ = self.warnings.on_error(client, "Service", service, "AllocationFailed", outcome);
            // After a conflict, the newer version of the Service brings another pass.
            ApiError::allow(ApiError::CONFLICT, write_grant(client, service, &grant)).map(drop)
        }))
    }

    fn speak(
        &mut self,
        context: &mut Context<'_>,
        pool: &Pool,
        services: &Objects,
        nodes: &Objects,
    ) -> Result<()> {
        let needs_endpoints = services.iter().any(|service| speaker::is_local(service));
        let [slices] = if needs_endpoints { context.watch([ENDPOINT_SLICES])? } else { [Objects::new()] };
        let mut wanted = HashSet::new();
        for service in services {
            let granted = Grant::of(service).addresses.into_iter().filter(|address| pool.contains(*address));
            wanted.extend(granted.filter(|address| {
                speaker::elect(*address, service, nodes, &slices) == Some(&context.spec.name)
            }));
        }
        self.speaker.hold(&wanted, pool)
    }
}

fn balanced_services(context: &mut Context<'_>) -> Result<Objects> {
    let [mut services] = context.watch([SERVICES])?;
    services.retain(|service| service::is_ours(service));
    Ok(services)
}

/// Follows from the first control plane's addresses, so every node works out the same pool.
fn default_pool(context: &Context<'_>, nodes: &Objects) -> Result<Pool> {
    let first = context.spec.plan.control_planes().find_map(|planned| nodes::named(nodes, &planned.name));
    let subnets = speaker::uplink_addresses()?;
    let mut pool = Pool::default();
    for address in nodes::internal_addresses(first.context("no control plane has registered")?) {
        if let Some(length) =
            subnets.iter().filter(|subnet| subnet.contains(&address)).map(IpNet::prefix_len).min()
        {
            pool.add_default(IpNet::new(address, length)?, context.spec.provider != ProviderKind::Native);
        }
    }
    ensure!(
        !pool.is_empty(),
        "the nodes' network has no room for a pool; name one, as in `loadbalancer:A-B`"
    );
    Ok(pool)
}

/// From the ports that the host reaches on `node` to the Services that were granted them.
fn relay_paths(settings: &Settings, services: &Objects, node: &Value) -> HashSet<Path> {
    let mut paths = HashSet::new();
    if settings.relay_node != name(node) {
        return paths;
    }
    // A relay leads to the cluster IP, where kube-proxy does not look at the source ranges.
    for service in services.iter().filter(|service| service::admits(service, settings.relay_clients)) {
        let Ok(target) = text(service, "/spec/clusterIP").parse::<IpAddr>() else { continue };
        for ((protocol, port), on_host) in
            service::ports(service).into_iter().zip(Grant::of(service).host_ports)
        {
            let Some(on_node) = on_host.and_then(|on_host| settings.ports.get(&on_host)) else { continue };
            let path =
                |address| Path { protocol, from: (address, *on_node).into(), to: (target, port).into() };
            paths.extend(nodes::internal_addresses(node).into_iter().map(path));
        }
    }
    paths
}

fn write_grant(client: &Client, service: &Value, grant: &Grant) -> Result<()> {
    if Grant::of(service) == *grant {
        return Ok(());
    }
    let patch = json!({
        "metadata": {"resourceVersion": resource_version(service)},
        "status": {"loadBalancer": {"ingress": grant.to_ingress(service)}},
    });
    let path = format!("/api/v1/namespaces/{}/services/{}/status", namespace(service), name(service));
    client.merge_patch(&path, &patch).map(drop)
}
