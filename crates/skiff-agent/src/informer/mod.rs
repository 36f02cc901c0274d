//! Informers: local copies of collections, which controllers share, each kept only while a controller reads it.
//!
//! kube's watcher and reflector are instantiated once, for [`Entry`], whatever the kind of object.

mod entry;
mod kinds;

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use kube::api::ApiResource;
use kube::runtime::reflector::Store;
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::warn;

use self::entry::{Decoder, Entry};
use crate::api::{self, WATCH_TIME};
use crate::task::Task;

/// `create` and `start` wait for the agent, so these are far shorter than kube's default backoff.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Bounds the memory that a list takes before its objects are trimmed.
const PAGE_SIZE: u32 = 100;

/// A kind of object that controllers read.
pub trait Watched: DeserializeOwned + Any + Send + Sync {
    const FIELD_SELECTOR: &str = "";
    const LABEL_SELECTOR: &str = "";

    fn resource() -> ApiResource;

    /// The fields that are kept besides the object's identity, in the object's own shape. `true` keeps a field whole,
    /// and what is said of a list holds for its items. Every other field reads as absent.
    fn fields() -> Value;
}

/// The objects of one kind: all of them, or the one with a namespace and name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(TypeId, Option<(&'static str, &'static str)>);

impl Key {
    pub fn new<K: Watched>(only: Option<(&'static str, &'static str)>) -> Self {
        Self(TypeId::of::<K>(), only)
    }
}

pub struct Informers {
    client: Client,
    running: RefCell<HashMap<Key, Weak<Informer>>>,
}

impl Informers {
    pub fn new(client: Client) -> Self {
        Self { client, running: RefCell::default() }
    }

    /// Starts the informer for `key`, which is one for `K`, unless it runs.
    pub fn subscribe<K: Watched>(&self, key: Key) -> Subscription {
        let config = watcher::Config::default().fields(K::FIELD_SELECTOR).labels(K::LABEL_SELECTOR);
        self.subscribe_with(key, K::resource(), config, Decoder::new::<K>())
    }

    fn subscribe_with(
        &self,
        key: Key,
        resource: ApiResource,
        config: watcher::Config,
        decoder: Decoder,
    ) -> Subscription {
        let mut running = self.running.borrow_mut();
        let informer = running.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let client = self.client.clone();
            let (api, config) = match key.1 {
                Some((namespace, name)) => (
                    Api::namespaced_with(client, namespace, &resource),
                    config.fields(&format!("metadata.name={name}")),
                ),
                None => (Api::all_with(client, &resource), config),
            };
            let (writer, (sender, state)) = (Writer::new(resource), watch::channel(State::Listing));
            let store = writer.as_reader();
            let task = Task::spawn(reflect(api, config, decoder, writer, sender));
            Rc::new(Informer { store, state, _task: task })
        });
        running.insert(key, Rc::downgrade(&informer));
        Subscription { state: informer.state.clone(), informer }
    }
}

struct Informer {
    store: Store<Entry>,
    /// Is sent again after each change to the store.
    state: watch::Receiver<State>,
    _task: Task,
}

#[derive(PartialEq)]
enum State {
    Listing,
    /// No list has succeeded yet, for this reason.
    Failed(String),
    /// The store has been filled. It keeps its objects while the API server is away.
    Synced,
}

/// One controller's hold on an informer.
pub struct Subscription {
    informer: Rc<Informer>,
    state: watch::Receiver<State>,
}

impl Subscription {
    /// Waits for the outcome of the first list, and returns the objects by namespace and name.
    pub async fn objects(&mut self) -> Result<Vec<Arc<dyn Any + Send + Sync>>> {
        if let State::Failed(why) = &*self.state.wait_for(|state| *state != State::Listing).await? {
            return Err(anyhow!("{why}"));
        }
        let mut entries = self.informer.store.state();
        entries.sort_by(|one, other| one.key().cmp(&other.key()));
        Ok(entries.iter().filter_map(|entry| entry.object.clone()).collect())
    }

    /// Returns once there is something that [`Self::objects`] has not returned yet.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// Keeps the store up to date. After any error it lists again, because kube's watcher would go on asking for a
/// resourceVersion that a restored etcd does not have.
async fn reflect(
    api: Api<Entry>,
    config: watcher::Config,
    decoder: Decoder,
    mut writer: Writer<Entry>,
    state: watch::Sender<State>,
) {
    let config = config.timeout(WATCH_TIME.as_secs() as u32).page_size(PAGE_SIZE);
    let (mut pause, mut logged) = (FIRST_PAUSE, String::new());
    loop {
        let began = Instant::now();
        let mut events = watcher(api.clone(), config.clone()).modify(|entry| decoder.decode(entry)).boxed();
        let error = loop {
            match events.next().await {
                Some(Ok(event)) => {
                    writer.apply_watcher_event(&event);
                    if !matches!(event, Event::Init | Event::InitApply(_)) {
                        state.send_replace(State::Synced);
                    }
                }
                Some(Err(error)) => break describe(error),
                None => break anyhow!("the watcher has ended"),
            }
        };
        drop(events);
        let why = format!("cannot watch {}: {error:#}", api.resource_url());
        if began.elapsed() > WATCH_TIME {
            (pause, logged) = (FIRST_PAUSE, String::new());
        }
        // Only a failure that lasts is logged, and only once.
        if pause == LONGEST_PAUSE && why != logged {
            warn!("{why}");
            logged.clone_from(&why);
        }
        if !matches!(*state.borrow(), State::Synced) {
            state.send_replace(State::Failed(why));
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

fn describe(error: watcher::Error) -> anyhow::Error {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => api::plain(error),
        other => anyhow!("{other}"),
    }
}

/// `json` as a controller gets it from an informer, so that a test also fails if a field that it needs is not kept.
#[cfg(test)]
pub fn received<K: Watched>(json: Value) -> Arc<K> {
    let mut entry: Entry = serde_json::from_value(json).unwrap();
    Decoder::new::<K>().decode(&mut entry);
    entry.object.unwrap().downcast().unwrap()
}
