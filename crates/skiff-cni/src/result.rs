//! Reads and edits the results of plugins, which are JSON objects.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::json::{array, text};

/// `result`, from a plugin of any version, in the shape of `version`, which is 0.3.0 or later.
pub fn convert(result: &Value, version: &str) -> Value {
    let mut converted = result.clone();
    converted["cniVersion"] = version.into();
    // Before 0.3.0 there was one entry for each family.
    for key in ["ip4", "ip6"] {
        if let Some(entry) = converted.as_object_mut().and_then(|fields| fields.remove(key)) {
            push(&mut converted, "ips", json!({"address": entry["ip"], "gateway": entry["gateway"]}));
            array(&entry, "routes").iter().for_each(|route| push(&mut converted, "routes", route.clone()));
        }
    }
    for ip in converted.get_mut("ips").and_then(Value::as_array_mut).into_iter().flatten() {
        let family = if text(ip, "address").contains(':') { "6" } else { "4" };
        let Some(fields) = ip.as_object_mut() else { continue };
        if version.starts_with("0.") {
            fields.insert("version".to_owned(), family.into());
        } else {
            fields.remove("version");
        }
    }
    converted
}

fn push(result: &mut Value, key: &str, item: Value) {
    match &mut result[key] {
        Value::Array(items) => items.push(item),
        other => *other = json!([item]),
    }
}

/// The address of an entry of `ips`.
pub fn address(ip: &Value) -> Option<IpAddr> {
    text(ip, "address").parse::<IpNet>().ok().map(|net| net.addr())
}

/// The destination of `route`, if it is a default route.
fn default_destination(route: &Value) -> Option<IpNet> {
    text(route, "dst").parse::<IpNet>().ok().filter(|destination| destination.prefix_len() == 0)
}

/// The gateways of the default routes. A route that names none goes through that of the address in its family.
pub fn default_gateways(result: &Value) -> impl Iterator<Item = IpAddr> {
    array(result, "routes").iter().filter_map(|route| {
        let destination = default_destination(route)?;
        let of_addresses = array(result, "ips").iter().map(|ip| text(ip, "gateway"));
        let mut gateways =
            [text(route, "gw")].into_iter().chain(of_addresses).filter_map(|text| text.parse().ok());
        gateways.find(|gateway: &IpAddr| destination.contains(gateway))
    })
}

pub fn remove_default_routes(result: &mut Value) {
    if let Some(routes) = result.get_mut("routes").and_then(Value::as_array_mut) {
        routes.retain(|route| default_destination(route).is_none());
    }
}

pub fn add_route(result: &mut Value, destination: IpNet, gateway: IpAddr) {
    push(result, "routes", json!({"dst": destination, "gw": gateway}));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_of_every_age_are_converted() {
        let oldest =
            json!({"ip4": {"ip": "10.0.0.2/24", "gateway": "10.0.0.1", "routes": [{"dst": "0.0.0.0/0"}]}});
        let middle = convert(&oldest, "0.4.0");
        assert_eq!(middle["ips"], json!([{"address": "10.0.0.2/24", "gateway": "10.0.0.1", "version": "4"}]));
        let newest = convert(&middle, "1.0.0");
        assert_eq!((&newest["cniVersion"], newest["ips"][0].get("version")), (&json!("1.0.0"), None));
        assert_eq!(default_gateways(&newest).collect::<Vec<_>>(), [IpAddr::from([10, 0, 0, 1])]);
    }
}
