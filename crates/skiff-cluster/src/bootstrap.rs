//! The second pass: the objects that kubeadm's phases against the API server would make.

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde_json::{Value, json};
use skiff_spec::kubeadm::Rendered;
use skiff_spec::layout::PATH;
use skiff_spec::node::Facts;
use skiff_spec::plan::Flavor;
use skiff_spec::{layout, yaml};

use crate::Cluster;
use crate::record::DnsProbe;

pub const FIELD_MANAGER: &str = "skiff";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Contents {
    /// Each group is applied in order; groups do not depend on each other.
    pub groups: Vec<Vec<Value>>,
    pub dns: Option<DnsProbe>,
}

/// What goes into a cluster whose first control plane reported `facts`.
pub fn contents(cluster: &Cluster, facts: &Facts) -> Result<Contents> {
    let plan = &cluster.record.plan;
    let first = plan.control_planes().next().context("the cluster has no control plane")?;
    let rendered = skiff_spec::kubeadm::render(&cluster.node_spec(&first.name), facts)?;
    let domain = rendered.cluster["networking"]["dnsDomain"].as_str().unwrap_or("cluster.local");
    let dns = DnsProbe { server: dns_address(&rendered)?, name: format!("kubernetes.default.svc.{domain}") };
    let dns_skipped = rendered.skip_phases.iter().any(|phase| phase == "addon" || phase == "addon/coredns");
    let has_dns = !dns_skipped && rendered.cluster["dns"]["disabled"] != true;
    let has_network = !plan.networking.disable_default_cni;

    let values = json!({
        "apiHost": cluster.api_node()?.name,
        "apiPort": layout::API_PORT.to_string(),
        "corefile": corefile(domain),
        "dnsAddress": dns.server,
        "dnsImage": facts.images.coredns,
        "dnsReplicas": if plan.flavor == Flavor::Kind || plan.control_planes().count() > 1 { 2 } else { 1 },
        "dnsTolerations": dns_tolerations(&rendered),
        "pauseImage": facts.images.pause,
        "proxyConfig": rendered.kube_proxy.as_ref().map(yaml::to_string).transpose()?,
        "proxyImage": facts.images.kube_proxy,
        "proxyKubeconfig": proxy_kubeconfig(&cluster.server(true)?)?,
        "proxyPath": if facts.legacy_iptables { format!("/usr/local/legacy:{PATH}") } else { PATH.to_owned() },
    });
    let manifests = [
        (true, include_str!("../manifests/agent.yaml")),
        (true, include_str!("../manifests/kubeadm.yaml")),
        (true, include_str!("../manifests/kubelets.yaml")),
        (rendered.kube_proxy.is_some(), include_str!("../manifests/kube-proxy.yaml")),
        (has_dns, include_str!("../manifests/coredns.yaml")),
        (has_network && plan.flavor == Flavor::Kind, include_str!("../manifests/kindnet.yaml")),
    ];
    let mut groups = vec![config_maps(cluster, &rendered)?];
    for (_, manifest) in manifests.into_iter().filter(|(wanted, _)| *wanted) {
        let mut objects = yaml::parse_all(manifest)?;
        objects.iter_mut().for_each(|object| fill(object, &values));
        groups.push(objects);
    }
    // Without kube-proxy, the Service's address leads nowhere until the user has installed a replacement.
    Ok(Contents { groups, dns: (has_dns && has_network && rendered.kube_proxy.is_some()).then_some(dns) })
}

/// Replaces each string that is exactly `$name` with that one of `values`.
fn fill(value: &mut Value, values: &Value) {
    match value {
        Value::String(text) => {
            if let Some(replacement) = text.strip_prefix('$').and_then(|name| values.get(name)) {
                *value = replacement.clone();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, values)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill(field, values)),
        _ => {}
    }
}

/// The tenth address of the first service range, which is what kubeadm tells the kubelets.
fn dns_address(rendered: &Rendered) -> Result<std::net::IpAddr> {
    let ranges = rendered.cluster["networking"]["serviceSubnet"].as_str().unwrap_or("10.96.0.0/12");
    let range: IpNet = ranges
        .split(',')
        .next()
        .unwrap_or_default()
        .trim()
        .parse()
        .context("serviceSubnet is not a range")?;
    let address = match range {
        IpNet::V4(range) => range.hosts().nth(9).map(Into::into),
        IpNet::V6(range) => range.hosts().nth(10).map(Into::into),
    };
    address.context("serviceSubnet is too small")
}

/// DNS may run on the first control plane whatever its taints, and before a cloud provider has come.
fn dns_tolerations(rendered: &Rendered) -> Vec<Value> {
    let fixed = [
        "CriticalAddonsOnly",
        "node-role.kubernetes.io/control-plane",
        "node.cloudprovider.kubernetes.io/uninitialized",
    ];
    let own =
        rendered.taints.iter().filter_map(|taint| taint["key"].as_str()).filter(|key| !fixed.contains(key));
    fixed.into_iter().chain(own).map(|key| json!({"key": key, "operator": "Exists"})).collect()
}

/// Uses nothing that CoreDNS 1.8 lacks. Names that do not exist are cached for only a second, so that a new
/// Service resolves at once. busybox's `nslookup` searches no domains for a name with a dot, so the name that
/// everybody tries first is completed here.
fn corefile(domain: &str) -> String {
    format!(
        ".:53 {{
    errors
    health {{
       lameduck 5s
    }}
    ready
    rewrite name exact kubernetes.default kubernetes.default.svc.{domain}
    kubernetes {domain} in-addr.arpa ip6.arpa {{
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
    }}
    prometheus :9153
    forward . /etc/resolv.conf {{
       max_concurrent 1000
    }}
    cache 30 {{
       denial 9984 1 1
    }}
    loop
    reload
    loadbalance
}}
"
    )
}

fn proxy_kubeconfig(server: &str) -> Result<String> {
    yaml::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": {"server": server, "certificate-authority": format!("{SERVICE_ACCOUNT}/ca.crt")}}],
        "users": [{"name": "default", "user": {"tokenFile": format!("{SERVICE_ACCOUNT}/token")}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "current-context": "default",
    }))
}

fn config_maps(cluster: &Cluster, rendered: &Rendered) -> Result<Vec<Value>> {
    let credentials = cluster.credentials(true)?;
    let admin = credentials.to_kubeconfig("", "", "");
    let discovery = json!({"apiVersion": "v1", "kind": "Config", "clusters": admin["clusters"]});
    let maps = [
        ("kube-system", "kubeadm-config", "ClusterConfiguration", yaml::to_string(&rendered.cluster)?),
        ("kube-system", "kubelet-config", "kubelet", yaml::to_string(&rendered.kubelet)?),
        ("kube-public", "cluster-info", "kubeconfig", yaml::to_string(&discovery)?),
        // Pods mount these before the controller manager, which keeps them from then on, has come to them.
        ("kube-system", "kube-root-ca.crt", "ca.crt", credentials.ca_pem.clone()),
        ("default", "kube-root-ca.crt", "ca.crt", credentials.ca_pem),
    ];
    let config_map = |(namespace, name, key, text): (&str, &str, &str, String)| {
        let metadata = json!({"name": name, "namespace": namespace});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: text}})
    };
    Ok(maps.map(config_map).into())
}
