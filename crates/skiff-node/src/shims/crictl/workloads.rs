//! `crictl ps` and `pods`.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::{Context, Result};
use regex::Regex;
use skiff_containerd::cri::{self, CONTAINER_STATES, Container, Labels, POD_STATES, Runtime};

use super::print::{self, Listing};

const POD_NAME: &str = "io.kubernetes.pod.name";
const POD_NAMESPACE: &str = "io.kubernetes.pod.namespace";

/// The filters that containers and pods share.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Filter {
    /// Only ids that start like this
    #[arg(long, default_value = "", hide_default_value = true)]
    id: String,
    /// Only names that match this regular expression
    #[arg(long)]
    name: Option<Regex>,
    /// Only namespaces that match this regular expression
    #[arg(long)]
    namespace: Option<Regex>,
    /// Only this state
    #[arg(short, long)]
    state: Option<String>,
    /// Only with this KEY=VALUE; may be repeated
    #[arg(long)]
    label: Vec<String>,
    /// Only the newest, in any state
    #[arg(short, long)]
    latest: bool,
    /// Only this many of the newest, in any state
    #[arg(short = 'n', long)]
    last: Option<usize>,
}

impl Filter {
    fn admits(&self, id: &str, name: &str, namespace: &str, labels: &Labels) -> bool {
        let has_label =
            |wanted: &String| labels.iter().any(|(key, value)| format!("{key}={value}") == *wanted);
        id.starts_with(&self.id)
            && self.name.as_ref().is_none_or(|pattern| pattern.is_match(name))
            && self.namespace.as_ref().is_none_or(|pattern| pattern.is_match(namespace))
            && self.label.iter().all(has_label)
    }

    /// The number of the state that was asked for.
    fn state(&self, names: &[&str]) -> Result<Option<usize>> {
        let number = |wanted: &String| {
            let found = names.iter().position(|name| name.eq_ignore_ascii_case(wanted));
            found.with_context(|| format!("--state must be one of {}", names.join(", ").to_lowercase()))
        };
        self.state.as_ref().map(number).transpose()
    }

    fn limit(&self) -> Option<usize> {
        if self.latest { Some(1) } else { self.last }
    }
}

#[derive(clap::Args)]
pub struct Containers {
    /// Not only those that run
    #[arg(short, long)]
    all: bool,
    /// Only in the pod whose id starts like this
    #[arg(short, long, default_value = "", hide_default_value = true)]
    pod: String,
    /// Only of this image
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    listing: Listing,
}

impl Containers {
    pub fn run(&self, runtime: &Runtime, out: &mut dyn Write) -> Result<()> {
        let containers = self.chosen(runtime)?;
        let header =
            ["CONTAINER", "IMAGE", "CREATED", "STATE", "NAME", "ATTEMPT", "POD ID", "POD", "NAMESPACE"];
        let mut table = vec![print::header(&header)];
        table.extend(containers.iter().map(|container| {
            let image = &container.image.image;
            vec![
                self.listing.id(&container.id),
                if image.starts_with("sha256:") { self.listing.id(image) } else { image.clone() },
                print::age(container.created_at),
                cri::state_name(&CONTAINER_STATES, container.state).to_owned(),
                container.metadata.name.clone(),
                container.metadata.attempt.to_string(),
                self.listing.id(&container.pod_sandbox_id),
                label(container, POD_NAME).to_owned(),
                label(container, POD_NAMESPACE).to_owned(),
            ]
        }));
        self.listing.print("containers", &containers, &table, out)
    }

    fn chosen(&self, runtime: &Runtime) -> Result<Vec<Container>> {
        let any_state = self.all || self.filter.limit().is_some();
        let state = self.filter.state(&CONTAINER_STATES)?.or((!any_state).then_some(cri::RUNNING));
        let mut containers = runtime.containers()?;
        containers.retain(|it| {
            state.is_none_or(|state| state == it.state as usize)
                && it.pod_sandbox_id.starts_with(&self.pod)
                && self.filter.admits(&it.id, &it.metadata.name, label(it, POD_NAMESPACE), &it.labels)
        });
        if let Some(name) = &self.image {
            let image = runtime.image(name)?.status.unwrap_or_default();
            containers.retain(|it| it.image_ref == image.id || image.repo_digests.contains(&it.image_ref));
        }
        containers.sort_by_key(|container| Reverse(container.created_at));
        containers.truncate(self.filter.limit().unwrap_or(usize::MAX));
        Ok(containers)
    }
}

fn label<'a>(container: &'a Container, key: &str) -> &'a str {
    container.labels.get(key).map_or("unknown", String::as_str)
}

#[derive(clap::Args)]
pub struct Pods {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    listing: Listing,
}

impl Pods {
    pub fn run(&self, runtime: &Runtime, out: &mut dyn Write) -> Result<()> {
        let state = self.filter.state(&POD_STATES)?;
        let mut pods = runtime.pods()?;
        pods.retain(|pod| {
            state.is_none_or(|state| state == pod.state as usize)
                && self.filter.admits(&pod.id, &pod.metadata.name, &pod.metadata.namespace, &pod.labels)
        });
        pods.sort_by_key(|pod| Reverse(pod.created_at));
        pods.truncate(self.filter.limit().unwrap_or(usize::MAX));
        let header = ["POD ID", "CREATED", "STATE", "NAME", "NAMESPACE", "ATTEMPT", "RUNTIME"];
        let mut table = vec![print::header(&header)];
        table.extend(pods.iter().map(|pod| {
            vec![
                self.listing.id(&pod.id),
                print::age(pod.created_at),
                cri::state_name(&POD_STATES, pod.state).to_owned(),
                pod.metadata.name.clone(),
                pod.metadata.namespace.clone(),
                pod.metadata.attempt.to_string(),
                if pod.runtime_handler.is_empty() { "(default)" } else { &pod.runtime_handler }.to_owned(),
            ]
        }));
        self.listing.print("items", &pods, &table, out)
    }
}
