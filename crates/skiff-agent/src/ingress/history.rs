//! The recent versions of the view, from which a watch's events are worked out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::timeout;

use super::view::View;

const VERSIONS_KEPT: usize = 16;

/// A view, and its `resourceVersion`.
pub type Version = (u64, Arc<View>);

/// Clones share their versions.
#[derive(Clone, Default)]
pub struct History {
    /// Oldest first.
    versions: watch::Sender<VecDeque<Version>>,
}

impl History {
    pub fn publish(&self, view: View) {
        let number = match self.versions.borrow().back() {
            Some((_, latest)) if **latest == view => return,
            Some((number, _)) => number + 1,
            // Numbers of an earlier run, which Traefik may ask for, are not used again.
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
        };
        self.versions.send_modify(|versions| {
            versions.push_back((number, Arc::new(view)));
            if versions.len() > VERSIONS_KEPT {
                versions.pop_front();
            }
        });
    }

    pub fn get(&self, wanted: u64) -> Option<Version> {
        self.versions.borrow().iter().find(|(number, _)| *number == wanted).cloned()
    }

    /// The latest version, once there is one after `known`. `None` if none comes within `limit`.
    pub async fn after(&self, known: u64, limit: Duration) -> Option<Version> {
        let mut versions = self.versions.subscribe();
        let newer = versions.wait_for(|versions| versions.back().is_some_and(|(number, _)| *number > known));
        match timeout(limit, newer).await {
            Ok(Ok(versions)) => versions.back().cloned(),
            _ => None,
        }
    }
}
