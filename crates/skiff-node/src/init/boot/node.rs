//! The effects of a boot on the real node.

use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use skiff_containerd::Config;
use skiff_kube::Credentials;
use skiff_process::Silent;
use skiff_process::wait::Wait;
use skiff_spec::layout;
use skiff_spec::node::{Facts, NodeSpec, ServiceRequest};
use skiff_spec::plan::Role;

use super::{Effects, Situation, State};
use crate::init::image::{NodeImage, Record, hidden_store, seed};
use crate::init::keys::Keys;
use crate::init::supervisor::{Definition, Supervisor};
use crate::init::{
    certificates, cni, containerd, election, etcd, facts, founding, kernel, kubeadm, kubelet, kubernetes,
    migration, network, read_spec, sleep, status, storage, system, tunnel, userland,
};
use crate::{balancer, copy};

/// How long a worker waits for the API server to open its port. From then on the server leaves a core free.
const HEAD_START: Duration = Duration::from_secs(3);
/// Each dial asks the resolver too. More of them would cost the control plane more than waiting saves it.
const BETWEEN_DIALS: Duration = Duration::from_millis(100);
const NO_SERVER: &str = "https://127.0.0.1:1";
const DIAL_LIMIT: Duration = Duration::from_millis(200);

struct Node {
    supervisor: Arc<Supervisor>,
    spec: NodeSpec,
    role: Role,
    addresses: Vec<IpAddr>,
    /// The agent's. On a control plane they are for its own API server.
    credentials: Credentials,
    image: NodeImage,
    record: Record,

    // The fields below are filled in as the boot goes on.
    has_cgroups: bool,
    /// The one that suits the node's storage. containerd's config may name another.
    snapshotter: String,
    facts: Facts,
    making_keys: Option<JoinHandle<Result<Keys>>>,
}

/// Boots the node that this process runs in.
pub fn boot(supervisor: Arc<Supervisor>) -> Result<()> {
    let mut node = Node::open(supervisor)?;
    super::run(&node.situation()?, &mut node)
}

impl Node {
    fn open(supervisor: Arc<Supervisor>) -> Result<Self> {
        let spec = read_spec()?;
        let role = spec.plan.node(&spec.name).context("the plan lacks this node")?.role;
        network::take_name(&spec.name)?;
        let addresses = network::addresses(&spec)?;
        status::update(|status| status.addresses.clone_from(&addresses));
        let mut credentials = Credentials::from_kubeconfig(Path::new(layout::AGENT_KUBECONFIG))?;
        if role == Role::ControlPlane {
            let address = *addresses.first().context("the node has no address")?;
            credentials.server = format!("https://{}", SocketAddr::new(address, layout::API_PORT));
        }
        system::remove_tree(layout::COPIED_DIR)?;
        let image = NodeImage::open()?;
        let record = Record::read(&image)?;
        let (has_cgroups, snapshotter, facts) = Default::default();
        Ok(Self {
            supervisor,
            spec,
            role,
            addresses,
            credentials,
            image,
            record,
            has_cgroups,
            snapshotter,
            facts,
            making_keys: None,
        })
    }

    fn situation(&self) -> Result<Situation> {
        Ok(Situation {
            role: self.role,
            is_first: self.spec.plan.founder().is_some_and(|first| first.name == self.spec.name),
            is_copy: self.spec.origin.is_some(),
            image_was_replaced: self.record.image_id.as_ref() != Some(&self.image.id),
            kubeadm: kubeadm::progress(),
            has_moved: kubeadm::configured_addresses()?.is_some_and(|before| before != self.addresses),
            certificates_are_due: certificates::are_due()?,
            has_etcd_snapshot: etcd::has_snapshot_to_restore(),
        })
    }

    fn containerd_settings(&self) -> containerd::Settings<'_> {
        containerd::Settings {
            patches: &self.spec.plan.containerd_patches,
            snapshotter: &self.snapshotter,
            kubernetes_version: &self.image.kubernetes_version,
            pause: self.record.system_images.as_ref().map(|images| images.pause.as_str()),
        }
    }

    /// What is known before containerd runs.
    fn first_facts(&self) -> Facts {
        Facts {
            kubernetes_version: self.image.kubernetes_version.clone(),
            addresses: self.addresses.clone(),
            images: self.record.system_images.clone().unwrap_or_default(),
            ..Facts::default()
        }
    }

    /// Returns when the kubelet may learn which pods are the node's.
    fn await_pods_needs(&self) -> Result<()> {
        if self.spec.origin.is_none() {
            return Ok(());
        }
        copy::await_images()?;
        kubelet::write_kubeconfig(&self.credentials)
    }

    fn start_own_service(&self, name: &'static str, args: Vec<&'static str>) -> Result<()> {
        let env = self.spec.env.clone();
        let command = move || {
            let mut command = system::command(layout::BINARY);
            command.args(&args).envs(&env);
            Ok(command)
        };
        self.supervisor.add(Definition { name, command: Box::new(command), is_ready: || true })
    }
}

impl Effects for Node {
    fn report(&mut self, state: State) {
        status::stage(state.stage());
    }

    fn serve_balancer(&mut self) -> Result<()> {
        balancer::serve(self.credentials.clone(), || {
            let spec = read_spec()?;
            Ok(spec.plan.control_planes().map(|node| network::target(&node.name, layout::API_PORT)).collect())
        })
    }

    fn prepare(&mut self) -> Result<()> {
        kernel::prepare()?;
        containerd::devices::prepare(&self.spec.plan)?;
        userland::prepare()?;
        self.has_cgroups = kernel::prepare_cgroups()?;
        network::prepare(&self.spec)?;
        self.snapshotter = storage::choose_snapshotter(self.spec.snapshotter.as_deref())?;
        self.supervisor.listen()?;
        tunnel::offer(&self.supervisor)
    }

    fn await_control_plane(&mut self) -> Result<()> {
        let listens = || {
            let addresses = (self.spec.plan.api_name(), layout::API_PORT).to_socket_addrs();
            addresses.is_ok_and(|mut all| {
                all.any(|address| TcpStream::connect_timeout(&address, DIAL_LIMIT).is_ok())
            })
        };
        // The worker goes on whether or not the server has come.
        let _ = Wait::new(&Silent, HEAD_START).every(BETWEEN_DIALS).until_true("the API server", listens);
        Ok(())
    }

    fn forget_image(&mut self) -> Result<()> {
        self.record.image_id = None;
        self.record.write()
    }

    fn adopt_image(&mut self) -> Result<()> {
        userland::trust_image_cas()?;
        let (images, are_in_node) = match self.image.system_images() {
            Some(images) => (images, true),
            None => match hidden_store::export(self.role) {
                Ok(images) => (images, true),
                Err(error) => {
                    tracing::warn!("the new system images will be pulled: {error:#}");
                    (self.image.default_system_images()?, false)
                }
            },
        };
        self.record.set_system_images(images);
        self.record.write()?;
        // No pod starts without the pause image, so the earlier one is better than one that must be pulled.
        let mut settings = self.containerd_settings();
        settings.pause = settings.pause.filter(|_| are_in_node);
        containerd::update_config(&settings, &self.record.pause_images)
    }

    fn begin_keys(&mut self) -> Result<()> {
        let (spec, facts) = (self.spec.clone(), self.first_facts());
        self.making_keys = Some(std::thread::Builder::new().spawn(move || Keys::begin(&spec, &facts))?);
        Ok(())
    }

    fn start_containerd(&mut self) -> Result<()> {
        self.start_own_service("registry", vec!["node", "registry"])?;
        system::remove_tree(layout::ARRIVING_LAYERS)?;
        seed::plant(&self.image, self.role, &self.snapshotter)?;
        containerd::configure(&self.containerd_settings(), self.has_cgroups)?;
        self.supervisor.add(containerd::service(&self.spec.env))?;
        if self.spec.plan.networking.disable_default_cni {
            cni::reload_on_change().context("cannot watch for a network configuration")?;
        }
        Ok(())
    }

    fn import_images(&mut self, compare: bool) -> Result<()> {
        let config = Config::read()?;
        let snapshotter = config.snapshotter().unwrap_or(&self.snapshotter);
        self.image.import(self.role, snapshotter, compare)?;
        hidden_store::import(snapshotter)
    }

    fn record_image(&mut self) -> Result<()> {
        if self.record.system_images.is_none() {
            self.record.set_system_images(NodeImage::system_images_in_containerd()?);
        }
        self.record.image_id = Some(self.image.id.clone());
        self.record.write()
    }

    fn prepare_kubelet(&mut self) -> Result<()> {
        self.facts = Facts {
            kubernetes_version: self.image.kubernetes_version.clone(),
            addresses: self.addresses.clone(),
            images: self.record.system_images.clone().context("the node has no system images")?,
            no_cgroups: !self.has_cgroups,
            ..facts::of_machine()?
        };
        status::update(|status| status.facts = Some(self.facts.clone()));
        self.supervisor.register(kubelet::service(&self.spec)?)?;
        migration::dial_directly(&self.credentials.server)
    }

    fn follow_address(&mut self) -> Result<()> {
        kubeadm::follow_address(&self.addresses, self.role == Role::ControlPlane)
    }

    fn await_token(&mut self) -> Result<()> {
        kubeadm::await_token()
    }

    fn begin_kubeadm(&mut self) -> Result<()> {
        // kubeadm starts the kubelet with systemctl, which knows a service once it has a state.
        self.supervisor.handle(&ServiceRequest::Stop(kubelet::NAME.into()))?;
        kubeadm::begin(&self.spec, &self.facts)
    }

    fn kubeadm_init(&mut self) -> Result<()> {
        let made = self.making_keys.take().and_then(|thread| thread.join().ok());
        let keys = made.and_then(|made| {
            made.inspect_err(|error| tracing::info!("kubeadm init makes the keys itself: {error:#}")).ok()
        });
        election::hasten();
        let done = keys.as_ref().map(Keys::phases).unwrap_or_default();
        founding::run(&self.supervisor, &self.credentials, keys, || {
            kubeadm::init(&self.spec, &self.facts, &done)
        })
    }

    fn kubeadm_join(&mut self) -> Result<()> {
        kubeadm::run(&["join"])
    }

    fn receive_copy(&mut self) -> Result<()> {
        // kubeadm would start the kubelet before the node has its volumes.
        self.supervisor.on_next_start(kubelet::NAME, Box::new(|_| Ok(())));
        let (role, is_first, config) = (self.role, self.situation()?.is_first, Config::read()?);
        std::thread::scope(|scope| {
            let written = scope.spawn(move || kubeadm::write_files(role, is_first));
            let received =
                copy::receive(&self.spec, &self.facts, config.snapshotter().unwrap_or(&self.snapshotter));
            skiff_process::parallel::join(written).and(received)
        })?;
        // The control plane starts while the images arrive, so its kubelet must not hear of any pod yet.
        kubelet::write_kubeconfig(&Credentials { server: NO_SERVER.into(), ..self.credentials.clone() })
    }

    fn finish_kubeadm(&mut self) -> Result<()> {
        kubeadm::finish()
    }

    fn renew_certificates(&mut self) -> Result<()> {
        kubeadm::run(&["certs", "renew", "all"])?;
        system::remove_if_present(layout::RENEW_MARKER)
    }

    fn restore_etcd(&mut self) -> Result<()> {
        etcd::restore(&self.spec, Config::read()?.snapshotter().unwrap_or(&self.snapshotter))
    }

    fn start_control_plane(&mut self) -> Result<()> {
        if self.spec.plan.joined.is_none() && self.spec.plan.control_planes().count() == 1 {
            election::hasten();
        }
        kubernetes::restart_control_plane(&self.supervisor, &self.credentials, || self.await_pods_needs())
    }

    fn start_kubelet(&mut self) -> Result<()> {
        self.await_pods_needs()?;
        kubernetes::restart_worker(&self.supervisor, &self.credentials)
    }

    fn start_agent(&mut self) -> Result<()> {
        let networking = &self.spec.plan.networking;
        if let Some(own) = self.addresses.first().filter(|_| self.role == Role::ControlPlane)
            && let Err(error) = network::bridge_api_service(networking, *own)
        {
            tracing::warn!("CoreDNS has to wait for kube-proxy: {error:#}");
        }
        let mut args = vec!["agent", "node"];
        args.extend((!networking.disable_default_cni && !networking.in_daemon_set).then_some("network"));
        args.extend((self.role == Role::ControlPlane).then_some("cluster"));
        self.start_own_service("agent", args)
    }

    fn watch_for_clients(&mut self) -> Result<()> {
        sleep::start(&self.spec, &self.credentials)
    }
}
