//! Routes each other node's pod range to that node.

use anyhow::Result;
use serde_json::Value;
use skiff_kube::object::name;
use skiff_linux::netlink::{Netlink, Route, RouteProtocol};

use crate::controller::{Context, Controller, try_all};
use crate::family::Family;
use crate::nodes;
use crate::paths::NODES;

/// Marks the routes as this controller's; no routing daemon is registered under the number.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(115);

pub struct Routes;

impl Controller for Routes {
    fn name(&self) -> &'static str {
        "routes"
    }

    fn reconcile(&mut self, context: &mut Context<'_>) -> Result<()> {
        let [nodes] = context.watch([NODES])?;
        let others = nodes.iter().filter(|node| name(node) != context.spec.name);
        let wanted: Vec<_> = others.flat_map(|node| routes_to(node)).collect();

        let mut netlink = Netlink::open()?;
        let mut present = netlink.routes()?;
        present.retain(|route| route.protocol == PROTOCOL);
        let lacks = |routes: &[Route], route: &Route| {
            !routes
                .iter()
                .any(|other| (other.destination, other.gateway) == (route.destination, route.gateway))
        };
        for route in present.iter().filter(|route| lacks(&wanted, route)) {
            netlink.remove_route(route)?;
        }
        try_all(
            wanted.iter().filter(|route| lacks(&present, route)).map(|route| netlink.replace_route(route)),
        )
    }
}

fn routes_to(node: &Value) -> impl Iterator<Item = Route> {
    let addresses = nodes::internal_addresses(node);
    nodes::pod_ranges(node).into_iter().filter_map(move |range| {
        let gateway = Family::of(range.addr()).among(&addresses).next()?;
        Some(Route { protocol: PROTOCOL, ..Route::via(range, gateway) })
    })
}
