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
}

/// Runs `work` as one reported step.
pub fn step<T>(
    reporter: &dyn Reporter,
    name: &str,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    anyhow::ensure!(!reporter.interrupted(), "interrupted");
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
