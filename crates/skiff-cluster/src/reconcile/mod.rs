//! Making a cluster match its record.
//!
//! `create`, `start`, `snapshot restore`, `create node`, `join` and `upgrade` each edit the record, and then run
//! [`RECIPE`]. A step looks, acts only if it must, and may be killed and run again.

mod copy;
mod join;
mod machines;
mod node_files;
pub(crate) mod nodes;
pub(crate) mod readiness;
mod released;
pub(crate) mod system_objects;
mod workloads;

use std::collections::BTreeMap;

use anyhow::Result;
use skiff_process::{Reporter, step};
use skiff_provider::NodeImage;
use skiff_spec::plan::NodePlan;

pub(crate) use self::node_files::node_spec;
use crate::machines::Tunnel;
use crate::machines::health::Removed;
use crate::operation::Operation;
use crate::{Cluster, Phase, diagnosis, sleep, snapshot, upgrade};

/// Steps that the user sees as one line of progress.
struct Stage {
    title: &'static str,
    is_needed: fn(&Reconcile<'_>) -> bool,
    steps: &'static [fn(&mut Reconcile<'_>) -> Result<()>],
}

const RECIPE: &[Stage] = &[
    Stage {
        title: "Starting the nodes",
        is_needed: |_| true,
        steps: &[nodes::replace_images, nodes::create_and_start],
    },
    Stage {
        title: "Copying the objects, volumes and images",
        is_needed: |run| run.is_copy(),
        steps: &[copy::fill_nodes],
    },
    Stage {
        title: "Reaching the other machines",
        is_needed: |run| Tunnel::path(run.op.cluster).exists(),
        steps: &[machines::await_others],
    },
    Stage {
        title: "Starting the control plane",
        is_needed: |run| run.op.cluster.record.plan.joined.is_none(),
        steps: &[
            nodes::await_first_boot,
            nodes::remove_unplanned,
            readiness::api_server,
            system_objects::update,
            sleep::remove_stale_guard,
            copy::upload_config,
            machines::close_if_unused,
        ],
    },
    Stage {
        title: "Reaching the API server",
        is_needed: |run| run.op.cluster.record.plan.joined.is_some(),
        steps: &[readiness::api_server, machines::equip_for_joining, machines::copy_system_images],
    },
    Stage {
        title: "Installing the network, DNS and storage",
        is_needed: |run| run.is_founding(),
        steps: &[system_objects::install],
    },
    Stage {
        title: "Joining the other nodes",
        is_needed: |run| run.joining().next().is_some() && run.op.cluster.admission.is_none(),
        steps: &[join::new_nodes],
    },
    Stage {
        title: "Joining the cluster",
        is_needed: |run| run.op.cluster.admission.is_some(),
        steps: &[join::new_nodes],
    },
    Stage {
        title: "Running kubeadm upgrade",
        is_needed: |run| run.op.cluster.record.upgrade.as_ref().is_some_and(|it| it.current().is_some()),
        steps: &[upgrade::run_kubeadm, upgrade::start_new_kubelet],
    },
    Stage {
        title: "Putting back kubeadm's objects",
        is_needed: |run| run.op.cluster.record.upgrade.as_ref().is_some_and(|it| it.failure.is_some()),
        steps: &[upgrade::restore_objects],
    },
    Stage {
        title: "Waiting until pods can run",
        is_needed: |_| true,
        steps: &[
            upgrade::uncordon,
            readiness::fresh_reports,
            readiness::usable,
            system_objects::remove_scaffolding,
            nodes::copy_loaded_images,
            store_record,
            nodes::admit_new,
            machines::spread_dns,
            snapshot::restore::discard_undo,
        ],
    },
    Stage {
        title: "Waiting for the workloads",
        is_needed: |run| run.has_run_before() && run.op.cluster.record.upgrade.is_none(),
        steps: &[workloads::as_before, copy::await_static_pods],
    },
];

/// One run of the recipe.
pub(crate) struct Reconcile<'a> {
    pub op: Operation<'a>,
    /// The nodes to make, with their images. Any other that is missing is an error, since its data has gone.
    new_nodes: BTreeMap<String, NodeImage>,
    pub has_started_nodes: bool,
    /// Pods can run, and the record is on disk. A later failure is no reason to undo anything.
    pub is_usable: bool,
    /// The API has to wait for machines that do not answer, so the rest of the recipe cannot be followed.
    is_cut_off: bool,
}

/// Starts whatever is not running, and returns once what worked before works again.
pub(crate) fn run(cluster: &mut Cluster, reporter: &dyn Reporter) -> Result<()> {
    Reconcile::new(Operation::new(cluster, reporter)?, BTreeMap::new()).run()
}

impl<'a> Reconcile<'a> {
    pub fn new(op: Operation<'a>, new_nodes: BTreeMap<String, NodeImage>) -> Self {
        Self { op, new_nodes, has_started_nodes: false, is_usable: false, is_cut_off: false }
    }

    /// If the cluster does not become usable, its logs are saved and the error names the cause.
    pub fn run(&mut self) -> Result<()> {
        let reporter = self.op.reporter;
        let done = nodes::thaw_or_stop(self.op.cluster, reporter).and_then(|()| self.follow_recipe());
        match done {
            Err(error) if !self.is_usable && !reporter.interrupted() && !error.is::<Removed>() => {
                Err(diagnosis::explain_failure(self.op.cluster, error, reporter))
            }
            done => done,
        }
    }

    fn follow_recipe(&mut self) -> Result<()> {
        for stage in RECIPE {
            if !self.is_cut_off && (stage.is_needed)(self) {
                step(self.op.reporter, stage.title, || stage.steps.iter().try_for_each(|step| step(self)))?;
            }
        }
        Ok(())
    }

    /// Whether the cluster itself is new, and not only this machine's part in it.
    fn is_creating(&self) -> bool {
        self.op.cluster.record.phase == Phase::Creating && self.op.cluster.record.plan.joined.is_none()
    }

    /// Whether `kubeadm init` makes the cluster's objects.
    fn is_founding(&self) -> bool {
        self.is_creating() && !self.is_copy()
    }

    fn is_copy(&self) -> bool {
        self.op.cluster.origin.is_some()
    }

    /// Whether the API shows every node and pod as it was before this start.
    pub fn has_run_before(&self) -> bool {
        self.new_nodes.is_empty() || self.is_copy()
    }

    /// The new nodes that run `kubeadm join`, which are all but the one that runs `kubeadm init`.
    fn joining(&self) -> impl Iterator<Item = &NodePlan> {
        let nodes = self.op.cluster.record.plan.kubernetes_nodes().skip(usize::from(self.is_creating()));
        nodes.filter(|node| !self.is_copy() && self.new_nodes.contains_key(&node.name))
    }
}

/// A new cluster counts as made from here on, and so does a new node.
fn store_record(run: &mut Reconcile<'_>) -> Result<()> {
    if !run.new_nodes.is_empty() {
        run.op.cluster.update(|record| record.phase = Phase::Created)?;
    }
    run.is_usable = true;
    Ok(())
}
