//! Waiting for conditions that say what is still missing.

use anyhow::Result;
use skiff_process::wait::{Look, Wait};

/// What is still awaited, worded to follow "waiting for"; `None` when nothing is.
pub(crate) type Pending = Option<String>;

pub(crate) fn until_nothing_pending(
    wait: &Wait<'_>,
    mut look: impl FnMut() -> Result<Pending>,
) -> Result<()> {
    wait.poll(|| Ok(look()?.map_or(Look::Done(()), Look::Pending)))
}

/// The first thing that `look` finds pending among `items`.
pub(crate) fn first_pending<T>(
    items: impl IntoIterator<Item = T>,
    mut look: impl FnMut(T) -> Result<Pending>,
) -> Result<Pending> {
    items.into_iter().find_map(|item| look(item).transpose()).transpose()
}
