//! A stream of changes to a collection.

use std::io::{BufRead, BufReader, Lines};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use ureq::BodyReader;
use ureq::http::Method;

use crate::url::with_query;
use crate::{ApiError, Client};

/// How long after its due time a watch that the server has not ended counts as broken.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum EventKind {
    Added,
    Modified,
    Deleted,
    /// Carries only a newer resource version.
    Bookmark,
}

pub(crate) struct Event {
    pub kind: EventKind,
    pub object: Value,
}

/// Ends when its time is up. An error event, such as 410 for a version that is too old, is an [`ApiError`].
pub(crate) struct Watch {
    lines: Option<Lines<BufReader<BodyReader<'static>>>>,
}

impl Client {
    /// The object at `path`, as soon as it exists and passes `check`. After about a second, the last complaint.
    pub fn get_when(&self, path: &str, check: impl Fn(&Value) -> Result<()>) -> Result<Value> {
        let checked = |object: Value| check(&object).map(|()| object);
        let mut last = self.get(path).and_then(checked);
        let Some((collection, name)) = path.rsplit_once('/').filter(|_| last.is_err()) else { return last };
        // With no version, a watch starts with what is there now.
        let only = with_query(collection, &[("fieldSelector", &format!("metadata.name={name}"))]);
        for event in self.watch(&only, "", Duration::from_secs(1)).into_iter().flatten().flatten() {
            if matches!(event.kind, EventKind::Added | EventKind::Modified) {
                last = checked(event.object);
                if last.is_ok() {
                    break;
                }
            }
        }
        last
    }

    /// Changes to the collection at `path` after `resource_version`, for about `timeout`.
    pub(crate) fn watch(&self, path: &str, resource_version: &str, timeout: Duration) -> Result<Watch> {
        let seconds = timeout.as_secs().max(1).to_string();
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", resource_version),
            ("timeoutSeconds", &seconds),
        ];
        let body = self
            .with_timeout(timeout + GRACE)
            .send(&Method::GET, &with_query(path, &query), "", None)
            .with_context(|| format!("cannot watch {path}"))?;
        Ok(Watch { lines: Some(BufReader::new(body).lines()) })
    }
}

impl Iterator for Watch {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        let event = self.lines.as_mut()?.next()?.context("the watch broke").and_then(|line| parse(&line));
        if event.is_err() {
            self.lines = None;
        }
        Some(event)
    }
}

fn parse(line: &str) -> Result<Event> {
    #[derive(Deserialize)]
    struct Line {
        r#type: Value,
        object: Value,
    }
    let line: Line = serde_json::from_str(line).context("the watch sent something that is not an event")?;
    if line.r#type == "ERROR" {
        return Err(ApiError::from_status(&line.object).into());
    }
    Ok(Event { kind: serde_json::from_value(line.r#type)?, object: line.object })
}
