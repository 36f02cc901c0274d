//! Service logs, each kept to two files of bounded size.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err::{File, OpenOptions};
use skiff_spec::layout;

const ROTATE_AT: u64 = 10 << 20;

pub struct Log {
    path: PathBuf,
    file: File,
    length: u64,
}

impl Log {
    pub fn open(service: &str) -> Result<Self> {
        fs_err::create_dir_all(layout::LOG_DIR)?;
        Self::at(Path::new(layout::LOG_DIR).join(format!("{service}.log")))
    }

    fn at(path: PathBuf) -> Result<Self> {
        let file = OpenOptions::new().create(true).append(true).open(&path)?;
        Ok(Self { length: file.metadata()?.len(), path, file })
    }

    fn append(&mut self, line: &[u8]) -> Result<()> {
        if self.length > ROTATE_AT {
            // The log may have been removed meanwhile.
            let _ = fs_err::rename(&self.path, self.path.with_extension("log.1"));
            *self = Self::at(self.path.clone())?;
        }
        self.length += line.len() as u64;
        Ok(self.file.write_all(line)?)
    }

    /// Logs `output` until it ends. A full disk loses lines but never blocks the service.
    pub fn drain(mut self, output: impl Read) {
        let mut output = BufReader::new(output);
        let mut line = Vec::new();
        while output.by_ref().take(1 << 20).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            let _ = self.append(&line);
            line.clear();
        }
    }
}

/// Sends `tracing`'s events to the node's console and to init's own log.
pub fn to_console_and_file() {
    skiff_process::log::init_to(|| InitLog { echo: true });
}

/// For a process whose output is not the console.
pub fn to_file() {
    skiff_process::log::init_to(|| InitLog { echo: false });
}

/// Takes one event with each write. The file is opened each time, since several processes write and rotate it.
struct InitLog {
    echo: bool,
}

impl Write for InitLog {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let echoed = if self.echo { io::stdout().write_all(event) } else { Ok(()) };
        Log::open("init").and_then(|mut log| log.append(event)).map_err(io::Error::other)?;
        echoed.map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The end of a service's log.
pub fn tail(service: &str, lines: usize) -> String {
    tail_of(&Path::new(layout::LOG_DIR).join(format!("{service}.log")), lines)
}

pub fn tail_of(path: &Path, lines: usize) -> String {
    let log = fs_err::read(path).unwrap_or_else(|error| error.to_string().into());
    let log = String::from_utf8_lossy(&log);
    let all: Vec<&str> = log.lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_is_kept_to_two_files_of_whole_lines() {
        let dir = tempfile::tempdir().unwrap();
        let line = format!("{}\n", "x".repeat(99_999));
        Log::at(dir.path().join("kubelet.log")).unwrap().drain(line.repeat(350).as_bytes());
        let lengths: Vec<u64> =
            dir.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect();
        assert_eq!(lengths.len(), 2);
        assert!(
            lengths.iter().all(|length| length % 100_000 == 0 && *length <= ROTATE_AT + 100_000),
            "{lengths:?}"
        );
    }
}
