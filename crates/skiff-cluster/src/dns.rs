//! The cluster's DNS, which is kubeadm's CoreDNS.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skiff_kube::Client;
use skiff_kube::object::text;
use skiff_spec::{layout, yaml};

use crate::Cluster;
use crate::record::DnsProbe;

pub(crate) const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";
const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/coredns";
const SERVICE: &str = "/api/v1/namespaces/kube-system/services/kube-dns";
const KUBE_PROXY: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
const KUBEADM_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";
/// The first CoreDNS whose cache can be disabled for a zone.
const CACHE_BY_ZONE: [u32; 3] = [1, 9, 4];

impl Cluster {
    /// CoreDNS's objects as `create` makes them; none if the cluster's config leaves it out.
    pub fn dns_objects(&self) -> Result<Vec<Value>> {
        let node = self.running_control_plane(None)?;
        let first = self.record.plan.control_planes().next().context("the cluster has no control plane")?;
        let facts = self.node_status(&node)?.facts.with_context(|| format!("{node} is still starting"))?;
        if !skiff_spec::kubeadm::render(&self.node_spec(&first.name), &facts)?.has_dns {
            return Ok(Vec::new());
        }
        let phase = ["kubeadm", "init", "phase", "addon", "coredns", "--print-manifest"];
        let printed = self.run(&node, &[&phase[..], &["--config", layout::KUBEADM_CONFIG]].concat())?;
        // kubeadm 1.34 first reports the patches that it applies, and then leaves out the line break after `---`.
        let (_, manifests) = printed.split_once("---").context("kubeadm printed no manifests")?;
        let mut objects = yaml::parse_all(manifests).context("cannot read kubeadm's manifests")?;
        for corefile in objects.iter_mut().filter_map(|object| object.pointer_mut("/data/Corefile")) {
            if let Some(fitted) = corefile.as_str().and_then(|text| fitted(text, &facts.images.coredns)) {
                *corefile = fitted.into();
            }
        }
        Ok(objects)
    }

    /// What shows that a new cluster's DNS works; none where it cannot until the user has installed something.
    pub(crate) fn dns_probe(&self, client: &Client) -> Result<Option<DnsProbe>> {
        let has_network = !self.record.plan.networking.disable_default_cni;
        if !has_network || client.get_opt(KUBE_PROXY)?.is_none() {
            return Ok(None);
        }
        let Some(service) = client.get_opt(SERVICE)? else { return Ok(None) };
        let config = yaml::parse(text(&client.get(KUBEADM_CONFIG)?, "/data/ClusterConfiguration"))?;
        Ok(Some(DnsProbe {
            server: text(&service, "/spec/clusterIP").parse().context("kube-dns has no address")?,
            name: format!("kubernetes.default.svc.{}", text(&config, "/networking/dnsDomain")),
        }))
    }
}

/// Makes the cluster's Corefile one that the CoreDNS in `image` can read.
pub(crate) fn fit_corefile(client: &Client, image: &str) -> Result<()> {
    let Some(config_map) = client.get_opt(CONFIG_MAP)? else { return Ok(()) };
    if let Some(corefile) = fitted(text(&config_map, "/data/Corefile"), image) {
        client.merge_patch(CONFIG_MAP, &json!({"data": {"Corefile": corefile}}))?;
    }
    Ok(())
}

/// Since Kubernetes 1.32 kubeadm disables the cache for the cluster's own names, and an older CoreDNS exits on those
/// lines. It gets no cache at all, which keeps those names as fresh. `None` if the Corefile can stay as it is.
fn fitted(corefile: &str, image: &str) -> Option<String> {
    let (_, tag) = image.rsplit_once(':')?;
    let version: Vec<u32> =
        tag.trim_start_matches('v').split('.').map_while(|part| part.parse().ok()).collect();
    if version.is_empty() || version.as_slice() >= CACHE_BY_ZONE.as_slice() {
        return None;
    }
    let lines: Vec<&str> = corefile.split_inclusive('\n').collect();
    let opens = |line: &&str| line.trim().starts_with("cache ") && line.trim().ends_with('{');
    let first = lines.iter().position(opens)?;
    let last = first + lines[first..].iter().position(|line| line.trim() == "}")?;
    Some(lines[..first].concat() + &lines[last + 1..].concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const COREFILE: &str = ".:53 {\n  errors\n  cache 30 {\n    disable denial a.test\n  }\n  loop\n}\n";

    #[test]
    fn only_an_old_coredns_loses_a_cache_that_it_cannot_read() {
        assert_eq!(fitted(COREFILE, "a:5000/coredns:v1.8.4").unwrap(), ".:53 {\n  errors\n  loop\n}\n");
        for image in ["coredns:v1.9.4", "coredns:v1.12.1", "coredns:latest"] {
            assert_eq!(fitted(COREFILE, image), None, "{image}");
        }
        assert_eq!(fitted(".:53 {\n  cache 30\n}\n", "coredns:v1.8.4"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_lines_round_the_cache_are_kept(before in "([a-b {}]{0,9}\n){0,4}", after in "(\\PC{0,9}\n){0,4}") {
            let corefile = format!("{before}cache 30 {{\n disable success a\n}}\n{after}");
            prop_assert_eq!(fitted(&corefile, "coredns:1.8.4"), Some(before + &after));
        }
    }
}
