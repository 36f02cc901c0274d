//! Making a spare the cluster that `create` was asked for.

use anyhow::{Context, Result, bail, ensure};
use skiff_process::{Reporter, step};
use skiff_spec::plan::Plan;

use super::fingerprint::fingerprint;
use super::{Order, Spare};
use crate::home::Lock;
use crate::operation::{self, Operation};
use crate::stored::File;
use crate::{Cluster, CreateOptions, Home, Phase, delete, ports, record};

/// Takes over the spare of this name, if it suits `options`; any other is dropped. `lock` is the name's.
pub fn take(
    home: &Home,
    options: &CreateOptions,
    lock: &mut Lock,
    reporter: &dyn Reporter,
) -> Result<Option<Cluster>> {
    let Some(spare) = Spare::find(home, &options.plan.name) else { return Ok(None) };
    let (frozen, spare_lock) = match claim(&spare, home, options, reporter) {
        Ok(claimed) => claimed,
        Err(why) => {
            reporter.check_interrupt()?;
            match spare.remove(reporter) {
                Ok(()) => reporter.note(&format!("Dropped the spare: {why:#}")),
                Err(error) => {
                    reporter.warn(&format!("the spare is of no use, and cannot be removed: {error:#}"))
                }
            }
            return Ok(None);
        }
    };
    // A port that is taken is no fault of the spare's, which goes on waiting.
    let mut plan = options.plan.clone();
    ports::assign(&mut plan, frozen.record.provider, &options.port_sources)?;

    let mut cluster = adopt(&spare, frozen, spare_lock, home, lock)?;
    let woken = step(reporter, "Taking over the spare (native provider)", || {
        publish_ports(&mut cluster, plan)?;
        super::freeze::thaw(&Operation::with_limit(&mut cluster, operation::limit(options.wait)?, reporter))?;
        cluster.update(|record| record.phase = Phase::Created)
    });
    let Err(error) = woken else { return Ok(Some(cluster)) };
    delete::destroy(&mut cluster)?;
    reporter.check_interrupt()?;
    reporter.warn(&format!("the spare did not wake, so the cluster starts afresh: {error:#}"));
    Ok(None)
}

/// Waits for the spare to finish starting, and locks it. The error says why it cannot be used.
fn claim(
    spare: &Spare,
    home: &Home,
    options: &CreateOptions,
    reporter: &dyn Reporter,
) -> Result<(Cluster, Lock)> {
    let order = || Order::load(&spare.order_path())?.context("it was being removed");
    let provider = super::provider()?;
    ensure!(options.provider.is_none_or(|it| it == provider), "it is a native cluster");
    ensure!(
        order()?.fingerprint == fingerprint(home, options, reporter)?,
        "the config, the image or skiff has changed"
    );
    let lock = match spare.spares.try_lock(&spare.name)? {
        Some(lock) => lock,
        None => {
            step(reporter, "Waiting for the spare to start", || spare.spares.lock(&spare.name, reporter))?
        }
    };
    if let Some(failure) = order()?.failure {
        bail!("it failed to start: {failure}");
    }
    Ok((spare.frozen_cluster().context("its nodes have ended")?, lock))
}

/// Moves the spare among the clusters, as one that is being created: so the next command clears it away if this
/// one is killed.
fn adopt(
    spare: &Spare,
    mut frozen: Cluster,
    spare_lock: Lock,
    home: &Home,
    lock: &mut Lock,
) -> Result<Cluster> {
    frozen.update(|record| (record.phase, record.created) = (Phase::Creating, record::now()))?;
    fs_err::remove_file(spare.order_path())?;
    // Without a record, what a killed command left under this name is only files.
    delete::delete_leftovers(home, &spare.name, &[])?;
    lock.replace_with(spare_lock)?;
    Cluster::with_record(home, frozen.record)
}

/// Exchanges the spare's stand-in API port for the ports of `plan`, which differs in nothing else.
fn publish_ports(cluster: &mut Cluster, plan: Plan) -> Result<()> {
    for (spare, wanted) in cluster.record.plan.nodes.iter().zip(&plan.nodes) {
        spare.ports.iter().try_for_each(|port| cluster.provider().unpublish(&spare.name, port))?;
        wanted.ports.iter().try_for_each(|port| cluster.provider().publish(&wanted.name, port))?;
    }
    cluster.update(|record| record.plan = plan)
}
