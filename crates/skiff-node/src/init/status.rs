//! The status that init publishes.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use skiff_linux::process::wait_until;
use skiff_spec::layout;
use skiff_spec::node::Status;

use super::{log, system};

static STATUS: LazyLock<Mutex<Status>> = LazyLock::new(Mutex::default);

pub fn update(change: impl FnOnce(&mut Status)) {
    let mut status = STATUS.lock().unwrap_or_else(PoisonError::into_inner);
    change(&mut status);
    let written = serde_json::to_vec(&*status)
        .map_err(Into::into)
        .and_then(|json| system::replace(layout::STATUS, &json, 0o644));
    if let Err(error) = written {
        log::say(&format!("cannot publish the status: {error:#}"));
    }
}

pub fn stage(name: &str) {
    log::say(name);
    update(|status| name.clone_into(&mut status.stage));
}

/// Records that init worked round a cause in the catalogue.
pub fn adapted(cause: &str, what: &str) {
    log::say(&format!("adapted to {cause}: {what}"));
    update(|status| status.adapted.push(format!("{cause}: {what}")));
}

/// Runs `skiff node status`. With `configured`, waits a little for kubeadm to have run, to spare a caller who
/// is behind an engine from asking again and again.
pub fn print(configured: bool) -> Result<()> {
    let read = || serde_json::from_slice::<Status>(&std::fs::read(layout::STATUS).ok()?).ok();
    if configured {
        wait_until(Duration::from_secs(2), || {
            read().is_some_and(|status| status.stage == Status::RUNNING || status.failure.is_some())
        });
    }
    let status = read().unwrap_or_else(|| Status { stage: "starting".into(), ..Status::default() });
    Ok(serde_json::to_writer(std::io::stdout(), &status)?)
}
