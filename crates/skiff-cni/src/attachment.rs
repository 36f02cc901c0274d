//! One network on one interface of one sandbox.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::call::Call;
use crate::json::text;
use crate::network::Network;
use crate::selection::Selection;
use crate::{error, plugin};

/// Requests that have no other way to a plugin than a capability, and would be lost in silence.
const NEED_A_CAPABILITY: [&str; 3] = ["portMappings", "bandwidth", "infinibandGUID"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    /// `NAMESPACE/NAME` of the definition, or the network's own name if it came from a file.
    pub name: String,
    /// Exactly what the plugins get in their environment.
    pub call: Call,
    /// Exactly what they get as input, but for the previous result.
    pub network: Network,
    /// Present: the pod's default routes are this attachment's, through these gateways if any are listed.
    pub default_route: Option<Vec<IpAddr>>,
    /// Present once ADD has succeeded.
    pub result: Option<Value>,
}

impl Attachment {
    /// `from_runtime` is the runtime's own `runtimeConfig`, which only the default network gets.
    pub fn new(
        name: String,
        mut network: Network,
        selection: &Selection,
        mut call: Call,
        mut from_runtime: Map<String, Value>,
    ) -> Result<Self> {
        let requests = selection.runtime_config();
        for key in NEED_A_CAPABILITY.into_iter().filter(|key| requests.contains_key(*key)) {
            ensure!(
                network.capabilities().any(|capability| capability == key),
                "no plugin of {name} declares the capability {key}; add it to the definition, or drop the request"
            );
        }
        from_runtime.extend(requests);
        for plugin in &mut network.plugins {
            for (key, value) in &from_runtime {
                if plugin["capabilities"][key] == true {
                    object_at(plugin, "runtimeConfig")[key] = value.clone();
                }
            }
            for (key, value) in selection.cni_args.iter().flatten() {
                object_at(object_at(plugin, "args"), "cni")[key] = value.clone();
            }
        }
        call.args = delegated_args(&call.args, selection);
        Ok(Self { name, call, network, default_route: selection.default_route.clone(), result: None })
    }

    /// Runs the plugins in order, each on the result of the one before.
    pub fn add(&mut self, path: &[PathBuf]) -> Result<()> {
        let mut result = None;
        for config in &self.network.plugins {
            let output = plugin::run(path, "ADD", &self.call, &with_previous(config, result.as_ref()))?;
            let parsed = serde_json::from_slice(&output).ok().filter(Value::is_object);
            result =
                Some(parsed.with_context(|| format!("the plugin {} gave no result", text(config, "type")))?);
        }
        self.result = result;
        Ok(())
    }

    /// Runs all plugins backwards, whichever fail. `netns` is empty if the sandbox's namespace is gone.
    pub fn delete(&self, path: &[PathBuf], netns: &str) -> Result<()> {
        let call = Call { netns: netns.to_owned(), ..self.call.clone() };
        // DEL gets the result of ADD only since 0.4.0.
        let result = self.result.as_ref().filter(|_| self.network.speaks(0, 4));
        let plugins = self.network.plugins.iter().rev();
        error::gather(plugins.map(|config| {
            plugin::run(path, "DEL", &call, &with_previous(config, result))?;
            Ok(())
        }))
        .with_context(|| format!("cannot detach from {}", self.name))
    }

    pub fn check(&self, path: &[PathBuf]) -> Result<()> {
        if self.network.disable_check || !self.network.speaks(0, 4) {
            return Ok(());
        }
        for config in &self.network.plugins {
            plugin::run(path, "CHECK", &self.call, &with_previous(config, self.result.as_ref()))
                .with_context(|| format!("the attachment to {} is broken", self.name))?;
        }
        Ok(())
    }
}

fn with_previous(config: &Value, result: Option<&Value>) -> Value {
    let mut config = config.clone();
    if let Some(result) = result {
        config["prevResult"] = result.clone();
    }
    config
}

/// The object under `key` in the object `parent`. It takes the place of anything else that is there.
fn object_at<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    let child = &mut parent[key];
    if !child.is_object() {
        *child = Map::new().into();
    }
    child
}

/// `CNI_ARGS` for the plugins, which would refuse the keys that they do not know without `IgnoreUnknown`.
fn delegated_args(from_runtime: &str, selection: &Selection) -> String {
    let inherited =
        from_runtime.split(';').filter(|pair| !pair.is_empty() && !pair.starts_with("IgnoreUnknown="));
    let mut pairs = vec!["IgnoreUnknown=true".to_owned()];
    pairs.extend(inherited.map(String::from).chain(selection.args()));
    pairs.join(";")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::selection;

    fn attach(plugins: Value, request: Value) -> Result<Attachment> {
        let network = Network::new(&json!({"plugins": plugins}), "n")?;
        let selections = selection::parse(&json!([request]).to_string(), "home")?;
        let call = Call { args: "IgnoreUnknown=1;K8S_POD_NAME=p".to_owned(), ..Call::default() };
        Attachment::new("home/n".to_owned(), network, &selections[0], call, Map::new())
    }

    #[test]
    fn requests_reach_the_plugins_that_declare_them() {
        let plugins = json!([
            {"type": "a", "capabilities": {"ips": true, "mac": false}, "args": {"cni": {"kept": 1, "won": 1}}},
            {"type": "b", "args": 7},
        ]);
        let request =
            json!({"name": "n", "ips": ["10.0.0.1"], "mac": "02:00:00:00:00:01", "cni-args": {"won": 2}});
        let attachment = attach(plugins, request).unwrap();
        let [first, second] = &attachment.network.plugins[..] else { panic!("not two plugins") };
        assert_eq!(first["runtimeConfig"], json!({"ips": ["10.0.0.1"]}));
        assert_eq!(first["args"], json!({"cni": {"kept": 1, "won": 2}}));
        assert_eq!((second.get("runtimeConfig"), &second["args"]), (None, &json!({"cni": {"won": 2}})));
        assert_eq!(
            attachment.call.args,
            "IgnoreUnknown=true;K8S_POD_NAME=p;IP=10.0.0.1;MAC=02:00:00:00:00:01"
        );
    }

    #[test]
    fn a_request_that_no_plugin_would_see_is_refused() {
        let error =
            attach(json!([{"type": "a"}]), json!({"name": "n", "bandwidth": {"egressRate": 8}})).unwrap_err();
        assert!(error.to_string().contains("capability bandwidth"));
    }
}
