//! The loop that runs a controller whenever something that it has read changes.
//!
//! kube's `Controller` reconciles one object at a time. Each controller here makes one thing, such as a table of
//! rules or a share-out of addresses, from whole collections, and which ones it reads changes from pass to pass.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::Client;
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::warn;

use crate::informer::{Informers, Key, Subscription, Watched};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub trait Controller {
    /// For the log.
    const NAME: &str;

    /// Brings the world in line with what `context` shows. After an error it is tried again.
    async fn reconcile(&mut self, context: &mut Context) -> Result<()>;
}

/// One controller's view of the cluster.
pub struct Context {
    pub client: Client,
    /// Asks for another pass, for events that come from elsewhere than the API.
    pub trigger: Rc<Notify>,
    informers: Rc<Informers>,
    subscriptions: HashMap<Key, Subscription>,
    read_in_this_pass: HashSet<Key>,
}

impl Context {
    pub fn new(client: Client, informers: Rc<Informers>) -> Self {
        let (subscriptions, read_in_this_pass) = Default::default();
        Self { client, trigger: Rc::default(), informers, subscriptions, read_in_this_pass }
    }

    /// All objects of a kind. The controller runs again when one changes, until a pass succeeds without them.
    pub async fn list<K: Watched>(&mut self) -> Result<Vec<Arc<K>>> {
        self.read(None).await
    }

    /// As [`Self::list`], and watches only one object.
    pub async fn get<K: Watched>(
        &mut self,
        namespace: &'static str,
        name: &'static str,
    ) -> Result<Option<Arc<K>>> {
        Ok(self.read(Some((namespace, name))).await?.pop())
    }

    async fn read<K: Watched>(&mut self, only: Option<(&'static str, &'static str)>) -> Result<Vec<Arc<K>>> {
        let key = Key::new::<K>(only);
        self.read_in_this_pass.insert(key);
        let subscription =
            self.subscriptions.entry(key).or_insert_with(|| self.informers.subscribe::<K>(key));
        let objects = subscription.objects().await?.into_iter();
        objects
            .map(|object| object.downcast().map_err(|_| anyhow!("an informer holds another kind")))
            .collect()
    }

    /// Returns when something that was read has changed. Changes that come during a pass count as one.
    async fn changed(&mut self) {
        let mut changes: FuturesUnordered<_> =
            self.subscriptions.values_mut().map(Subscription::changed).collect();
        tokio::select! {
            Some(()) = changes.next() => {}
            () = self.trigger.notified() => {}
        }
    }
}

/// The agent's own Node is not there yet, or has no pod range. The watch brings it, so this is not logged.
#[derive(Debug, thiserror::Error)]
#[error("the node has not registered yet")]
pub struct NotRegistered;

/// Runs `controller` for as long as the process lives.
pub async fn run<C: Controller>(mut controller: C, mut context: Context) {
    let mut retries = Retries { pause: FIRST_RETRY, last_error: String::new() };
    loop {
        let pass = AssertUnwindSafe(controller.reconcile(&mut context).boxed_local()).catch_unwind().await;
        let outcome = pass.unwrap_or_else(|_| Err(anyhow!("the controller panicked")));
        retries.wait_for_next_pass(C::NAME, outcome, &mut context).await;
    }
}

struct Retries {
    pause: Duration,
    /// An error is logged once, however often it comes back.
    last_error: String,
}

impl Retries {
    async fn wait_for_next_pass(&mut self, name: &str, outcome: Result<()>, context: &mut Context) {
        let read = std::mem::take(&mut context.read_in_this_pass);
        match outcome {
            Ok(()) => {
                context.subscriptions.retain(|key, _| read.contains(key));
                self.last_error.clear();
                self.pause = FIRST_RETRY;
                context.changed().await;
            }
            Err(error) => {
                let message = format!("{error:#}");
                if message != self.last_error && !error.is::<NotRegistered>() {
                    warn!("{name}: {message}");
                }
                self.last_error = message;
                self.pause = (self.pause * 2).min(LONGEST_RETRY);
                // A change and the end of the pause both call for a pass.
                let _ = timeout(self.pause, context.changed()).await;
            }
        }
    }
}

/// Does all of the work behind `results`, so that one bad object blocks no other, and returns the first error.
pub fn try_all(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let results: Vec<_> = results.into_iter().collect();
    results.into_iter().collect()
}
