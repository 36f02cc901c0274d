//! How libraries tell the command line what they are doing.

/// Receives progress, and by default drops it. Steps do not nest: one ends before the next begins.
pub trait Reporter: Send + Sync {
    fn begin(&self, _step: &str) {}
    /// What the current step is doing or waiting for; replaces the previous detail.
    fn detail(&self, _text: &str) {}
    fn end(&self, _succeeded: bool) {}
    /// A line that the user should see, such as what skiff adapted.
    fn note(&self, _text: &str) {}
    fn warn(&self, _text: &str) {}
    /// Shown at `--verbosity` `level` or more.
    fn debug(&self, _level: u8, _text: &str) {}
    /// Whether the user asked to stop. Every wait checks it.
    fn interrupted(&self) -> bool;

    /// Fails once the user has asked to stop.
    fn check_interrupt(&self) -> Result<(), Interrupted> {
        if self.interrupted() { Err(Interrupted) } else { Ok(()) }
    }
}

/// The user asked to stop.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

impl Interrupted {
    /// Whether this is what `error` comes from.
    pub fn is_in(error: &anyhow::Error) -> bool {
        error.is::<Self>() || error.chain().any(<dyn std::error::Error>::is::<Self>)
    }
}

/// Runs `work` as one reported step.
pub fn step<T>(
    reporter: &dyn Reporter,
    name: &str,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    reporter.check_interrupt()?;
    crate::deadline::check().map_err(|bound| anyhow::anyhow!("{bound}, before the step {name:?}"))?;
    reporter.begin(name);
    let result = work();
    reporter.end(result.is_ok());
    result
}

/// Drops all progress.
pub struct Silent;

impl Reporter for Silent {
    fn interrupted(&self) -> bool {
        false
    }
}
