//! Makes the node's registry the first place that containerd asks, before any mirror of the user's.

use skiff_oci::registry::{CACHED_HOSTS, OWN_HOSTS, USER_HOSTS};
use skiff_spec::containerd::{CRI, CRI_IMAGES};
use toml::{Table, Value};

/// `text` itself, comments and all, where it needs no change or is no configuration that containerd would take.
pub fn with_own_registry(text: String, own: &str) -> String {
    let Ok(original) = text.parse::<Table>() else { return text };
    let mut config = original.clone();
    if add_registry(&mut config, own).is_some() && config != original { config.to_string() } else { text }
}

fn table<'a>(parent: &'a mut Table, key: &str) -> Option<&'a mut Table> {
    parent.entry(key).or_insert_with(|| Table::new().into()).as_table_mut()
}

/// In whichever of containerd's two exclusive styles the user has chosen.
fn add_registry(config: &mut Table, own: &str) -> Option<()> {
    let plugin = if config.get("version")?.as_integer()? >= 3 { CRI_IMAGES } else { CRI };
    let settings = table(table(config, "plugins")?, plugin)?;
    if plugin == CRI_IMAGES {
        // The transfer service takes a list in `config_path` for one path (containerd 2.1, issue 12808).
        settings.insert("use_local_image_pull".into(), true.into());
    }
    let registry = table(settings, "registry")?;
    let configs = registry.get("configs").and_then(Value::as_table);
    let has_mirrors = registry.get("mirrors").and_then(Value::as_table).is_some_and(|all| !all.is_empty());
    if has_mirrors || configs.is_some_and(|all| all.values().any(|one| one.get("tls").is_some())) {
        let mirrors = table(registry, "mirrors")?;
        table(mirrors, "*")?;
        for (_, mirror) in mirrors.iter_mut() {
            let endpoints =
                mirror.as_table_mut()?.entry("endpoint").or_insert_with(|| Value::Array(Vec::new()));
            let endpoints = endpoints.as_array_mut()?;
            endpoints.retain(|endpoint| endpoint.as_str() != Some(own));
            endpoints.insert(0, own.into());
        }
    } else {
        let given = registry.get("config_path").and_then(Value::as_str).unwrap_or_default();
        let theirs: Vec<_> =
            given.split(':').filter(|path| !["", CACHED_HOSTS, OWN_HOSTS].contains(path)).collect();
        let theirs = if theirs.is_empty() { USER_HOSTS.to_owned() } else { theirs.join(":") };
        // The first holds copies of the user's files, each with the node's registry as its first host.
        registry.insert("config_path".into(), format!("{CACHED_HOSTS}:{theirs}:{OWN_HOSTS}").into());
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_that_has_it_keeps_its_comments() {
        for setting in ["config_path = '/mine'", "mirrors.'docker.io'.endpoint = ['http://mirror']"] {
            let once = with_own_registry(
                format!("version = 2\n[plugins.'{CRI}'.registry]\n{setting}"),
                "http://own",
            );
            assert!(
                once.contains("cached.d:/mine:") || once.contains(r#"["http://own", "http://mirror"]"#),
                "{once}"
            );
            let edited = format!("# mine\n{once}");
            assert_eq!(with_own_registry(edited.clone(), "http://own"), edited);
        }
    }
}
