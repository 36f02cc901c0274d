//! Programs and files of the node.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use skiff_process::{Runner, SHORT, Silent};

/// Runs `program` to its end with `input`; a failure carries what it complained about.
pub fn run(program: &str, args: &[&str], input: &str) -> Result<()> {
    let mut command = Command::new(program);
    // A pod's own need not include the node's system programs.
    command.args(args).env("PATH", skiff_spec::layout::PATH);
    Runner::new(&Silent, SHORT).feed(&mut command, &|stdin| Ok(stdin.write_all(input.as_bytes())?))
}

/// Makes `contents` the file's in one step, unless it is already. Returns whether it changed.
pub fn write_if_changed(path: &Path, contents: &[u8]) -> Result<bool> {
    if fs_err::read(path).is_ok_and(|old| old == contents) {
        return Ok(false);
    }
    if let Some(parent) = path.parent() {
        fs_err::create_dir_all(parent)?;
    }
    let draft = path.with_extension("draft");
    fs_err::write(&draft, contents)?;
    fs_err::rename(&draft, path)?;
    Ok(true)
}

/// Treats "there was nothing to remove" as success.
pub fn allow_missing(removal: std::io::Result<()>) -> Result<()> {
    match removal {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_gets_its_input_and_its_complaint_is_kept() {
        run("grep", &["-x", "rule"], "rule\n").unwrap();
        let error =
            run("sh", &["-c", "echo no such table >&2; exit 1"], &"unread\n".repeat(1 << 18)).unwrap_err();
        assert!(error.to_string().contains("no such table"), "{error}");
    }
}
