//! Keeps `enable` from overwriting what a user has changed in an add-on's objects.
//!
//! An object that the add-on defines as it did last time is left as it is. One that it defines differently is
//! applied, unless that would change a field which somebody else has set, or bring back one that they have removed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use similar::TextDiff;
use skiff_image::Digest;
use skiff_kube::ApiError;
use skiff_kube::blocking::Client;
use skiff_process::Reporter;

use super::apply::Step;
use super::manifest::Manifest;
use super::{CLAIM, DEFINITION, OWNER_LABEL, annotation, label};
use crate::record::Record;

/// The digest of the object as the add-on defined it when it was last applied.
pub(crate) const APPLIED: &str = "skiff.internal/applied";

pub(crate) fn digest(document: &Value) -> String {
    Digest::of(document.to_string().as_bytes()).hex()[..16].to_owned()
}

/// The fields that each of an add-on's objects has, by its name. They are digests, to keep the record small.
pub(crate) type Fields = BTreeMap<String, BTreeSet<String>>;

pub(crate) fn fields_of(manifests: &[Manifest]) -> Fields {
    let small = manifests.iter().filter(|manifest| manifest.id.kind != DEFINITION);
    small.map(|manifest| (manifest.id.to_string(), fields(&manifest.document, ""))).collect()
}

/// A list whose items have no names counts as one field.
fn fields(value: &Value, path: &str) -> BTreeSet<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, inner)| (key.as_str(), inner)).collect(),
        Value::Array(items) => items.iter().filter_map(|item| Some((item["name"].as_str()?, item))).collect(),
        _ => Vec::new(),
    };
    let mut all: BTreeSet<_> =
        children.iter().flat_map(|(key, inner)| fields(inner, &format!("{path}/{key}"))).collect();
    all.insert(Digest::of(path.as_bytes()).hex()[..8].to_owned());
    all
}

/// Marks the steps whose objects stay as they are, and refuses if another step would undo a user's edit.
/// `initial` are the objects that the cluster was created with.
pub(crate) fn protect(
    client: &Client,
    reporter: &dyn Reporter,
    old: &Record,
    steps: &mut [Step],
    initial: &[Manifest],
) -> Result<()> {
    let (addon, initial_fields) = (&old.name, fields_of(initial));
    let initial_digests: Vec<_> = initial.iter().map(|manifest| digest(&manifest.document)).collect();
    let mut differences = Vec::new();
    for step in steps {
        let Some(found) = &step.found else { continue };
        let (is_unchanged, earlier_fields) = match label(found, OWNER_LABEL) {
            Some(_) => (annotation(found, APPLIED) == Some(&step.digest), &old.fields),
            None => (initial_digests.contains(&step.digest), &initial_fields),
        };
        step.is_unchanged = is_unchanged;
        let mut edited = overwritten(client, step, found)?;
        // Helm applies an unchanged object too.
        if edited.is_none() && (!is_unchanged || step.is_in_release()) {
            edited = brought_back(client, step, found, earlier_fields)?;
        }
        let Some(result) = edited else { continue };
        if is_unchanged {
            step.is_pinned = true;
            reporter.note(&format!(
                "Keeping your changes to {}; `skiff enable {addon} --overwrite` sets them back.",
                step.id
            ));
        } else {
            differences.push(difference(step, serde_json::to_value(found)?, result)?);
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

/// What the object would become, or the API server's refusal.
fn dry_run(client: &Client, step: &Step, force: bool) -> Result<Result<Value, ApiError>> {
    match step.dry_run(client, force) {
        Ok(result) => Ok(Ok(serde_json::to_value(result)?)),
        Err(error) => error.downcast().map(Err),
    }
}

/// What the object would become, if applying it would bring back a field that a user has removed.
fn brought_back(
    client: &Client,
    step: &Step,
    found: &DynamicObject,
    earlier: &Fields,
) -> Result<Option<Value>> {
    let Some(earlier) = earlier.get(&step.id.to_string()) else { return Ok(None) };
    let removed = earlier - &fields(&serde_json::to_value(found)?, "");
    if removed.is_empty() {
        return Ok(None);
    }
    // The server drops some fields itself, and those would not come back. A refusal is for `apply` to report.
    let Ok(result) = dry_run(client, step, true)? else { return Ok(None) };
    Ok((!removed.is_disjoint(&fields(&result, ""))).then_some(result))
}

/// What the object would become, if applying it would take away something that a user has put there.
fn overwritten(client: &Client, step: &Step, found: &DynamicObject) -> Result<Option<Value>> {
    let entries =
        found.managed_fields().iter().filter(|entry| entry.subresource.as_deref() != Some("status"));
    let users: Vec<_> =
        entries.filter_map(|entry| entry.manager.as_deref()).filter(|name| is_user(name, step)).collect();
    if users.is_empty() {
        return Ok(None);
    }
    let Err(conflict) = dry_run(client, step, false)? else { return Ok(None) };
    Ok(match dry_run(client, step, true)? {
        // The message names each manager in quotes.
        Ok(result) => {
            users.iter().any(|user| conflict.message.contains(&format!("{user:?}"))).then_some(result)
        }
        // A field cannot be changed, so the object would be made anew. A claim never is.
        Err(refusal) if refusal.code == ApiError::INVALID && step.id.kind != CLAIM => {
            Some(step.wanted.clone())
        }
        Err(_) => None,
    })
}

fn is_user(manager: &str, step: &Step) -> bool {
    match manager {
        "kubeadm" | "kube-apiserver" | "kube-controller-manager" | "kube-scheduler" => false,
        "helm" => !step.is_in_release(),
        other => !other.starts_with("skiff"),
    }
}

fn difference(Step { id, .. }: &Step, found: Value, result: Value) -> Result<String> {
    if id.kind == "Secret" {
        return Ok(format!("{id}, whose contents are not shown"));
    }
    let lines = |mut object: Value| -> Result<String> {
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
    Ok(diff.unified_diff().header(&format!("{id} now"), &format!("{id} afterwards")).to_string())
}
