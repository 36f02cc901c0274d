//! Turns an add-on's templates into what is to be made on this cluster. Nothing is changed here.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use skiff_kube::object::{self, array, text};

use super::effects::Effects;
use super::health::Check;
use super::identity::{DEFINITION, NAMESPACE};
use super::{Engine, Identity};
use crate::Addon;
use crate::addon::definition::{self, Expectation, Include, Port, Requirement, Rewrite};
use crate::arguments::Values;
use crate::template::Scope;
use crate::text::as_text;

/// An add-on with the values that its templates may name.
pub(super) struct Template<'a> {
    pub addon: &'a Addon,
    scope: Scope,
}

/// The objects of an add-on, in the order in which they are applied.
#[derive(Default)]
pub(super) struct Objects {
    /// A chart's hooks that run first, one by one.
    pub before: Vec<Value>,
    pub main: Vec<Value>,
    /// A chart's hooks that run once the main objects work.
    pub after: Vec<Value>,
}

impl Objects {
    /// Adds a main object, in place of an earlier one of the same kind and name.
    pub(super) fn put(&mut self, object: Value) {
        let identity = Identity::of(&object);
        self.main.retain(|earlier| Identity::of(earlier) != identity);
        self.main.push(object);
    }
}

pub(super) struct Rendered {
    pub objects: Objects,
    pub effects: Effects,
    pub checks: Vec<Check>,
    pub notes: Vec<String>,
}

impl Template<'_> {
    /// One section of `addon.yaml`, rendered and then read as its type.
    pub(super) fn section<T: DeserializeOwned + Default>(&self, name: &str, template: &Value) -> Result<T> {
        let read = || -> Result<T> {
            let rendered = self.scope.render(template)?.filter(|value| !value.is_null());
            Ok(rendered.map(serde_json::from_value).transpose()?.unwrap_or_default())
        };
        read().with_context(|| format!("{}: {name}", self.addon.folder.describe(definition::FILE)))
    }

    pub(super) fn requirements(&self) -> Result<Vec<Requirement>> {
        self.section("requires", &self.addon.definition.requires)
    }

    fn manifests(&self) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        for (file, documents) in self.addon.manifests()? {
            let rendered = self.scope.render_list(&documents).and_then(flatten);
            objects.extend(rendered.context(file)?);
        }
        Ok(objects)
    }
}

impl Engine<'_> {
    pub(super) fn template<'t>(&self, addon: &'t Addon, arguments: Values) -> Result<Template<'t>> {
        let mut scope = Scope::default();
        scope.set("args", arguments.into());
        scope.set("cluster", self.cluster_values()?);
        Ok(Template { addon, scope })
    }

    fn cluster_values(&self) -> Result<Value> {
        let kubeadm = self.client.get_opt("/api/v1/namespaces/kube-system/configmaps/kubeadm-config")?;
        let kubeadm =
            skiff_spec::yaml::parse(text(&kubeadm.unwrap_or_default(), "/data/ClusterConfiguration"))?;
        Ok(json!({
            "name": self.cluster.name(),
            "address": self.listen_address(),
            "controlPlane": self.control_plane()?,
            "host": skiff_spec::layout::HOST_NAME,
            "domain": kubeadm["networking"]["dnsDomain"].as_str().unwrap_or("cluster.local"),
            "dnsAddress": self.cluster.record.dns.as_ref().map(|dns| dns.server),
            "caBundle": BASE64_STANDARD.encode(self.cluster.credentials(false)?.ca_pem),
        }))
    }

    /// `old` is what the add-on has in place already; `upgrade` is whether it is enabled.
    pub(super) fn render(
        &self,
        mut template: Template<'_>,
        old: &Effects,
        upgrade: bool,
    ) -> Result<Rendered> {
        let definition = &template.addon.definition;
        self.check_preconditions(&template)?;
        let effects = self.render_effects(&mut template, old)?;
        Ok(Rendered {
            effects,
            objects: self.render_objects(&template, upgrade)?,
            checks: template.section("health", &definition.health)?,
            notes: template.section("notes", &definition.notes)?,
        })
    }

    fn check_preconditions(&self, template: &Template<'_>) -> Result<()> {
        let definition = &template.addon.definition;
        for Expectation { value, equals, otherwise } in
            template.section::<Vec<_>>("expect", &definition.expect)?
        {
            ensure!(value == equals, "this cluster has {equals}, not {value}: {otherwise}");
        }
        for needed in template.section::<Vec<Identity>>("needs", &definition.needs)? {
            ensure!(needed.get(&self.client)?.is_some(), "there is no {needed}; create it first");
        }
        Ok(())
    }

    /// Also makes `${images}`, `${routes}` and `${ports}` known to the sections that come later.
    fn render_effects(&self, template: &mut Template<'_>, old: &Effects) -> Result<Effects> {
        let (definition, folder) = (&template.addon.definition, &template.addon.folder);
        let (mut effects, mut images) = (Effects::default(), Map::new());
        for package in template.section::<Vec<String>>("packages", &definition.packages)? {
            let published = self.store.published_addon_image(&package, &self.node_architecture()?)?;
            if published.is_none() {
                effects.packages.push(package.clone());
            }
            let image = published.map_or_else(|| skiff_image::addon_image_name(&package), Ok)?;
            images.insert(package, image.into());
        }
        template.scope.set("images", images.into());
        if let Some(root) = folder.on_disk() {
            effects.archives = folder.list("images")?.iter().map(|file| root.join(file)).collect();
        }

        if !definition.routes.is_null() {
            let routes =
                self.plan_routes(&template.section::<Vec<_>>("routes", &definition.routes)?, &old.routes)?;
            template.scope.set("routes", json!({"unreachable": routes.is_none()}));
            effects.routes = routes.unwrap_or_default();
        }

        let declared = definition.ports.as_array().into_iter().flatten();
        let mut ports: Map<_, _> = declared.map(|port| (as_text(&port["name"]), Value::Null)).collect();
        for port in template.section::<Vec<Port>>("ports", &definition.ports)? {
            ports.insert(port.name.clone(), self.choose_ports(&port, &old.ports, &mut effects.ports)?);
        }
        template.scope.set("ports", ports.into());

        effects.host_access = template.section("hostAccess", &definition.host_access)?;
        effects.files = template.section("files", &definition.files)?;
        self.ensure_files_are_free(&effects.files, old)?;
        effects.patches = self.plan_changes(template.section("patches", &definition.patches)?, old)?;
        Ok(effects)
    }

    pub(super) fn render_objects(&self, template: &Template<'_>, upgrade: bool) -> Result<Objects> {
        let definition = &template.addon.definition;
        let mut objects = match template.section("chart", &definition.chart)? {
            Some(chart) => self.render_chart(template.addon, &chart, upgrade)?,
            None => Objects::default(),
        };
        for Include::ClusterDns in template.section::<Vec<_>>("include", &definition.include)? {
            objects.main.extend(self.cluster.dns_objects()?);
        }
        // A manifest takes the place of the same object from the chart.
        for object in template.manifests()? {
            objects.put(object);
        }
        for rewrite in template.section::<Vec<_>>("rewrites", &definition.rewrites)? {
            apply_rewrite(&rewrite, &mut objects.main)?;
        }
        objects.main.sort_by_key(rank);
        Ok(objects)
    }
}

/// Opens `List`s, and refuses a document that is not an object with a name.
pub(super) fn flatten(documents: Vec<Value>) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (index, document) in documents.into_iter().enumerate() {
        if text(&document, "/kind").ends_with("List") && document["items"].is_array() {
            objects.extend(flatten(array(&document, "/items").to_vec())?);
            continue;
        }
        for field in ["/apiVersion", "/kind", "/metadata/name"] {
            ensure!(
                !text(&document, field).is_empty(),
                "object {} has no {}",
                index + 1,
                field[1..].replace('/', ".")
            );
        }
        objects.push(document);
    }
    Ok(objects)
}

fn apply_rewrite(rewrite: &Rewrite, objects: &mut [Value]) -> Result<()> {
    let Rewrite { kind, name, field, find, replace } = rewrite;
    let object = objects.iter_mut().find(|object| object["kind"] == *kind && object::name(object) == name);
    match object.and_then(|object| object.pointer_mut(field)) {
        Some(Value::String(text)) if text.contains(find) => *text = text.replace(find, replace),
        _ => bail!("rewrites: the add-on has no {kind} {name} with {find:?} in {field}"),
    }
    Ok(())
}

/// Objects of a lower rank are applied first, so that each finds what it refers to.
pub(super) fn rank(object: &Value) -> u8 {
    let identity = Identity::of(object);
    let is_custom = identity.group().contains('.') && !identity.group().ends_with(".k8s.io");
    match identity.kind.as_str() {
        NAMESPACE => 0,
        DEFINITION => 1,
        _ if is_custom => 5,
        "APIService" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => 4,
        "CronJob" | "DaemonSet" | "Deployment" | "Job" | "Pod" | "ReplicaSet" | "StatefulSet" => 3,
        _ => 2,
    }
}
