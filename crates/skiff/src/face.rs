//! The tools whose command lines skiff answers to, and the plan values that stand for each.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use skiff_spec::plan::{Defaults, Naming, Plan};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Face {
    Skiff,
    Kind,
    Microk8s,
}

impl Face {
    pub const ALL: [Self; 3] = [Self::Skiff, Self::Kind, Self::Microk8s];

    /// The tool's name, which is also its default cluster's.
    pub fn name(self) -> &'static str {
        self.defaults().name
    }

    pub fn defaults(self) -> Defaults {
        let skiff = Defaults::default();
        match self {
            Self::Skiff => skiff,
            Self::Kind => {
                Defaults { name: "kind", naming: kind_naming, network_in_daemon_set: true, ..skiff }
            }
            Self::Microk8s => Defaults {
                name: "microk8s",
                naming: microk8s_naming,
                pod_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 1, 0, 0), 16),
                service_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 152, 183, 0), 24),
                ..skiff
            },
        }
    }

    pub fn naming(self, cluster: &str) -> Naming {
        (self.defaults().naming)(cluster)
    }

    /// Whether the cluster was made under this name.
    pub fn owns(self, plan: &Plan) -> bool {
        plan.naming.owner == self.name()
    }
}

fn kind_naming(cluster: &str) -> Naming {
    Naming {
        owner: "kind".into(),
        context: format!("kind-{cluster}"),
        kubeconfig_cluster: format!("kind-{cluster}"),
        cluster_label: "io.x-k8s.kind.cluster".into(),
        role_label: "io.x-k8s.kind.role".into(),
        network: "kind".into(),
        network_variable_prefix: "KIND_EXPERIMENTAL".into(),
    }
}

fn microk8s_naming(cluster: &str) -> Naming {
    let context = if cluster == "microk8s" { cluster.to_owned() } else { format!("microk8s-{cluster}") };
    let kubeconfig_cluster = format!("{context}-cluster");
    Naming { owner: "microk8s".into(), context, kubeconfig_cluster, ..Naming::new(cluster) }
}

#[cfg(test)]
mod tests {
    use skiff_spec::config::Config;
    use skiff_spec::plan::Options;

    use super::*;

    #[test]
    fn each_face_has_its_names_and_ranges() {
        for (face, context, dns) in [
            (Face::Skiff, "skiff-skiff", "10.96.0.10"),
            (Face::Kind, "kind-kind", "10.96.0.10"),
            (Face::Microk8s, "microk8s", "10.152.183.10"),
        ] {
            let (plan, _) = Plan::new(Config::default(), Options::new(face.defaults(), "/")).unwrap();
            assert!(face.owns(&plan));
            assert_eq!(plan.nodes[0].name, format!("{}-control-plane", face.name()));
            assert_eq!(plan.naming.context, context);
            assert_eq!(plan.networking.dns_address().to_string(), dns);
        }
    }
}
