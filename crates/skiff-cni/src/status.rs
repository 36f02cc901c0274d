//! What the pod is told about its attachments.

use serde_json::{Value, json};

use crate::attachment::Attachment;
use crate::json::{array, text};
use crate::result;

pub const ANNOTATION: &str = "k8s.v1.cni.cncf.io/network-status";

/// The annotation's value: an entry for each interface in the sandbox.
pub fn network_status(attachments: &[Attachment]) -> Value {
    let mut all = Vec::new();
    for attachment in attachments {
        all.extend(entries(&attachment.name, &attachment.call.interface, &result_of(attachment)));
    }
    let default = attachments.first().map(|attachment| attachment.call.interface.as_str());
    let position = all.iter().position(|entry| entry["interface"].as_str() == default).unwrap_or(0);
    if let Some(entry) = all.get_mut(position) {
        entry["default"] = true.into();
    }
    all.into()
}

/// The message of the attachment's `AddedInterface` event.
pub fn added_message(attachment: &Attachment) -> String {
    let result = result_of(attachment);
    let addresses: Vec<_> = array(&result, "ips").iter().map(|ip| text(ip, "address")).collect();
    format!("Add {} [{}] from {}", attachment.call.interface, addresses.join(" "), attachment.name)
}

fn result_of(attachment: &Attachment) -> Value {
    attachment.result.as_ref().map(|result| result::convert(result, "1.0.0")).unwrap_or_default()
}

fn entries(network: &str, requested: &str, result: &Value) -> Vec<Value> {
    let unlisted = json!({"name": requested});
    let listed = array(result, "interfaces").iter().zip(0_u64..);
    let mut inside: Vec<_> = listed.filter(|(link, _)| !text(link, "sandbox").is_empty()).collect();
    if inside.is_empty() {
        inside.push((&unlisted, 0));
    }
    let first = inside[0].1;
    let entry = |&(link, index): &(&Value, u64)| {
        let ips = array(result, "ips").iter().filter(|ip| ip["interface"].as_u64().unwrap_or(first) == index);
        let ips: Vec<_> = ips.filter_map(result::address).collect();
        let gateways: Vec<_> = result::default_gateways(result).collect();
        let fields = [
            ("name", json!(network)),
            ("interface", link["name"].clone()),
            ("ips", json!(ips)),
            ("mac", link["mac"].clone()),
            ("mtu", link["mtu"].clone()),
            ("dns", result.get("dns").cloned().unwrap_or(json!({}))),
            ("gateway", json!(gateways)),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null() && *value != json!([])).collect()
    };
    inside.iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_interface_in_the_sandbox_gets_an_entry_with_its_own_addresses() {
        let result = json!({
            "interfaces": [{"name": "br0"}, {"name": "a", "sandbox": "/ns", "mac": "m", "mtu": 9}, {"name": "b", "sandbox": "/ns"}],
            "ips": [{"address": "10.0.0.2/24"}, {"address": "fd00::2/64", "interface": 2}, {"address": "10.0.0.1/24", "interface": 0}],
        });
        let expected = [
            json!({"name": "ns/n", "interface": "a", "ips": ["10.0.0.2"], "mac": "m", "mtu": 9, "dns": {}}),
            json!({"name": "ns/n", "interface": "b", "ips": ["fd00::2"], "dns": {}}),
        ];
        assert_eq!(entries("ns/n", "a", &result), expected);
    }
}
