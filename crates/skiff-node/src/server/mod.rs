//! The node's end of [`skiff_spec::protocol`].

mod etcd;
mod files;
pub mod image_info;
pub mod images;
mod layers;

use std::fs::File;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use skiff_process::parallel::map_in_parallel;
use skiff_spec::node::ServiceRequest;
use skiff_spec::protocol::{Answer, AnyRequest, Call, Request};

use crate::copy;
use crate::init::{
    containerd, control, kubeadm, kubelet, kubernetes, log, manifests, network, processes, read_spec,
    shutdown, sleep, status,
};

const DIAL_LIMIT: Duration = Duration::from_millis(500);

/// Runs `skiff node call`.
pub fn serve() -> Result<()> {
    log::to_file();
    // These are not buffered, so that child processes can carry on where this one has stopped.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let answer = match Call::read(&mut input)?.map(|call| dispatch(call.request, &input, &output)) {
        None => Answer::Unsupported,
        Some(Ok(reply)) => Answer::Done(reply),
        Some(Err(error)) => Answer::Failed(format!("{error:#}")),
    };
    Ok(output.write_all(format!("\n{}", serde_json::to_string(&answer)?).as_bytes())?)
}

fn dispatch(request: AnyRequest, upload: &File, download: &File) -> Result<Value> {
    use AnyRequest as Any;
    if !matches!(request, Any::GetStatus(_)) {
        sleep::await_waking()?;
    }
    match request {
        Any::GetStatus(it) => reply(it, |_| status::read()),
        Any::ProbeApiServer(it) => reply(it, |_| kubernetes::probe_api_server()),
        Any::WaitForBoot(it) => reply(it, |it| status::wait_for_boot(it.limit)),
        Any::RestartService(it) => reply(it, |it| control::send(&ServiceRequest::Restart(it.name))),
        Any::EndPods(it) => reply(it, |it| shutdown::end_pods(it.stage, it.limit)),
        Any::HoldControllers(it) => reply(it, |_| manifests::hold(&[manifests::CONTROLLER_MANAGER])),
        Any::ReleaseControllers(it) => reply(it, |_| kubernetes::resume_controller_manager()),
        Any::SuspendControllers(it) => reply(it, |it| processes::suspend_controllers(it.suspended)),

        Any::RenderKubeadmConfig(it) => reply(it, |_| {
            let facts = status::read()?.facts.context("the node is still starting")?;
            kubeadm::write_config(&read_spec()?, &facts).map(|()| facts)
        }),
        Any::KeepKubelet(it) => reply(it, |_| kubelet::keep_program()),
        Any::SaveEtcdSnapshot(it) => reply(it, |_| etcd::save_snapshot(download)),
        Any::ForceNewEtcdCluster(it) => reply(it, |_| etcd::force_new_cluster()),

        Any::ReceiveObjects(it) => reply(it, |_| copy::receive_objects(upload)),
        Any::ReceiveFiles(it) => reply(it, |_| copy::receive_files(upload)),

        Any::ReadFile(it) => reply(it, |it| files::read(&it.path)),
        Any::WriteFiles(it) => reply(it, |it| files::write(&it.files)),
        Any::RemoveFiles(it) => reply(it, |it| files::remove(&it.paths)),
        Any::InspectPath(it) => reply(it, |it| files::inspect(&it.path)),
        Any::ReadProgram(it) => reply(it, |it| files::send_program(&it.name, download)),

        Any::ListAddresses(it) => reply(it, |_| network::uplink_addresses()),
        Any::FindUnreachable(it) => reply(it, |it| unreachable(it.addresses)),
        Any::Resolve(it) => reply(it, |it| skiff_net::dns::expect_answer(it.server, &it.name)),

        Any::ListImages(it) => reply(it, |_| images::list()),
        Any::ListIncompleteImages(it) => reply(it, |_| images::incomplete()),
        Any::ListLoadedImages(it) => reply(it, |_| skiff_oci::registry::loaded_names()),
        Any::ImportImages(it) => reply(it, |it| images::import(upload, it.unpack)),
        Any::ExportImages(it) => reply(it, |it| images::export(&it.names, download)),
        Any::TagImage(it) => reply(it, |it| containerd::store().tag(&it.existing, &it.names)),
        Any::MarkLoaded(it) => reply(it, |it| images::mark_loaded(&it.names)),
        Any::RegisterBlob(it) => reply(it, |it| images::register_blob(&it.digest, it.size)),
        Any::ReceiveBlob(it) => reply(it, |it| images::receive_blob(&it.digest.parse()?, it.size, upload)),
        Any::ListLayers(it) => reply(it, |it| layers::list(&it.id)),
        Any::AdoptLayers(it) => reply(it, |it| layers::adopt(&it.id, it.dir.as_ref())),
        Any::DiscardLayers(it) => reply(it, |it| crate::init::system::remove_tree(it.dir)),
        Any::FetchLayers(it) => reply(it, |it| images::fetch_layers(&it.reference)),
        Any::DescribeImages(it) => reply(it, |_| image_info::describe()),
        Any::ReadImageConfig(it) => reply(it, |it| image_info::read_config(&it.id)),
        Any::RemoveImages(it) => reply(it, |it| containerd::store().remove(&it.names)),
    }
}

/// Has the compiler check that `handle` gives the reply that belongs to the request.
fn reply<R: Request>(request: R, handle: impl FnOnce(R) -> Result<R::Reply>) -> Result<Value> {
    Ok(serde_json::to_value(handle(request)?)?)
}

fn unreachable(addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>> {
    let silent = map_in_parallel(addresses, |address| {
        Ok(TcpStream::connect_timeout(&address, DIAL_LIMIT).is_err().then_some(address))
    })?;
    Ok(silent.into_iter().flatten().collect())
}
