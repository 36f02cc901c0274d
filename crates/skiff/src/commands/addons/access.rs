//! Opening a cluster, with MicroK8s's words under its name for one that does not run.

use anyhow::{Result, bail, ensure};
use skiff_cluster::{Cluster, State};

use crate::context::{ClusterName, Context};
use crate::face::Face;

pub const NOT_RUNNING: &str = "microk8s is not running, try microk8s start";

/// Whether this is `microk8s` before its first `start`.
pub fn awaits_first_start(context: &Context, flag: &ClusterName) -> Result<bool> {
    Ok(context.face == Face::Microk8s && !context.home()?.names()?.contains(&context.name_or_default(flag)))
}

pub fn open_cluster(context: &Context, flag: &ClusterName) -> Result<Cluster> {
    ensure!(!awaits_first_start(context, flag)?, NOT_RUNNING);
    context.open(flag)
}

/// Opens a cluster whose API is needed.
pub fn open_running(context: &Context, flag: &ClusterName) -> Result<Cluster> {
    let cluster = open_cluster(context, flag)?;
    ensure_running(context, &cluster)?;
    Ok(cluster)
}

pub fn ensure_running(context: &Context, cluster: &Cluster) -> Result<()> {
    let (name, state) = (cluster.name(), cluster.state()?);
    match (state, context.face) {
        (State::Running | State::Broken, _) => Ok(()),
        (_, Face::Microk8s) => bail!(NOT_RUNNING),
        _ => bail!("{name} is {}; `skiff start -n {name}` brings it back", state.name()),
    }
}
