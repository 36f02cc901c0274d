//! `crictl logs`, from the file that the runtime writes for a container.

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use skiff_containerd::cri::{self, Runtime};

use crate::shims::follow::{self, Log};

#[derive(clap::Args)]
pub struct Logs {
    container: String,
    /// Keep printing until the container ends
    #[arg(short, long)]
    follow: bool,
    /// The log of the attempt before this one
    #[arg(short, long)]
    previous: bool,
    /// Only this many of the latest lines; -1 for all
    #[arg(long, default_value_t = -1, allow_negative_numbers = true)]
    tail: i64,
    /// Only lines from this time on
    #[arg(long, value_parser = follow::parse_moment)]
    since: Option<SystemTime>,
    /// Start each line with its time
    #[arg(short, long)]
    timestamps: bool,
}

impl Logs {
    pub fn run(&self, runtime: &Runtime, out: &mut dyn Write) -> Result<()> {
        let mut log = Log::new(self.path(runtime)?);
        let mut tail = usize::try_from(self.tail).ok();
        loop {
            let more =
                self.follow && runtime.container(&self.container)?.status.state as usize == cri::RUNNING;
            let mut lines = log.new_lines()?;
            follow::keep_last(&mut lines, tail.take());
            lines
                .iter()
                .filter_map(|line| Entry::parse(line))
                .try_for_each(|entry| self.print(&entry, out))?;
            if !more {
                return Ok(());
            }
            thread::sleep(follow::INTERVAL);
        }
    }

    fn path(&self, runtime: &Runtime) -> Result<PathBuf> {
        let status = runtime.container(&self.container)?.status;
        let mut path = PathBuf::from(status.log_path);
        if self.previous {
            let attempt =
                status.metadata.attempt.checked_sub(1).context("the container has not restarted")?;
            path.set_file_name(format!("{attempt}.log"));
        }
        ensure!(path.is_file(), "the container has no log at {path:?}");
        Ok(path)
    }

    fn print(&self, entry: &Entry<'_>, out: &mut dyn Write) -> io::Result<()> {
        let time = humantime::parse_rfc3339(entry.time).ok();
        if self.since.zip(time).is_some_and(|(since, time)| time < since) {
            return Ok(());
        }
        let mut stderr = io::stderr();
        let stream = if entry.to_stderr { &mut stderr } else { out };
        if self.timestamps {
            write!(stream, "{} ", entry.time)?;
        }
        stream.write_all(entry.text)
    }
}

#[derive(Debug, PartialEq)]
struct Entry<'a> {
    time: &'a str,
    to_stderr: bool,
    text: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Reads `TIME STREAM TAG TEXT`. The tag `P` marks a piece of a line that goes on in the next entry.
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(4, |&byte| byte == b' ');
        let (time, stream, tag, text) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
        let text = if tag.starts_with(b"P") { text.strip_suffix(b"\n")? } else { text };
        Some(Self { time: str::from_utf8(time).ok()?, to_stderr: stream == b"stderr", text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_a_line_have_no_newline() {
        let entry =
            |to_stderr, text: &'static str| Some(Entry { time: "t", to_stderr, text: text.as_bytes() });
        assert_eq!(Entry::parse(b"t stdout P a b\n"), entry(false, "a b"));
        assert_eq!(Entry::parse(b"t stderr F \n"), entry(true, "\n"));
        assert_eq!(Entry::parse(b"torn\n"), None);
    }
}
