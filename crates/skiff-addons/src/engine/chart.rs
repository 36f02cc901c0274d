//! Helm charts. Helm renders them, and their objects are then treated like any add-on's.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skiff_kube::object::{self, annotation, text};
use skiff_process::{Runner, SHORT};

use super::discovery::Served;
use super::render::{Objects, flatten, rank};
use super::{Engine, json_file};
use crate::Addon;
use crate::addon::definition::Chart;
use crate::text::as_text;

const HOOK: &str = "helm.sh/hook";

impl Engine<'_> {
    pub(super) fn render_chart(&self, addon: &Addon, chart: &Chart, upgrade: bool) -> Result<Objects> {
        let namespace = chart.namespace.as_deref().unwrap_or(&addon.name);
        let rendered = self.helm_template(addon, chart, namespace, upgrade)?;
        let mut rendered =
            flatten(skiff_spec::yaml::parse_all(&rendered)?).context("in the chart's output")?;
        for object in &mut rendered {
            if object::namespace(object).is_empty() && self.is_namespaced(object) {
                object["metadata"]["namespace"] = namespace.into();
            }
        }
        Ok(into_stages(rendered, namespace, if upgrade { "upgrade" } else { "install" }))
    }

    /// A kind that the cluster does not serve yet counts as namespaced; the server drops a needless namespace.
    fn is_namespaced(&self, object: &Value) -> bool {
        self.client.path_of(object).map_or(true, |path| path.contains("/namespaces/default/"))
            && object["kind"] != "Namespace"
    }

    fn helm_template(&self, addon: &Addon, chart: &Chart, namespace: &str, upgrade: bool) -> Result<String> {
        let scratch = tempfile::tempdir()?;
        let folder = addon.folder.on_disk().unwrap_or(scratch.path());
        if addon.folder.on_disk().is_none() {
            addon.folder.copy_to(folder)?;
        }
        let (values, kubeconfig) = (json_file(&chart.values.clone().into())?, self.kubeconfig_file()?);

        let mut helm = Command::new(self.store.tool("helm", None, self.reporter)?);
        helm.current_dir(folder).env("KUBECONFIG", kubeconfig.path());
        // `--dry-run=server` lets `lookup` find the passwords that the chart made up last time.
        helm.args(["template", "--include-crds", "--dry-run=server"]).arg("--values").arg(values.path());
        helm.args(upgrade.then_some("--is-upgrade"));
        helm.arg(format!("--namespace={namespace}"));
        helm.arg(format!("--kube-version={}", text(&self.client.get("/version")?, "/gitVersion")));
        helm.args(self.api_versions()?.iter().map(|version| format!("--api-versions={version}")));
        helm.args(chart.repository.iter().map(|url| format!("--repo={url}")));
        helm.args(chart.version.iter().map(|version| format!("--version={}", as_text(version))));
        helm.args(["--", chart.release.as_deref().unwrap_or(&addon.name), &chart.source]);

        let runner = Runner::new(self.reporter, SHORT);
        runner.output(&mut helm).with_context(|| format!("helm cannot render the chart {}", chart.source))
    }

    /// What a chart finds in `.Capabilities.APIVersions`: each group version, and each with a kind after it.
    fn api_versions(&self) -> Result<BTreeSet<String>> {
        let mut versions = BTreeSet::new();
        for Served { api_version, resources } in self.served()? {
            versions.extend(
                resources.iter().map(|resource| format!("{api_version}/{}", text(resource, "/kind"))),
            );
            versions.insert(api_version);
        }
        Ok(versions)
    }
}

/// Parts the hooks for `event` from the chart's main objects, and leaves out other hooks.
fn into_stages(mut rendered: Vec<Value>, namespace: &str, event: &str) -> Objects {
    // Helm runs hooks by weight, then by name. Kinds come between, so that a Job finds its ServiceAccount.
    rendered.sort_by_cached_key(|object| {
        let weight = annotation(object, "helm.sh/hook-weight").and_then(|weight| weight.parse::<i64>().ok());
        let hook_name = annotation(object, HOOK).map(|_| object::name(object).to_owned());
        (weight.unwrap_or(0), rank(object), hook_name)
    });
    let mut objects = Objects::default();
    objects.put(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
    for object in rendered {
        let Some(hooks) = annotation(&object, HOOK) else {
            objects.put(object);
            continue;
        };
        for (moment, stage) in [("pre", &mut objects.before), ("post", &mut objects.after)] {
            if hooks.split(',').any(|hook| hook.trim().eq_ignore_ascii_case(&format!("{moment}-{event}"))) {
                stage.push(object.clone());
            }
        }
    }
    objects
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hooks_are_ordered_by_weight_kind_and_name() {
        let hook = |kind, name, hooks, weight| {
            let annotations = json!({HOOK: hooks, "helm.sh/hook-weight": weight});
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}})
        };
        let rendered = vec![
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "plain"}}),
            hook("Pod", "2-seed", "pre-install", ""),
            hook("Pod", "1-migrate", "post-install, Pre-Install", "0"),
            hook("ServiceAccount", "account", "pre-install", "0"),
            hook("Pod", "wait", "pre-install", "-5"),
            hook("Pod", "other", "pre-upgrade,test", "0"),
        ];
        let Objects { before, main, after } = into_stages(rendered, "home", "install");
        let names = |stage: &[Value]| stage.iter().map(object::name).collect::<Vec<_>>().join(" ");
        assert_eq!(names(&before), "wait account 1-migrate 2-seed");
        assert_eq!([names(&main), names(&after)], ["home plain", "1-migrate"]);
    }
}
