//! Config files, on real clusters.

mod control_planes;
mod fields;
mod networks;
mod refusals;
mod static_pods;

use skiff_testkit::{Cluster, Host, Provider};

const HEADER: &str = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n";

/// Makes a test for each provider from a function that takes one.
macro_rules! on_each_provider {
    ($test:ident) => {
        mod $test {
            #[test]
            fn native() {
                super::$test(skiff_testkit::Provider::Native);
            }

            #[test]
            #[ignore = "slow; scripts/test-long runs it"]
            fn docker() {
                super::$test(skiff_testkit::Provider::Docker);
            }
        }
    };
}
use on_each_provider;

/// A cluster from a config that is kept outside the working directory.
#[track_caller]
fn create<'h>(host: &'h Host, provider: Provider, config: &str) -> Cluster<'h> {
    host.write("configs/cluster.yaml", config);
    Cluster::create(host, provider, &["--config", "configs/cluster.yaml"])
}

#[track_caller]
fn assert_holds(text: &str, fragments: &[&str]) {
    for fragment in fragments {
        assert!(text.contains(fragment), "{fragment:?} is not in:\n{text}");
    }
}
