//! Adding nodes to a live cluster, and taking out those that its plan no longer has.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use skiff_kube::object::{array, name, resource_version};
use skiff_process::{Reporter, step};
use skiff_provider::{NewNode, NodeState};
use skiff_spec::layout;
use skiff_spec::node::JOINING_TAINT;
use skiff_spec::plan::{NodePlan, NodeSize, Role};

use crate::etcd::Etcd;
use crate::node_files::NodeFiles;
use crate::wait::{self, Waiter};
use crate::{Cluster, diagnosis, ports};

impl Cluster {
    /// Adds a node, with the images that were loaded into the others, and returns its name once pods can run on it.
    pub fn add_node(&mut self, role: Role, size: NodeSize, reporter: &dyn Reporter) -> Result<String> {
        let _lock = self.lock(reporter)?;
        let helper = self.running_control_plane(None)?;
        ensure!(
            role == Role::Worker || self.api_node()?.role == Role::LoadBalancer,
            "a cluster with one control plane cannot get another; create it with --control-planes 3"
        );
        self.evict_strays(&mut Waiter::new(self, wait::limit(None)?, reporter))?;
        // The node enters the stored plan only once it works; until then `start` takes it for a stray.
        let before = self.record.plan.clone();
        let added = self.record.plan.add_node(role, size);
        added.ports = added
            .ports
            .iter()
            .map(|port| ports::claim(*port, self.record.provider, &[]))
            .collect::<Result<_>>()?;
        let node = added.clone();
        if let Err(error) = self.bring_in(&node, &helper, reporter) {
            let error = diagnosis::explain_failure(self, error, reporter);
            self.record.plan = before;
            if let Err(failure) = self.evict_strays(&mut Waiter::new(self, wait::limit(None)?, reporter)) {
                reporter.warn(&format!("{} is left for `skiff start` to remove: {failure:#}", node.name));
            }
            return Err(error);
        }
        self.update(|_| {})?;
        Waiter::new(self, wait::limit(None)?, reporter)
            .until("the node to take pods", || self.open_joined_nodes())?;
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

    fn bring_in(&self, node: &NodePlan, helper: &str, reporter: &dyn Reporter) -> Result<()> {
        let (plan, provider, client) = (&self.record.plan, self.provider(), self.client()?);
        let mut waiter = Waiter::new(self, wait::limit(None)?, reporter);
        step(reporter, &format!("Starting {}", node.name), || {
            // A Node that an earlier one of this name left would be taken for this one.
            self.delete_node_object(&mut waiter, helper, &node.name)?;
            let files = NodeFiles::prepare(self, reporter)?.for_new(node)?;
            provider.create(plan, NewNode { plan: node, image: &self.record.image, files }, reporter)?;
            provider.start(plan, &[&node.name], reporter)?;
            self.update_system_objects(&mut waiter, &client)?;
            self.join(&mut waiter, &client, helper, &[node])
        })?;
        step(reporter, "Waiting until pods can run", || waiter.usable_again(&client, &[node]))?;
        crate::load::copy_images(
            self.provider(),
            helper,
            &node.name,
            &skiff_image::Store::new(self.home.cache_dir()),
            reporter,
        )
    }

    /// Lifts [`JOINING_TAINT`] from the nodes that the plan has.
    pub(crate) fn open_joined_nodes(&self) -> Result<()> {
        let client = self.client()?;
        for node in client.list("/api/v1/nodes")? {
            let all = array(&node, "/spec/taints");
            let others: Vec<_> = all.iter().filter(|taint| taint["key"] != JOINING_TAINT).collect();
            if others.len() < all.len() && self.record.plan.node(name(&node)).is_some() {
                let unchanged = json!({"resourceVersion": resource_version(&node)});
                let patch = json!({"metadata": unchanged, "spec": {"taints": others}});
                client.merge_patch(&format!("/api/v1/nodes/{}", name(&node)), &patch)?;
            }
        }
        Ok(())
    }

    /// Removes the nodes that the plan does not have, which an interrupted `create node` or `delete node` leaves.
    pub(crate) fn evict_strays(&self, waiter: &mut Waiter) -> Result<()> {
        let found = self.provider().list()?;
        for stray in found.iter().filter(|node| self.record.plan.node(&node.name).is_none()) {
            self.evict(waiter, &stray.name, stray.role)?;
        }
        Ok(())
    }

    /// Takes a node that the plan no longer has out of etcd, the API and the provider, from wherever it has got to.
    /// The provider comes last, so that the next command finds a stray if this one is killed.
    pub(crate) fn evict(&self, waiter: &mut Waiter, name: &str, role: Role) -> Result<()> {
        let helper = self.running_control_plane(Some(name))?;
        if role == Role::ControlPlane
            && let Some(etcd) = Etcd::in_node(self, &helper)?
        {
            etcd.remove(waiter, name)?;
        }
        self.delete_node_object(waiter, &helper, name)?;
        self.provider().remove(name)?;
        // A kubelet that was just starting may have registered since.
        self.delete_node_object(waiter, &helper, name)
    }

    /// Asks the API server of `helper`, since the load balancer may still choose one that has left.
    fn delete_node_object(&self, waiter: &mut Waiter, helper: &str, name: &str) -> Result<()> {
        let server = format!("--server=https://localhost:{}", layout::API_PORT);
        let delete = [
            "kubectl",
            &server,
            "--request-timeout=10s",
            "delete",
            "node",
            name,
            "--ignore-not-found",
            "--timeout=10s",
        ];
        waiter.until(&format!("the Node {name} to be deleted"), || self.run(helper, &delete).map(drop))
    }

    /// Tells the load balancer when the control planes have changed.
    pub(crate) fn follow_control_planes(&self, changed: Role, reporter: &dyn Reporter) -> Result<()> {
        if changed != Role::ControlPlane {
            return Ok(());
        }
        step(reporter, "Updating the load balancer", || {
            let balancer = self.api_node()?;
            self.provider()
                .write_files(&balancer.name, &NodeFiles::prepare(self, reporter)?.for_restart(balancer)?)?;
            Waiter::new(self, wait::limit(None)?, reporter).api_server().map(drop)
        })
    }
}
