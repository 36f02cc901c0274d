//! Many named checks on one cluster, and the report of a test that cannot run.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

/// A name, and a function that panics on failure.
pub type Check<T> = (&'static str, fn(&T));

/// Names each function after itself: `run_checks(&cluster, checks![dns, volumes::outlive_pods])`.
#[macro_export]
macro_rules! checks {
    ($($check:path),* $(,)?) => { &[$((stringify!($check), $check as fn(&_))),*] };
}

/// Runs every check in order, then panics with the names and messages of all that failed.
///
/// `SKIFF_TEST_CHECKS=dns,volume` selects the checks whose names contain one of the words.
#[track_caller]
pub fn run_checks<T: Sync>(subject: &T, checks: &[Check<T>]) {
    run_checks_in_parallel(subject, 1, checks);
}

/// Like [`run_checks`], `width` at a time, for checks that do not disturb each other.
#[track_caller]
pub fn run_checks_in_parallel<T: Sync>(subject: &T, width: usize, checks: &[Check<T>]) {
    let filter = std::env::var("SKIFF_TEST_CHECKS").unwrap_or_default();
    let (selected, skipped): (Vec<_>, Vec<_>) =
        checks.iter().partition(|(name, _)| filter.split(',').any(|word| name.contains(word)));
    if !skipped.is_empty() {
        eprintln!("SKIFF_TEST_CHECKS={filter} skips {} of {} checks", skipped.len(), checks.len());
    }
    let queue = Mutex::new(selected.into_iter());
    let next = || queue.lock().unwrap().next();
    let work = || std::iter::from_fn(next).filter_map(|check| failure_of(check, subject)).collect::<Vec<_>>();
    let failures: Vec<String> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..width).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{} checks failed:\n\n{}", failures.len(), failures.join("\n\n"));
}

fn failure_of<T>((name, check): &Check<T>, subject: &T) -> Option<String> {
    let start = Instant::now();
    let result = catch_unwind(AssertUnwindSafe(|| check(subject)));
    eprintln!("check {name}: {} ({:.1?})", if result.is_ok() { "ok" } else { "FAILED" }, start.elapsed());
    let panic = result.err()?;
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    Some(format!("{name}: {}", message.unwrap_or("panicked")))
}

/// Says why the calling test does nothing on this machine. `eprintln!` would be hidden, since the test passes.
pub fn cannot_run(because: &str) {
    let line =
        format!("{} cannot run, because {because}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}
