//! Lets calls to Docker hold the lock of the command that made them.
//!
//! A call outlives a skiff that is killed, and goes on making or removing containers. Holding the cluster's lock, it
//! keeps the next command waiting until it has ended.

use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError, Weak};

static LOCKS: Mutex<Vec<Weak<File>>> = Mutex::new(Vec::new());

/// Calls hold `lock` from now until it is dropped.
pub fn share_lock(lock: &Arc<File>) {
    let mut locks = LOCKS.lock().unwrap_or_else(PoisonError::into_inner);
    locks.retain(|earlier| earlier.strong_count() > 0);
    locks.push(Arc::downgrade(lock));
}

/// The oldest lock that is still held. A later one is a spare's, which is on no engine.
pub(crate) fn current() -> Option<Arc<File>> {
    LOCKS.lock().unwrap_or_else(PoisonError::into_inner).iter().find_map(Weak::upgrade)
}
