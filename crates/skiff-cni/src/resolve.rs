//! Turns the config and a pod's annotations into the list of its attachments.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use serde_json::Map;

use crate::api::{Api, Pod};
use crate::attachment::Attachment;
use crate::call::Call;
use crate::config::Config;
use crate::definition::NetworkAttachmentDefinition;
use crate::error::{BAD_CONFIG, CniError};
use crate::network::{Network, first_config_file};
use crate::selection::{self, Selection};

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
const RESOURCE_NAME: &str = "k8s.v1.cni.cncf.io/resourceName";
const DEFAULT_NETWORK: &str = "v1.multus-cni.io/default-network";

/// A network under the name that the pod's status will show, and what the pod asks of it.
pub struct Choice {
    name: String,
    pub network: Network,
    selection: Selection,
}

impl Choice {
    fn from_disk(network: Network) -> Self {
        Self { name: network.name.clone(), network, selection: Selection::default() }
    }

    fn from_definition(
        definition: &NetworkAttachmentDefinition,
        selection: Selection,
        conf_dir: &Path,
    ) -> Result<Self> {
        let name = definition.name_any();
        let full_name = format!("{}/{name}", definition.namespace().unwrap_or_default());
        let network = match definition.config() {
            "" => Network::find(conf_dir, &name),
            config => serde_json::from_str(config)
                .context("spec.config is not JSON")
                .and_then(|config| Network::new(&config, &name)),
        };
        let unusable =
            || CniError::new(BAD_CONFIG, format!("cannot use the NetworkAttachmentDefinition {full_name}"));
        Ok(Self { network: network.with_context(unusable)?, name: full_name, selection })
    }
}

pub struct Resolver<'a> {
    pub config: &'a Config,
    pub api: &'a Api<'a>,
}

impl Resolver<'_> {
    /// All of the pod's attachments, the default network's first.
    pub fn attachments(&self, pod: &Pod, call: &Call) -> Result<Vec<Attachment>> {
        let home = pod.namespace().unwrap_or_default();
        let mut replacements = selections(pod, DEFAULT_NETWORK, &self.config.multus_namespace)?;
        ensure!(replacements.len() <= 1, "the annotation {DEFAULT_NETWORK} may name only one network");
        let mut choices = vec![match replacements.pop() {
            Some(selection) => self.selected(pod, selection)?,
            None => self.default_network()?,
        }];
        if self.config.cluster_network.is_none() {
            for delegate in self.config.delegates.iter().skip(1) {
                choices.push(Choice::from_disk(Network::new(delegate, "")?));
            }
        }
        if !self.config.system_namespaces.contains(&home) {
            for reference in &self.config.default_networks {
                choices.push(self.configured(reference)?);
            }
        }
        for selection in selections(pod, NETWORKS, &home)? {
            choices.push(self.selected(pod, selection)?);
        }
        choices
            .into_iter()
            .enumerate()
            .map(|(position, choice)| self.attach(position, choice, call))
            .collect()
    }

    /// `position` is 0 for the default network, which gets the runtime's interface name and requests.
    pub fn attach(&self, position: usize, choice: Choice, call: &Call) -> Result<Attachment> {
        let (interface, from_runtime) = match position {
            0 => (call.interface.clone(), self.config.runtime_config.clone()),
            _ => (choice.selection.interface.clone().unwrap_or_else(|| format!("net{position}")), Map::new()),
        };
        let call = Call { interface, ..call.clone() };
        Attachment::new(choice.name, choice.network, &choice.selection, call, from_runtime)
    }

    pub fn default_network(&self) -> Result<Choice> {
        match (&self.config.cluster_network, self.config.delegates.first()) {
            (Some(reference), _) => self.configured(reference),
            (None, Some(delegate)) => Network::new(delegate, "").map(Choice::from_disk),
            (None, None) => {
                bail!(CniError::new(
                    BAD_CONFIG,
                    "the config names no network; set clusterNetwork or delegates"
                ))
            }
        }
    }

    /// A network that the config names: by file, by directory, by its definition's name or by its own.
    fn configured(&self, reference: &str) -> Result<Choice> {
        let path = Path::new(reference);
        let network = if !path.is_absolute() {
            let (namespace, name) =
                reference.split_once('/').unwrap_or((&self.config.multus_namespace, reference));
            if let Some(definition) = self.api.definition(namespace, name)? {
                return Choice::from_definition(&definition, Selection::default(), &self.config.conf_dir);
            }
            Network::find(&self.config.conf_dir, reference)
                .with_context(|| format!("there is no NetworkAttachmentDefinition {namespace}/{name}"))
        } else if path.is_dir() {
            Network::from_file(
                &first_config_file(path)?.with_context(|| format!("{reference} holds no CNI config"))?,
            )
        } else {
            Network::from_file(path)
        };
        network.map(Choice::from_disk)
    }

    /// A network that the pod names.
    fn selected(&self, pod: &Pod, selection: Selection) -> Result<Choice> {
        let (home, namespace, name) =
            (pod.namespace().unwrap_or_default(), &selection.namespace, &selection.name);
        ensure!(
            self.config.allows(&home, namespace),
            "namespace isolation keeps pods in {home} from {namespace}/{name}; define it in {home}, or make {namespace} global"
        );
        let Some(definition) = self.api.definition(namespace, name)? else {
            let message =
                format!("cannot find a network-attachment-definition ({name}) in namespace ({namespace})");
            self.api.record_event(pod, "Warning", "NoNetworkFound", &message);
            bail!("{message}; create it, or correct the pod's annotation");
        };
        if definition.annotations().contains_key(RESOURCE_NAME) {
            let message =
                format!("{RESOURCE_NAME} of {namespace}/{name} is not supported: its plugin gets no device");
            self.api.record_event(pod, "Warning", "SettingIgnored", &message);
        }
        Choice::from_definition(&definition, selection, &self.config.conf_dir)
    }
}

fn selections(pod: &Pod, key: &str, home: &str) -> Result<Vec<Selection>> {
    selection::parse(pod.annotations().get(key).map_or("", String::as_str), home)
        .with_context(|| CniError::new(BAD_CONFIG, format!("the annotation {key} is invalid")))
}
