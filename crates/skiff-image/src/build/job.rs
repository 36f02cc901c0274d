//! What the parts of one build share.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use skiff_process::Reporter;

use crate::store::{Store, Work};
use skiff_process::{LONG, Runner, SHORT};

pub struct Job<'a> {
    pub store: &'a Store,
    pub work: &'a Work,
    reporter: &'a dyn Reporter,
    abandoned: AtomicBool,
}

impl<'a> Job<'a> {
    pub fn new(store: &'a Store, work: &'a Work, reporter: &'a dyn Reporter) -> Self {
        Self { store, work, reporter, abandoned: AtomicBool::new(false) }
    }

    /// Fails once there is no point in going on.
    pub fn proceed(&self) -> Result<()> {
        self.check_interrupt()?;
        Ok(())
    }

    /// A folder that goes away with the job.
    pub fn scratch(&self, name: &str) -> Result<PathBuf> {
        let folder = self.work.path().join(name);
        fs_err::create_dir_all(&folder)?;
        Ok(folder)
    }

    pub fn run(&self, command: &mut Command) -> Result<()> {
        Runner::new(self, LONG).run(command)
    }

    pub fn output(&self, command: &mut Command) -> Result<String> {
        Runner::new(self, SHORT).output(command)
    }

    /// Runs two parts at once. The first to fail stops the other, and its error is the result.
    pub fn both<A, B: Send>(
        &self,
        here: impl FnOnce() -> Result<A>,
        beside: impl FnOnce() -> Result<B> + Send,
    ) -> Result<(A, B)> {
        let fails_first = |failed: bool| failed && !self.abandoned.swap(true, Ordering::SeqCst);
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| beside().inspect_err(|_| _ = fails_first(true)));
            let ours = here();
            let ours_first = fails_first(ours.is_err());
            let theirs = skiff_process::parallel::join(thread);
            match theirs {
                Err(error) if !ours_first => Err(error),
                theirs => Ok((ours?, theirs?)),
            }
        })
    }
}

/// The user's reporter, except that a failed part interrupts the others too.
impl Reporter for Job<'_> {
    fn begin(&self, step: &str) {
        self.reporter.begin(step);
    }

    fn detail(&self, text: &str) {
        self.reporter.detail(text);
    }

    fn end(&self, succeeded: bool) {
        self.reporter.end(succeeded);
    }

    fn note(&self, text: &str) {
        self.reporter.note(text);
    }

    fn warn(&self, text: &str) {
        self.reporter.warn(text);
    }

    fn debug(&self, level: u8, text: &str) {
        self.reporter.debug(level, text);
    }

    fn interrupted(&self) -> bool {
        self.reporter.interrupted() || self.abandoned.load(Ordering::SeqCst)
    }
}
