//! Keeps `enable` from overwriting what a user has changed in an add-on's objects.
//!
//! An object that the add-on defines as it did last time is left as it is. One that it defines differently is
//! applied, unless that would change a field which somebody else has set, or bring back one that they have removed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use similar::TextDiff;
use skiff_image::Digest;
use skiff_kube::ApiError;
use skiff_kube::object::{annotation, array, label, text};

use super::apply::{MANAGER, Step};
use super::identity::{CLAIM, DEFINITION};
use super::record::Record;
use super::{Engine, Identity, OWNER_LABEL};

/// The digest of the object as the add-on defined it when it was last applied.
pub(super) const APPLIED: &str = "skiff.internal/applied";

pub(super) fn digest(object: &Value) -> String {
    Digest::of(object.to_string().as_bytes()).hex()[..16].to_owned()
}

/// The fields that each of an add-on's objects has, by its identity. They are digests, to keep the record small.
pub(super) type Fields = BTreeMap<String, BTreeSet<String>>;

pub(super) fn fields_of<'v>(objects: impl Iterator<Item = &'v Value>) -> Fields {
    let small = objects.filter(|object| object["kind"] != DEFINITION);
    small.map(|object| (Identity::of(object).to_string(), fields(object, ""))).collect()
}

/// A list whose items have no names counts as one field.
fn fields(value: &Value, path: &str) -> BTreeSet<String> {
    let named =
        value.as_array().into_iter().flatten().filter_map(|item| Some((item["name"].as_str()?, item)));
    let children =
        value.as_object().into_iter().flatten().map(|(key, inner)| (key.as_str(), inner)).chain(named);
    let mut all: BTreeSet<_> =
        children.flat_map(|(key, inner)| fields(inner, &format!("{path}/{key}"))).collect();
    all.insert(Digest::of(path.as_bytes()).hex()[..8].to_owned());
    all
}

impl Engine<'_> {
    /// Marks the steps whose objects stay as they are, and refuses if another step would undo a user's edit.
    /// `initial` are the objects that the cluster was created with.
    pub(super) fn spare_edits(&self, old: &Record, steps: &mut [Step], initial: &[Value]) -> Result<()> {
        let (addon, initial_fields) = (&old.name, fields_of(initial.iter()));
        let initial: Vec<_> = initial.iter().map(digest).collect();
        let mut differences = Vec::new();
        for step in steps {
            let Some(found) = &step.found else { continue };
            let wanted = annotation(&step.wanted, APPLIED);
            step.is_unchanged = match label(found, OWNER_LABEL) {
                Some(_) => annotation(found, APPLIED) == wanted,
                None => initial.iter().any(|digest| Some(digest.as_str()) == wanted),
            };
            let earlier = if label(found, OWNER_LABEL).is_some() { &old.fields } else { &initial_fields };
            let edited = match self.overwritten(step, found)? {
                None if !step.is_unchanged => self.brought_back(step, found, earlier),
                edited => edited,
            };
            let Some(result) = edited else { continue };
            if step.is_unchanged {
                self.reporter.note(&format!(
                    "Keeping your changes to {}; `skiff enable {addon} --overwrite` sets them back.",
                    step.identity
                ));
            } else {
                differences.push(difference(step, found, &result)?);
            }
        }
        if !differences.is_empty() {
            bail!(
                "it would overwrite your changes:\n{}\nAdd --overwrite to do so, or keep them in `skiff addons edit {addon}`.",
                differences.join("\n")
            );
        }
        Ok(())
    }

    /// What the object would become, if applying it would bring back a field that a user has removed.
    fn brought_back(&self, step: &Step, found: &Value, earlier: &Fields) -> Option<Value> {
        let removed = earlier.get(&step.identity.to_string())? - &fields(found, "");
        // The server drops some fields itself, and those would not come back. A refusal is for `apply` to report.
        let result = self.client.apply_dry_run(&step.wanted, MANAGER, true).ok()?;
        (!removed.is_disjoint(&fields(&result, ""))).then_some(result)
    }

    /// What the object would become, if applying it would take away something that a user has put there.
    fn overwritten(&self, step: &Step, found: &Value) -> Result<Option<Value>> {
        let entries =
            array(found, "/metadata/managedFields").iter().filter(|entry| entry["subresource"] != "status");
        let users: Vec<_> =
            entries.map(|entry| text(entry, "/manager")).filter(|name| is_user(name)).collect();
        if users.is_empty() {
            return Ok(None);
        }
        let refusal = |force| match self.client.apply_dry_run(&step.wanted, MANAGER, force) {
            Ok(result) => Ok(Ok(result)),
            Err(error) => ApiError::find(&error).cloned().map(Err).ok_or(error),
        };
        let Err(conflict) = refusal(false)? else { return Ok(None) };
        Ok(match refusal(true)? {
            // The message names each manager in quotes.
            Ok(result) => {
                users.iter().any(|user| conflict.message.contains(&format!("{user:?}"))).then_some(result)
            }
            // A field cannot be changed, so the object would be made anew. A claim never is.
            Err(refusal) if refusal.code == ApiError::INVALID && step.identity.kind != CLAIM => {
                Some(step.wanted.clone())
            }
            Err(_) => None,
        })
    }
}

fn is_user(manager: &str) -> bool {
    !manager.starts_with("skiff")
        && !["kubeadm", "kube-apiserver", "kube-controller-manager", "kube-scheduler"].contains(&manager)
}

fn difference(step: &Step, found: &Value, result: &Value) -> Result<String> {
    let identity = &step.identity;
    if identity.kind == "Secret" {
        return Ok(format!("{identity}, whose contents are not shown"));
    }
    let lines = |object: &Value| -> Result<String> {
        let mut object = object.clone();
        let metadata = json!({
            "managedFields": null, "resourceVersion": null, "generation": null,
            "labels": {OWNER_LABEL: null},
            "annotations": {APPLIED: null, "kubectl.kubernetes.io/last-applied-configuration": null},
        });
        json_patch::merge(&mut object, &json!({"metadata": metadata, "status": null}));
        // A file in a ConfigMap is compared line by line, however it is quoted.
        Ok(skiff_spec::yaml::to_string(&object)?.replace("\\n", "\n"))
    };
    let (now, then) = (lines(found)?, lines(result)?);
    let diff = TextDiff::from_lines(&now, &then);
    Ok(diff.unified_diff().header(&format!("{identity} now"), &format!("{identity} afterwards")).to_string())
}
