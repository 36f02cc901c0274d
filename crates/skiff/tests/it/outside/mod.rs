//! A cluster follows its host: the names that it resolves, its ports, its proxy and its CAs.

mod names;
mod ports;
mod settings;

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

fn follows_its_host(provider: Provider) {
    let host = provider.host(&[Feature::Uplink]);
    let cluster = Cluster::create(&host, provider, &[]);
    cluster.run_pod(CLIENT, "sleep 1d");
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
            names::pods_need_no_link_local_route,
            settings::a_dropped_proxy_and_ca_are_gone_after_a_start,
        ],
    );
}
