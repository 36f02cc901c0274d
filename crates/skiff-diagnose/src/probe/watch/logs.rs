//! The ends of logs, and complaints from services that stay up though they cannot work.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::SystemTime;

use skiff_spec::Fault;

use super::service_log;
use crate::diagnose_start;

/// Enough for an error and the usage text that follows it.
const TAIL: u64 = 256 << 10;
/// Complaints that are read again with the next ones, since some signs count only when they repeat.
const KEPT_COMPLAINTS: usize = 8;
/// Errors that mean the same for every pod on the node. Looking for them first keeps a healthy start cheap.
const EXHAUSTION: [&str; 5] = [
    "too many open files",
    "no space left on device",
    "quota exceeded",
    "new OS thread",
    "resource temporarily unavailable",
];

fn read_from(path: &Path, offset: u64) -> std::io::Result<Vec<u8>> {
    let mut file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |stat| stat.len())
}

pub fn tail(path: &Path) -> String {
    String::from_utf8_lossy(&read_from(path, length(path).saturating_sub(TAIL)).unwrap_or_default())
        .into_owned()
}

/// A container's log without the time, stream and flag before each line.
pub fn container_output(log: &str) -> String {
    log.lines().filter_map(|line| line.splitn(4, ' ').nth(3)).collect::<Vec<_>>().join("\n")
}

/// The lines that most likely say why a program exited: a panic, else the last ones before any usage text.
pub fn last_words(log: &str) -> impl Iterator<Item = &str> {
    const MOST: usize = 3;
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let verdicts = ["panic: ", "fatal error: ", "Error: ", "error: "];
    let verdict = lines.iter().rposition(|line| verdicts.iter().any(|start| line.starts_with(start)));
    let range = verdict.map_or(lines.len().saturating_sub(MOST)..lines.len(), |at| at..at + 1);
    lines.into_iter().take(range.end).skip(range.start)
}

/// Reads what a service has logged since the node started.
pub struct Follower {
    service: &'static str,
    offset: u64,
    complaints: Vec<String>,
}

impl Follower {
    /// The service prints `greeting` at each start. Without `booted`, only new lines are read.
    pub fn new(service: &'static str, greeting: &str, booted: Option<SystemTime>) -> Self {
        let path = service_log(service);
        let written = path.metadata().and_then(|stat| stat.modified()).ok();
        let is_current = written.zip(booted).is_some_and(|(written, booted)| written > booted);
        let last_greeting = || memchr::memmem::rfind(&read_from(&path, 0).ok()?, greeting.as_bytes());
        let start = if is_current { last_greeting() } else { None };
        let offset = start.map_or_else(|| length(&path), |at| at as u64);
        Self { service, offset, complaints: Vec::new() }
    }

    /// Reads the new lines, and returns the cause that their complaints show.
    pub fn check(&mut self) -> Option<Fault> {
        let path = service_log(self.service);
        if length(&path) < self.offset {
            // The log was rotated.
            self.offset = 0;
        }
        let new = read_from(&path, self.offset).ok()?;
        let whole_lines = memchr::memrchr(b'\n', &new)? + 1;
        self.offset += whole_lines as u64;
        let known = self.complaints.len();
        let text = String::from_utf8_lossy(&new[..whole_lines]);
        self.complaints.extend(text.lines().filter(|line| is_complaint(line)).map(str::to_owned));
        if self.complaints.len() == known {
            return None;
        }
        let fault = diagnose_start(
            &format!("{} cannot work", self.service),
            [(self.service, self.complaints.join("\n"))],
        );
        self.complaints.drain(..self.complaints.len().saturating_sub(KEPT_COMPLAINTS));
        fault
    }
}

/// A resource has run out, or one of the cluster's own pods cannot be started.
fn is_complaint(line: &str) -> bool {
    let about_system_pod = line.contains("Error syncing pod") && line.contains("pod=\"kube-system/");
    let cannot_start =
        ["CreatePodSandboxError", "RunContainerError"].iter().any(|reason| line.contains(reason));
    about_system_pod && cannot_start && !line.contains("network for sandbox")
        || EXHAUSTION.iter().any(|words| line.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_words_are_the_error_and_not_the_usage_after_it() {
        let log =
            "1 stderr F start\n2 stderr F Error: no good\n3 stderr F \n4 stderr F Usage:\n5 stderr F  --a";
        assert_eq!(Vec::from_iter(last_words(&container_output(log))), ["Error: no good"]);
        assert_eq!(Vec::from_iter(last_words("a\nb\n\nc\nd\n")), ["b", "c", "d"]);
    }
}
