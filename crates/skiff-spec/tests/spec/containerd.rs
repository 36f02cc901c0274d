//! Patches to containerd's config.

use skiff_spec::containerd::{CRI, CRI_IMAGES, check, patch};
use skiff_spec::plan::ContainerdPatches;

use crate::assert_says;

const BASE: &str = "version = 2\n[plugins.\"io.containerd.cri\"]\nlimit = 3\nlist = [\"a\"]\nold = true\n";

fn patches(merge: &[&str], json6902: &[&str]) -> ContainerdPatches {
    let owned = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
    ContainerdPatches { merge: owned(merge), json6902: owned(json6902) }
}

fn table(text: &str) -> toml::Table {
    text.parse().unwrap()
}

#[test]
fn tables_merge_lists_are_replaced_and_json_patches_come_last() {
    let merge = "[plugins.\"io.containerd.cri\"]\nlist = [\"b\"]\nmirrors.\"localhost:5000\".ratio = 1.0";
    let json = r#"[{"op": "remove", "path": "/plugins/io.containerd.cri/old"},
                   {"op": "add", "path": "/plugins/io.containerd.cri/list/-", "value": "c"}]"#;
    let (text, warnings) = patch(BASE, &patches(&[merge, ""], &[json]), None).unwrap();
    let expected = "version = 2\n[plugins.\"io.containerd.cri\"]\nlimit = 3\nlist = [\"b\", \"c\"]\n\
                    mirrors.\"localhost:5000\".ratio = 1.0";
    assert_eq!(table(&text), table(expected));
    assert!(warnings.is_empty());
}

#[test]
fn a_patch_for_another_version_is_skipped_with_a_warning() {
    let patches = patches(&["version = 4\na = 1", "version = 2\nb = 1"], &[]);
    let (text, warnings) = patch(BASE, &patches, None).unwrap();
    assert_eq!(table(&text), table(&format!("b = 1\n{BASE}")));
    assert!(warnings[0].starts_with("containerdConfigPatches[0] matches nothing"), "{warnings:?}");
    assert_eq!(check(&patches).unwrap(), warnings);
}

#[test]
fn a_runtime_copied_from_kind_loses_what_only_kind_has() {
    let copied = "[gpu]\nbase_runtime_spec = '/etc/containerd/cri-base.json'\noptions.SystemdCgroup = true";
    let (text, warnings) = patch(BASE, &patches(&[copied], &[]), None).unwrap();
    assert_eq!(table(&text), table(&format!("gpu.options.SystemdCgroup = false\n{BASE}")));
    assert!(warnings[0].contains("no systemd"), "{warnings:?}");
}

#[test]
fn a_failing_operation_names_its_patch() {
    let patches = patches(&[], &["[]", r#"[{"op": "remove", "path": "/missing"}]"#]);
    assert_says(patch(BASE, &patches, None), &["containerdConfigPatchesJSON6902[1]", "/missing"]);
}

/// Stands for containerd where only the order of the steps matters: renames CRI's plugin and adds a default.
fn rename(config: &str) -> anyhow::Result<String> {
    Ok(config.replace(CRI, CRI_IMAGES) + "[plugins.'io.containerd.server.v1.grpc']\nuid = 0\n")
}

#[test]
fn patches_for_version_2_come_before_the_migration_and_the_others_after_it() {
    let merge = [
        format!("version = 3\n[plugins.'{CRI_IMAGES}']\na = 3"),
        format!("version = 2\n[plugins.'{CRI}']\na = 2\nb = 2"),
        format!("debug.level = 'info'\n[plugins.'{CRI}']\nc = 2\nd = 2\n[plugins.'{CRI_IMAGES}']\nd = 3"),
    ];
    let json = format!(
        "[{{op: replace, path: /plugins/{CRI_IMAGES}/e, value: 3}}, {{op: add, path: /plugins/{CRI}/e, value: 2}}]"
    );
    let patches = patches(&merge.each_ref().map(String::as_str), &[&json]);
    let (text, warnings) = patch("version = 2", &patches, Some(&rename)).unwrap();
    let expected = format!(
        "version = 3\ndebug.level = 'info'\nplugins.'{CRI_IMAGES}' = {{ a = 3, b = 2, c = 2, d = 3, e = 3 }}"
    );
    assert_eq!((table(&text), warnings), (table(&expected), Vec::new()));

    let (text, warnings) = patch("version = 2", &patches, None).unwrap();
    assert!(!text.contains(CRI_IMAGES) && warnings[0].contains("containerd 1"), "{text} {warnings:?}");
}
