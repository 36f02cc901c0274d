//! The annotation in which a pod selects networks.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const LONGEST_INTERFACE_NAME: usize = 15;

/// One network, and what the pod asks of it.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub name: String,
    pub namespace: String,
    pub interface: Option<String>,
    #[serde(rename = "interfaceRequest")]
    old_interface: Option<String>,
    ips: Option<Vec<String>>,
    mac: Option<String>,
    #[serde(rename = "portMappings")]
    port_mappings: Option<Vec<PortMapping>>,
    bandwidth: Option<Map<String, Value>>,
    #[serde(rename = "infiniband-guid")]
    infiniband_guid: Option<String>,
    #[serde(rename = "deviceID")]
    device_id: Option<String>,
    #[serde(rename = "cni-args")]
    pub cni_args: Option<Map<String, Value>>,
    /// Present: no other network gives the pod a default route.
    #[serde(rename = "default-route")]
    pub default_route: Option<Vec<IpAddr>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PortMapping {
    host_port: u16,
    container_port: u16,
    #[serde(default)]
    protocol: String,
    #[serde(default, rename = "hostIP")]
    host_ip: String,
}

/// Reads a JSON list, or `[NAMESPACE/]NAME[@INTERFACE]` between commas. The namespace defaults to `home`.
pub fn parse(annotation: &str, home: &str) -> Result<Vec<Selection>> {
    let mut selections: Vec<Selection> = if annotation.trim().is_empty() {
        Vec::new()
    } else if annotation.contains(['[', '{', '"']) {
        parse_json(annotation).context("it is not a JSON list of networks")?
    } else {
        annotation.split(',').map(parse_item).collect::<Result<_>>()?
    };
    for selection in &mut selections {
        selection.fill_in(home);
        selection.validate()?;
    }
    let gateways = || selections.iter().filter_map(|selection| selection.default_route.as_ref()).flatten();
    ensure!(
        gateways().filter(|gateway| gateway.is_ipv4()).count() <= 1
            && gateways().filter(|gateway| gateway.is_ipv6()).count() <= 1,
        "default-route allows one gateway for each IP family"
    );
    Ok(selections)
}

/// Reads as Go does: each item is an object, null is the same as absent, and the last of two equal keys wins.
fn parse_json(annotation: &str) -> serde_json::Result<Vec<Selection>> {
    let read = |mut fields: Map<String, Value>| {
        fields.retain(|_, value| !value.is_null());
        serde_json::from_value(fields.into())
    };
    serde_json::from_str::<Vec<_>>(annotation)?.into_iter().map(read).collect()
}

fn parse_item(item: &str) -> Result<Selection> {
    let (namespace, rest) = item.split_once('/').unwrap_or(("", item));
    let (name, interface) = rest.split_once('@').unwrap_or((rest, ""));
    let [namespace, name, interface] = [namespace, name, interface].map(|part| part.trim().to_owned());
    ensure!(
        is_label(&name) && (namespace.is_empty() || is_label(&namespace)) && !interface.contains('@'),
        "{:?} is not [NAMESPACE/]NAME[@INTERFACE], with names of lower-case letters, digits and hyphens",
        item.trim()
    );
    Ok(Selection { name, namespace, interface: Some(interface), ..Selection::default() })
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|letter| matches!(letter, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && text.trim_matches('-') == text
}

/// What the kernel allows.
fn is_interface_name(text: &str) -> bool {
    text.len() <= LONGEST_INTERFACE_NAME
        && !matches!(text, "." | "..")
        && !text
            .contains(|letter: char| letter.is_whitespace() || letter.is_control() || "/:".contains(letter))
}

/// The forms and lengths of Go's `net.ParseMAC`, which the plugins use.
fn is_hardware_address(text: &str) -> bool {
    let (groups, width): (Vec<_>, _) = if text.contains('.') {
        (text.split('.').collect(), 4)
    } else {
        (text.split([':', '-']).collect(), 2)
    };
    groups.iter().all(|group| group.len() == width && group.bytes().all(|digit| digit.is_ascii_hexdigit()))
        && matches!(groups.len() * width / 2, 6 | 8 | 20)
}

impl Selection {
    /// Empty values mean the same as absent ones.
    fn fill_in(&mut self, home: &str) {
        if self.namespace.is_empty() {
            home.clone_into(&mut self.namespace);
        }
        for text in [
            &mut self.interface,
            &mut self.old_interface,
            &mut self.mac,
            &mut self.infiniband_guid,
            &mut self.device_id,
        ] {
            text.take_if(|text| text.is_empty());
        }
        self.interface = self.interface.take().or(self.old_interface.take());
        self.ips.take_if(|ips| ips.is_empty());
        self.port_mappings.take_if(|mappings| mappings.is_empty());
        for mapping in self.port_mappings.iter_mut().flatten() {
            mapping.protocol =
                if mapping.protocol.is_empty() { "tcp".to_owned() } else { mapping.protocol.to_lowercase() };
        }
    }

    fn validate(&self) -> Result<()> {
        ensure!(self.name.split('.').all(is_label), "{:?} is not the `name` of a network", self.name);
        ensure!(is_label(&self.namespace), "{:?} is not the name of a namespace", self.namespace);
        if let Some(interface) = &self.interface {
            ensure!(
                is_interface_name(interface),
                "{interface:?} is not an interface name: use at most {LONGEST_INTERFACE_NAME} bytes, without slashes, colons or spaces"
            );
        }
        for ip in self.ips.iter().flatten() {
            ensure!(
                ip.parse::<IpAddr>().is_ok() || ip.parse::<IpNet>().is_ok(),
                "{ip:?} is not an IP address, such as 10.1.1.11/24"
            );
        }
        for address in self.mac.iter().chain(&self.infiniband_guid) {
            ensure!(
                is_hardware_address(address),
                "{address:?} is not a hardware address, such as 02:00:00:00:00:01"
            );
        }
        Ok(())
    }

    /// The requests, by the capability that a plugin must declare to receive them.
    pub fn runtime_config(&self) -> Map<String, Value> {
        let requests = [
            ("ips", json!(self.ips)),
            ("mac", json!(self.mac)),
            ("portMappings", json!(self.port_mappings)),
            ("bandwidth", json!(self.bandwidth)),
            ("infinibandGUID", json!(self.infiniband_guid)),
            ("deviceID", json!(self.device_id)),
        ];
        requests
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.to_owned(), value))
            .collect()
    }

    /// The requests that also travel in `CNI_ARGS`, where plugins read them without any capability.
    pub fn args(&self) -> impl Iterator<Item = String> {
        let ips = self.ips.iter().map(|ips| format!("IP={}", ips.join(",")));
        ips.chain(self.mac.iter().map(|mac| format!("MAC={mac}")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LABEL: &str = "[a-z0-9]([a-z0-9-]{0,8}[a-z0-9])?";

    #[test]
    fn every_json_key_is_read() {
        let annotation = r#"[{"name": "a.b", "interfaceRequest": "old", "ips": ["10.0.0.1/24", "fd00::1"],
            "mac": "02:00:00:00:00:01", "portMappings": [{"hostPort": 1, "containerPort": 2}],
            "bandwidth": {"ingressRate": 8}, "deviceID": "d", "default-route": [], "unknown": 1}]"#;
        let [selection] = &parse(annotation, "home").unwrap()[..] else { panic!("not one selection") };
        assert_eq!((selection.namespace.as_str(), selection.interface.as_deref()), ("home", Some("old")));
        assert_eq!(selection.default_route, Some(Vec::new()));
        assert_eq!(selection.args().collect::<Vec<_>>(), ["IP=10.0.0.1/24,fd00::1", "MAC=02:00:00:00:00:01"]);
        let config = selection.runtime_config();
        assert_eq!(config["portMappings"][0]["protocol"], "tcp");
        assert_eq!(config.len(), 5);
    }

    #[test]
    fn nulls_and_repeated_keys_are_read_as_multus_reads_them() {
        let annotation = r#"[{"name": "old", "name": "a", "namespace": null}]"#;
        assert_eq!(parse(annotation, "home").unwrap(), parse("home/a", "other").unwrap());
    }

    #[test]
    fn invalid_annotations_are_refused() {
        for annotation in [
            "a,,b",
            "a/b/c",
            "a@b@c",
            "a.b",
            "Upper",
            "a@sixteen-bytes-xx",
            "a@x y",
            r#"{"name": "a"}"#,
            r#"[["a"]]"#,
            r#"[{"namespace": "a"}]"#,
            r#"[{"name": "../a"}]"#,
            r#"[{"name": "a", "ips": ["10.0.0.1;X=y"]}]"#,
            r#"[{"name": "a", "mac": "02:00"}]"#,
            r#"[{"name": "a", "default-route": ["10.0.0.1"]}, {"name": "b", "default-route": ["10.0.1.1"]}]"#,
        ] {
            assert!(parse(annotation, "home").is_err(), "{annotation}");
        }
        assert_eq!(parse(" \n", "home").unwrap(), []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn both_forms_mean_the_same(
            items in prop::collection::vec((prop::option::of(LABEL), LABEL, prop::option::of("[a-zA-Z0-9_-]{1,15}")), 1..5),
            gap in "[ \t\n]{0,2}",
        ) {
            let (mut short, mut long) = (Vec::new(), Vec::new());
            for (namespace, name, interface) in &items {
                let before = namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
                let after = interface.as_ref().map(|interface| format!("@{interface}")).unwrap_or_default();
                short.push(format!("{gap}{before}{name}{after}{gap}"));
                long.push(json!({"namespace": namespace.as_deref().unwrap_or("home"), "name": name, "interface": interface}));
            }
            let parsed = parse(&short.join(","), "home").unwrap();
            prop_assert_eq!(parsed.len(), items.len());
            prop_assert_eq!(parsed, parse(&json!(long).to_string(), "other").unwrap());
        }

        #[test]
        fn what_is_accepted_is_safe_in_paths_and_arguments(
            annotation in r#"[a-c/@,.;é -]{0,12}|\[\{"name":"[a./]{0,3}","ips":\["[1.:;/]{2,7}"\]\}\]|\PC{0,20}"#,
        ) {
            for selection in parse(&annotation, "home").unwrap_or_default() {
                prop_assert!(!selection.name.is_empty() && !selection.name.contains(['/', ' ']) && selection.name != "..");
                prop_assert!(selection.args().all(|arg| !arg.contains(';')));
                prop_assert!(selection.interface.is_none_or(|name| (1..=15).contains(&name.len()) && !name.contains('/')));
            }
        }
    }
}
