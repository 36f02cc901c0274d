//! A cluster follows its host: the names that it resolves, its ports, its proxy and its CAs.

mod names;
mod ports;
mod settings;

use serde_json::json;
use skiff_testkit::{Cluster, Feature, Provider, checks, run_checks};

/// An idle pod for checks to run commands in.
const CLIENT: &str = "client";

#[test]
fn a_native_cluster_follows_its_host() {
    follows_its_host(Provider::Native);
}

#[test]
#[ignore = "a twin of the native test; scripts/test-long runs it"]
fn a_docker_cluster_follows_its_host() {
    follows_its_host(Provider::Docker);
}

#[test]
#[ignore = "a twin of the native test; scripts/test-long runs it"]
fn a_podman_cluster_follows_its_host() {
    follows_its_host(Provider::Podman);
}

/// One that, like Cilium with BPF masquerading, takes no packet of a pod to a link-local address.
fn install_a_cni(cluster: &Cluster<'_>) {
    let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
    let network = json!({"cniVersion": "1.0.0", "name": "own", "plugins": [{"type": "ptp", "ipMasq": true, "ipam": ipam}]});
    let install = "nft 'table ip cni { chain pods { type filter hook prerouting priority raw;
            ip saddr 10.244.0.0/16 ip daddr 169.254.0.0/16 drop; }; }'
        cat >/etc/cni/own; mv /etc/cni/own /etc/cni/net.d/90-own.conflist";
    cluster.node_exec(&cluster.node("control-plane"), install).stdin(network.to_string()).ok();
}

fn follows_its_host(provider: Provider) {
    let host = provider.host(&[Feature::Uplink]);
    let config = "{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4, networking: {disableDefaultCNI: true}}";
    let config = host.write("cluster.yaml", config);
    let cluster = Cluster::create(&host, provider, &["--config", config.to_str().unwrap()]);
    install_a_cni(&cluster);
    cluster.run_pod(CLIENT, "sleep 1d");
    cluster.exec_until_ok(CLIENT, "nslookup -type=a kubernetes.default.svc.cluster.local.");
    if provider == Provider::Native {
        run_checks(
            &cluster,
            checks![ports::udp_answers_come_from_the_address_asked, ports::floods_start_no_threads],
        );
    }
    run_checks(
        &cluster,
        checks![
            names::a_broken_first_server_is_passed_over,
            names::a_slow_first_server_keeps_its_place,
            names::a_new_loopback_server_with_large_answers,
            names::a_new_search_domain,
            names::the_hosts_file,
            names::the_host_has_dockers_name,
            settings::a_dropped_proxy_and_ca_are_gone_after_a_start,
        ],
    );
}
