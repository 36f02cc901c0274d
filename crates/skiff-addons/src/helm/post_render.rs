//! skiff as Helm's post-renderer, which makes the release hold what the add-on defines.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{HOOK, POLICY_BY_SKIFF, RESOURCE_POLICY};
use crate::addon::definition::Rewrite;
use crate::objects::apply::Step;
use crate::objects::delete::may_hold_data;
use crate::objects::manifest::{Manifest, Origin};
use crate::objects::{NAMESPACE, OWNER_LABEL, ObjectRef};

/// What the skiff that runs Helm tells the skiff that Helm runs.
#[derive(Serialize, Deserialize)]
pub(super) struct Instructions {
    addon: String,
    namespace: String,
    rewrites: Vec<Rewrite>,
    /// For each object of the preview; `None` leaves it out, since somebody else's is used in its place.
    objects: Vec<(ObjectRef, Option<Change>)>,
}

#[derive(Serialize, Deserialize)]
struct Change {
    replacement: Option<Value>,
    marks: Value,
}

impl Instructions {
    pub(super) fn new(
        addon: &str,
        namespace: &str,
        templates: &[ObjectRef],
        steps: &[Step],
        rewrites: &[Rewrite],
    ) -> Result<Self> {
        let change = |step: &Step| -> Result<Change> {
            let replacement = match &step.found {
                Some(found) if step.is_pinned => {
                    Some(with_live_values(&step.wanted, &serde_json::to_value(found)?))
                }
                _ => (step.origin == Origin::ChartOverride).then(|| step.wanted.clone()),
            };
            Ok(Change { replacement, marks: step.marks.clone() })
        };
        let mut objects = Vec::new();
        for id in templates {
            objects.push((id.clone(), steps.iter().find(|step| step.id == *id).map(change).transpose()?));
        }
        Ok(Self {
            addon: addon.to_owned(),
            namespace: namespace.to_owned(),
            rewrites: rewrites.to_vec(),
            objects,
        })
    }

    /// What takes the place of one of the chart's objects.
    fn apply(&self, mut manifest: Manifest) -> Option<Value> {
        // Only Helm 4 shows hooks to a post-renderer.
        if manifest.annotation(HOOK).is_some() {
            return Some(manifest.document);
        }
        if manifest.id.kind == NAMESPACE {
            return None;
        }
        for rewrite in &self.rewrites {
            manifest.rewrite(rewrite);
        }
        let Manifest { id, mut document, .. } = manifest;
        let in_release_namespace = ObjectRef { namespace: self.namespace.clone(), ..id.clone() };
        let is_meant = |planned: &ObjectRef| {
            *planned == id || id.namespace.is_empty() && *planned == in_release_namespace
        };
        match self.objects.iter().find(|(planned, _)| is_meant(planned)) {
            Some((_, change)) => {
                let Change { replacement, marks } = change.as_ref()?;
                document = replacement.clone().unwrap_or(document);
                json_patch::merge(&mut document, marks);
            }
            None => {
                json_patch::merge(&mut document, &json!({"metadata": {"labels": {OWNER_LABEL: self.addon}}}))
            }
        }
        if may_hold_data(&id) && document["metadata"]["annotations"][RESOURCE_POLICY] != "keep" {
            let annotations = json!({RESOURCE_POLICY: "keep", POLICY_BY_SKIFF: "true"});
            json_patch::merge(&mut document, &json!({"metadata": {"annotations": annotations}}));
        }
        Some(document)
    }
}

/// The fields of `wanted` as they are in `live`, so that Helm finds nothing to change.
fn with_live_values(wanted: &Value, live: &Value) -> Value {
    let (Value::Object(wanted), Value::Object(live)) = (wanted, live) else { return live.clone() };
    wanted.iter().filter_map(|(key, inner)| Some((key, with_live_values(inner, live.get(key)?)))).collect()
}

/// Changes the `manifests` that Helm has rendered as `instructions` say.
pub fn post_render(instructions: &str, manifests: &str) -> Result<String> {
    let instructions: Instructions = serde_json::from_str(instructions)?;
    let mut output = String::new();
    for manifest in Manifest::read_all(skiff_spec::yaml::parse_all(manifests)?, Origin::Chart)? {
        if let Some(document) = instructions.apply(manifest) {
            output.extend(["---\n", &skiff_spec::yaml::to_string(&document)?]);
        }
    }
    // Helm takes no output at all for a failure.
    Ok(if output.is_empty() { "---\n# No objects\n".to_owned() } else { output })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pinned_fields_take_their_live_values_and_no_others_are_added() {
        let wanted = json!({"data": {"same": 1, "changed": 2, "removed": 3}, "list": [1]});
        let live = json!({"data": {"same": 1, "changed": 5, "added": 6}, "list": [1, 2], "status": {}});
        assert_eq!(
            with_live_values(&wanted, &live),
            json!({"data": {"same": 1, "changed": 5}, "list": [1, 2]})
        );
    }
}
