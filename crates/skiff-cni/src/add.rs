//! ADD: attaches a sandbox to all of its networks, or to none.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skiff_linux::namespace;
use skiff_linux::netlink::Netlink;
use skiff_process::Silent;
use skiff_process::wait::Wait;

use crate::api::Api;
use crate::attachment::Attachment;
use crate::call::Call;
use crate::config::Config;
use crate::error::{CniError, TRY_AGAIN};
use crate::record::Record;
use crate::resolve::Resolver;
use crate::{release, result, routes, status};

const READINESS_WAIT: Duration = Duration::from_secs(45);

/// Returns the default network's result.
pub fn add(config: &Config, call: &Call) -> Result<Value> {
    let (namespace, name) = call.pod();
    add_or_roll_back(config, call).with_context(|| format!("pod {namespace}/{name}"))
}

fn add_or_roll_back(config: &Config, call: &Call) -> Result<Value> {
    wait_for_default_network(config)?;
    let api = Api::with_retries(&config.kubeconfig);
    let pod = api.pod(call)?;
    let attachments = Resolver { config, api: &api }.attachments(&pod, call)?;
    // A thread of its own enters the namespace. The socket that it opens stays there.
    let mut sandbox = namespace::in_network(&fs_err::File::open(&call.netns)?, Netlink::open)?;
    ensure_names_are_free(&mut sandbox, &attachments)?;

    let mut record = Record::new(call, config.plugin_path(), attachments);
    record.save(&config.cni_dir)?;
    let outcome = attach_all(&mut sandbox, &mut record).and_then(|()| {
        record.save(&config.cni_dir)?;
        let status = serde_json::to_string_pretty(&status::network_status(&record.attachments))?;
        api.annotate(&pod, status::ANNOTATION, &status).context("cannot write the network status")
    });
    if let Err(error) = outcome {
        if let Err(left_over) = release::release(&record, &config.cni_dir, &call.netns) {
            // The runtime's DEL tries again, and needs the results for that.
            if let Err(unsaved) = record.save(&config.cni_dir) {
                crate::warn(format_args!("{unsaved:#}"));
            }
            crate::warn(format_args!("{left_over:#}"));
        }
        return Err(error);
    }
    for attachment in &record.attachments {
        api.record_event(&pod, "Normal", "AddedInterface", &status::added_message(attachment));
    }
    let default = record.attachments.first().and_then(|attachment| attachment.result.as_ref());
    Ok(result::convert(default.context("the default network gave no result")?, &config.cni_version))
}

fn wait_for_default_network(config: &Config) -> Result<()> {
    let file = config.readiness_file.display();
    let wait = Wait::new(&Silent, READINESS_WAIT).every(Duration::from_millis(250));
    wait.until_true(&file.to_string(), || config.default_network_is_ready()).with_context(|| {
        CniError::new(
            TRY_AGAIN,
            format!("the default network is not ready: {file} is missing; check its pods or its log"),
        )
    })
}

/// Checked before any plugin runs, since rolling back would remove the link that had the name first.
fn ensure_names_are_free(sandbox: &mut Netlink, attachments: &[Attachment]) -> Result<()> {
    let mut taken: HashSet<_> = sandbox.links()?.into_iter().map(|link| link.name).collect();
    for Attachment { name, call, .. } in attachments {
        let interface = &call.interface;
        ensure!(
            taken.insert(interface.clone()),
            "the interface name {interface} for {name} is taken; choose another"
        );
    }
    Ok(())
}

/// After a failure, `record` lists only the attachments that were tried.
fn attach_all(sandbox: &mut Netlink, record: &mut Record) -> Result<()> {
    let moves_routes = record.attachments.iter().any(|attachment| attachment.default_route.is_some());
    for mut attachment in std::mem::take(&mut record.attachments) {
        let outcome = attachment
            .add(&record.plugin_path)
            .and_then(|()| if moves_routes { routes::settle(sandbox, &mut attachment) } else { Ok(()) })
            .with_context(|| format!("cannot attach to {}", attachment.name));
        record.attachments.push(attachment);
        outcome?;
    }
    Ok(())
}
