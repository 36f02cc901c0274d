//! A local copy of a collection that a thread keeps up to date.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use crate::client::into_items;
use crate::watch::EventKind;
use crate::{Client, object};

/// Bounds how long a connection that died silently goes unnoticed.
const WATCH_TIME: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Once it is dropped, its thread calls back no more, and ends with the watch in progress.
pub struct Mirror {
    state: Arc<Mutex<State>>,
}

/// Namespace and name.
type Key = (String, String);

#[derive(Default)]
struct State {
    objects: Option<BTreeMap<Key, Arc<Value>>>,
    error: Option<String>,
}

impl Mirror {
    /// Mirrors the collection at `path`, which may carry selectors. `on_change` runs on the mirror's thread.
    pub fn spawn(client: Client, path: impl Into<String>, on_change: impl Fn() + Send + 'static) -> Self {
        let state = Arc::default();
        let follower = Follower { client, path: path.into(), state: Arc::downgrade(&state), on_change };
        thread::spawn(move || follower.run());
        Self { state }
    }

    /// The objects by namespace and name, without `managedFields`; `None` until the first list has come.
    pub fn items(&self) -> Option<Vec<Arc<Value>>> {
        lock(&self.state).objects.as_ref().map(|objects| objects.values().cloned().collect())
    }

    /// Why the copy may be out of date; `None` while all is well.
    pub fn last_error(&self) -> Option<String> {
        lock(&self.state).error.clone()
    }
}

struct Follower<F> {
    client: Client,
    path: String,
    state: Weak<Mutex<State>>,
    on_change: F,
}

impl<F: Fn()> Follower<F> {
    fn run(&self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let Err(error) = self.follow() else { return };
            let Some(state) = self.state.upgrade() else { return };
            lock(&state).error = Some(format!("{error:#}"));
            drop(state);
            pause = if began.elapsed() > WATCH_TIME { FIRST_PAUSE } else { pause };
            thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Lists, then watches until that fails or the mirror is dropped.
    fn follow(&self) -> Result<()> {
        let list = self.client.get(&self.path)?;
        let mut version = object::resource_version(&list).to_owned();
        let objects = into_items(list).into_iter().map(keyed).collect();
        self.change(|state| *state = State { objects: Some(objects), error: None });
        while self.is_wanted() {
            let began = Instant::now();
            for event in self.client.watch(&self.path, &version, WATCH_TIME)? {
                let event = event?;
                object::resource_version(&event.object).clone_into(&mut version);
                let (key, object) = keyed(event.object);
                match event.kind {
                    EventKind::Bookmark => {}
                    EventKind::Deleted => self.change(|state| drop(state.objects().remove(&key))),
                    EventKind::Added | EventKind::Modified => {
                        self.change(|state| drop(state.objects().insert(key, object)))
                    }
                }
                if !self.is_wanted() {
                    return Ok(());
                }
            }
            // A server that is shutting down ends each watch at once.
            thread::sleep(LONGEST_PAUSE.saturating_sub(began.elapsed()));
        }
        Ok(())
    }

    fn is_wanted(&self) -> bool {
        self.state.strong_count() > 0
    }

    fn change(&self, edit: impl FnOnce(&mut State)) {
        if let Some(state) = self.state.upgrade() {
            edit(&mut lock(&state));
            (self.on_change)();
        }
    }
}

impl State {
    fn objects(&mut self) -> &mut BTreeMap<Key, Arc<Value>> {
        self.objects.get_or_insert_default()
    }
}

fn keyed(mut item: Value) -> (Key, Arc<Value>) {
    if let Some(metadata) = item.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    ((object::namespace(&item).to_owned(), object::name(&item).to_owned()), Arc::new(item))
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
