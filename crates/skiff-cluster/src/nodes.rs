//! Adding nodes to a live cluster.

use anyhow::{Context, Result, ensure};
use skiff_provider::{NewNode, NodeState};
use skiff_spec::plan::{NodePlan, NodeSize, Role};
use skiff_spec::{Reporter, step};

use crate::node_files::NodeFiles;
use crate::wait::{self, Waiter};
use crate::{Cluster, diagnosis, ports};

const ETCD_PEER_PORT: u16 = 2380;

impl Cluster {
    /// Adds a node, with the images that were loaded into the others, and returns its name once pods can run on it.
    pub fn add_node(&mut self, role: Role, size: NodeSize, reporter: &dyn Reporter) -> Result<String> {
        let _lock = self.lock(reporter)?;
        let helper = self.running_control_plane(None)?;
        ensure!(
            role == Role::Worker || self.api_node()?.role == Role::LoadBalancer,
            "a cluster with one control plane cannot get another; create it with --control-planes 3"
        );
        // The node enters the stored plan only once it works; until then `start` takes it for a stray.
        let before = self.record.plan.clone();
        let added = self.record.plan.add_node(role, size);
        added.ports = added
            .ports
            .iter()
            .map(|port| ports::claim(*port, self.record.provider, &[]))
            .collect::<Result<_>>()?;
        let node = added.clone();
        if let Err(error) = self.join(&node, &helper, reporter) {
            let error = diagnosis::explain_failure(self, error, reporter);
            self.record.plan = before;
            let _ = self.evict(&node, &helper);
            return Err(error);
        }
        self.update(|_| {})?;
        self.follow_control_planes(role, reporter)?;
        Ok(node.name)
    }

    pub(crate) fn running_control_plane(&self, except: Option<&str>) -> Result<String> {
        let running = self.nodes_in(NodeState::Running)?;
        let found =
            running.iter().find(|node| node.role == Role::ControlPlane && Some(node.name.as_str()) != except);
        Ok(found
            .with_context(|| format!("cluster {:?} is not running; run `skiff start`", self.name()))?
            .name
            .clone())
    }

    fn join(&self, node: &NodePlan, helper: &str, reporter: &dyn Reporter) -> Result<()> {
        let mut waiter = Waiter::new(self, wait::limit(None)?, reporter);
        step(reporter, &format!("Starting {}", node.name), || {
            self.evict(node, helper)?;
            if node.role == Role::ControlPlane {
                let peer = format!("--peer-urls=https://{}:{ETCD_PEER_PORT}", node.name);
                // etcd takes no new member until the others have been in touch for a few seconds.
                waiter.until("etcd to take a member", || {
                    self.etcdctl(helper, &["member", "add", &node.name, &peer])
                })?;
            }
            self.make_node(node, reporter)
        })?;
        step(reporter, "Waiting until pods can run", || waiter.usable_again(&self.client()?, &[node]))?;
        crate::load::copy_images(
            self.provider(),
            helper,
            &node.name,
            &skiff_image::Store::new(self.home.cache_dir()),
            reporter,
        )
    }

    fn make_node(&self, node: &NodePlan, reporter: &dyn Reporter) -> Result<()> {
        let (plan, provider) = (&self.record.plan, self.provider());
        let files = NodeFiles::prepare(self, reporter)?.for_new(node, true)?;
        provider.create(plan, NewNode { plan: node, image: &self.record.image, files }, reporter)?;
        provider.start(plan, &[&node.name], reporter)
    }

    /// Takes a node out of etcd, the provider and the API, from wherever it has got to.
    pub(crate) fn evict(&self, node: &NodePlan, helper: &str) -> Result<()> {
        if node.role == Role::ControlPlane {
            let (members, peer) =
                (self.etcdctl(helper, &["member", "list"])?, format!("//{}:{ETCD_PEER_PORT}", node.name));
            for id in
                members.lines().filter(|line| line.contains(&peer)).filter_map(|line| line.split(',').next())
            {
                self.etcdctl(helper, &["member", "remove", id])?;
            }
        }
        self.provider().remove(&node.name)?;
        self.run(
            helper,
            &[
                "kubectl",
                "--server=https://localhost:6443",
                "delete",
                "node",
                &node.name,
                "--ignore-not-found",
                "--timeout=60s",
            ],
        )
        .map(drop)
    }

    /// Makes the load balancer anew when the control planes have changed, since it reads them when it boots.
    pub(crate) fn follow_control_planes(&self, changed: Role, reporter: &dyn Reporter) -> Result<()> {
        if changed != Role::ControlPlane {
            return Ok(());
        }
        step(reporter, "Updating the load balancer", || {
            let balancer = self.api_node()?;
            self.provider().remove(&balancer.name)?;
            self.make_node(balancer, reporter)?;
            Waiter::new(self, wait::limit(None)?, reporter).api_server().map(drop)
        })
    }

    fn etcdctl(&self, node: &str, args: &[&str]) -> Result<String> {
        let pod = format!("etcd-{node}");
        let exec =
            ["kubectl", "--request-timeout=30s", "--namespace=kube-system", "exec", &pod, "--", "etcdctl"];
        let identity = [
            "--cacert=/etc/kubernetes/pki/etcd/ca.crt",
            "--cert=/etc/kubernetes/pki/etcd/peer.crt",
            "--key=/etc/kubernetes/pki/etcd/peer.key",
        ];
        self.run(node, &[&exec[..], &identity, &["--endpoints=https://localhost:2379"], args].concat())
    }
}
