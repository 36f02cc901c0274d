//! Requests about the node's files.

use std::io::{self, ErrorKind};

use anyhow::{Context, Result};
use skiff_spec::protocol::{File, PathKind};

use crate::init::system;

pub fn read(path: &str) -> Result<Option<String>> {
    system::read_if_present(path)
}

pub fn write(files: &[File]) -> Result<()> {
    files.iter().try_for_each(|file| system::replace_durably(&file.path, file.contents.as_bytes(), file.mode))
}

pub fn remove(paths: &[String]) -> Result<()> {
    paths.iter().try_for_each(system::remove_if_present)
}

pub fn inspect(path: &str) -> Result<Option<PathKind>> {
    match fs_err::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(error.into()),
        Ok(found) if !found.is_dir() => Ok(Some(PathKind::File)),
        Ok(_) if fs_err::read_dir(path)?.next().is_none() => Ok(Some(PathKind::EmptyDirectory)),
        Ok(_) => Ok(Some(PathKind::Directory)),
    }
}

pub fn send_program(name: &str, mut to: &std::fs::File) -> Result<()> {
    let path = system::find(name).with_context(|| format!("there is no program {name}"))?;
    io::copy(&mut fs_err::File::open(path)?.into_file(), &mut to)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_written_read_and_removed_under_any_name() {
        let root = tempfile::tempdir().unwrap();
        let dir = format!("{}/a b", root.path().display());
        let path = format!("{dir}/-$(x)\n'é");
        assert_eq!((inspect(&dir).unwrap(), read(&path).unwrap()), (None, None));

        write(&[File { path: path.clone(), mode: 0o600, contents: "text\r\n".into() }]).unwrap();
        assert_eq!(read(&path).unwrap().unwrap(), "text\r\n");
        assert_eq!(inspect(&path).unwrap(), Some(PathKind::File));
        assert_eq!(inspect(&dir).unwrap(), Some(PathKind::Directory));
        assert!(read(&dir).is_err());

        remove(&[path.clone(), path]).unwrap();
        assert_eq!(inspect(&dir).unwrap(), Some(PathKind::EmptyDirectory));
    }
}
