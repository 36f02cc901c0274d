//! Finding programs, and running them so that an interrupt or a deadline ends them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use is_executable::IsExecutable;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::wait::Wait;
use crate::{Reporter, Silent, deadline};

/// For a program that answers a question.
pub const SHORT: Duration = Duration::from_secs(300);
/// For one that moves an image.
pub const LONG: Duration = Duration::from_secs(3600);

const SHOWN_LINES: usize = 8;

/// Writes a program's standard input.
pub type Feed<'a> = &'a (dyn Fn(&mut dyn Write) -> Result<()> + Sync);

/// A program that ran, and did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// `stderr` is the end of its error output.
    #[error("{program} failed ({status}): {stderr}")]
    Failed { program: String, status: ExitStatus, stderr: String },
    #[error("{program} was stopped: it did not finish within {} s", .limit.as_secs())]
    TimedOut { program: String, limit: Duration },
}

/// Runs programs for at most `patience` each. A failure quotes the end of the program's error output.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    reporter: &'a dyn Reporter,
    patience: Duration,
    lock: Option<&'a File>,
}

impl<'a> Runner<'a> {
    pub fn new(reporter: &'a dyn Reporter, patience: Duration) -> Self {
        Self { reporter, patience, lock: None }
    }

    /// A program that is not fed gets `lock` as its standard input, and so holds it for as long as it runs.
    pub fn holding(self, lock: Option<&'a File>) -> Self {
        Self { lock, ..self }
    }

    /// A program that is not fed reads `input`.
    pub fn reading(self, input: &'a File) -> Self {
        self.holding(Some(input))
    }

    pub fn run(self, command: &mut Command) -> Result<()> {
        self.supervise(command.stdout(Stdio::null()), None)
    }

    /// Gives the program what `feed` writes.
    pub fn feed(self, command: &mut Command, feed: Feed<'_>) -> Result<()> {
        self.supervise(command.stdout(Stdio::null()), Some(feed))
    }

    /// Sends what the program prints to `file`.
    pub fn fill(self, command: &mut Command, file: &File) -> Result<()> {
        self.supervise(command.stdout(file.try_clone()?), None)
    }

    /// Gives the program what `feed` writes, and sends what it prints to `file`.
    pub fn transfer(self, command: &mut Command, feed: Feed<'_>, file: &File) -> Result<()> {
        self.supervise(command.stdout(file.try_clone()?), Some(feed))
    }

    /// Hands what the program prints to `read`, as it comes.
    pub fn read_with(
        self,
        command: &mut Command,
        read: impl FnOnce(&mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let (reader, writer) = std::io::pipe()?;
        let mut reader = std::io::BufReader::with_capacity(1 << 16, reader);
        std::thread::scope(|scope| {
            let running = scope.spawn(move || {
                let ended = self.supervise(command.stdout(writer), None);
                // The command holds the pipe's other end, which must close for the reader to finish.
                command.stdout(Stdio::null());
                ended
            });
            let consumed = read(&mut reader);
            // Reading to the end lets the program finish, so that a failure of its own can be told from the reader's.
            std::io::copy(&mut reader, &mut std::io::sink())?;
            crate::parallel::join(running).and(consumed)
        })
    }

    /// What the program prints.
    pub fn output(self, command: &mut Command) -> Result<String> {
        self.converse(command, None)
    }

    /// What the program prints, given what `feed` writes.
    pub fn converse(self, command: &mut Command, feed: Option<Feed<'_>>) -> Result<String> {
        let printed = scratch_file()?;
        self.supervise(command.stdout(printed.try_clone()?), feed)?;
        String::from_utf8(contents(printed)?).context("the program printed something that is not text")
    }

    /// As [`Runner::converse`], for a program whose output also matters when it has failed.
    pub fn capture(self, command: &mut Command, feed: Feed<'_>) -> Result<(Vec<u8>, Result<()>)> {
        let printed = scratch_file()?;
        let outcome = self.supervise(command.stdout(printed.try_clone()?), Some(feed));
        Ok((contents(printed)?, outcome))
    }

    fn supervise(self, command: &mut Command, feed: Option<Feed<'_>>) -> Result<()> {
        let path = PathBuf::from(command.get_program());
        // skiff enters a native node by running itself from /proc.
        let name = path.file_name().filter(|_| !path.starts_with("/proc"));
        let program = name.map_or("the command".into(), |name| name.to_string_lossy());
        let log = scratch_file()?;
        let input = match (feed, self.lock) {
            (Some(_), _) => Stdio::piped(),
            (None, Some(lock)) => lock.try_clone()?.into(),
            (None, None) => Stdio::null(),
        };
        command.stdin(input).stderr(log.try_clone()?);
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let (status, fed) = std::thread::scope(|scope| {
            let input = feed.zip(child.stdin.take());
            #[cfg(target_os = "linux")]
            if let Some((_, stdin)) = &input {
                // A wider pipe only saves context switches.
                let _ = rustix::pipe::fcntl_setpipe_size(stdin, 1 << 20);
            }
            let feeder = input.map(|(feed, mut stdin)| scope.spawn(move || feed(&mut stdin)));
            let status = self.wait(&program, &mut child);
            (status, feeder.and_then(|feeder| feeder.join().ok()).unwrap_or(Ok(())))
        });
        let status = status?;
        // A program that stops reading knows better what went wrong.
        fed.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })?;
        if status.success() {
            return Ok(());
        }
        let stderr = last_lines(&String::from_utf8_lossy(&contents(log)?));
        Err(RunError::Failed { program: program.into_owned(), status, stderr }.into())
    }

    fn wait(self, program: &str, child: &mut Child) -> Result<ExitStatus> {
        let mut status = None;
        // The caller's progress line stays as it is, so the wait reports to nobody.
        let _ = Wait::new(&Silent, self.patience).until_true(program, || {
            status = child.try_wait().transpose();
            status.is_some() || self.reporter.interrupted()
        });
        if let Some(status) = status {
            return Ok(status?);
        }
        // A program that leads a process group takes its children along.
        if kill_process_group(Pid::from_child(child), Signal::KILL).is_err() {
            child.kill()?;
        }
        child.wait()?;
        self.reporter.check_interrupt()?;
        deadline::check().with_context(|| format!("{program} was stopped"))?;
        Err(RunError::TimedOut { program: program.to_owned(), limit: self.patience }.into())
    }
}

/// In memory where possible, so that a full disk can still be reported.
fn scratch_file() -> Result<File> {
    #[cfg(target_os = "linux")]
    if let Ok(file) = rustix::fs::memfd_create("output", rustix::fs::MemfdFlags::CLOEXEC) {
        return Ok(file.into());
    }
    tempfile::tempfile().context("cannot make a temporary file")
}

fn contents(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

fn last_lines(log: &str) -> String {
    let lines: Vec<_> = log.lines().filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
}

/// Where `program` is on `PATH`. As in a shell, a file that is not executable is passed over.
pub fn find(program: &str) -> Option<PathBuf> {
    find_in(&std::env::var_os("PATH")?, program)
}

fn find_in(search_path: &OsStr, program: &str) -> Option<PathBuf> {
    std::env::split_paths(search_path).map(|dir| dir.join(program)).find(|path| path.is_executable())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_executable_file_is_a_program() {
        let root = tempfile::tempdir().unwrap();
        let dirs = ["folder", "text", "program"].map(|name| root.path().join(name));
        fs_err::create_dir_all(dirs[0].join("tool")).unwrap();
        for (dir, mode) in [(&dirs[1], 0o644), (&dirs[2], 0o755)] {
            fs_err::create_dir(dir).unwrap();
            fs_err::write(dir.join("tool"), "").unwrap();
            fs_err::set_permissions(dir.join("tool"), std::os::unix::fs::PermissionsExt::from_mode(mode))
                .unwrap();
        }
        let search_path = std::env::join_paths(&dirs).unwrap();
        assert_eq!(find_in(&search_path, "tool"), Some(dirs[2].join("tool")));
        assert_eq!(find_in(&search_path, "other"), None);
    }
}
