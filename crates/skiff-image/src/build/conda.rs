//! Fetching and unpacking pinned conda-forge packages.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use skiff_process::Reporter;

use super::pins::{Package, SUBDIR};
use super::{Job, channel};
use crate::oci::decompressed;
use crate::{Digest, tree};

/// Puts the programs of `package` whose file names are `wanted` into the folder `to`.
pub fn unpack(job: &Job<'_>, package: &Package, wanted: &dyn Fn(&str) -> bool, to: &Path) -> Result<()> {
    let file = fetch(job, package)?;
    job.detail(&format!("unpacking {}", package.file));
    let unpacked = if package.file.ends_with(".conda") {
        let mut zip = zip::ZipArchive::new(file)?;
        let payload = format!("pkg-{}.tar.zst", package.file.trim_end_matches(".conda"));
        extract(job, zip.by_name(&payload)?, &|path| is_program(path, wanted), to)
    } else {
        extract(job, file, &|path| is_program(path, wanted), to)
    };
    unpacked.with_context(|| format!("cannot unpack {}", package.file))
}

fn is_program(path: &Path, wanted: &dyn Fn(&str) -> bool) -> bool {
    path.starts_with("bin") && path.file_name().is_some_and(|name| wanted(&name.to_string_lossy()))
}

/// Puts the `wanted` files of a tar, compressed or not, side by side into the folder `to`, as programs.
pub fn extract(job: &Job<'_>, tar: impl Read, wanted: &dyn Fn(&Path) -> bool, to: &Path) -> Result<()> {
    let mut tar = tar::Archive::new(decompressed(tar)?);
    for entry in tar.entries()? {
        job.proceed()?;
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(name) =
            path.file_name().filter(|_| entry.header().entry_type().is_file() && wanted(&path))
        {
            let mut program = BufWriter::with_capacity(1 << 20, fs_err::File::create(to.join(name))?);
            io::copy(&mut entry, &mut program)?;
            program.flush()?;
            tree::set_mode(&to.join(name), 0o755)?;
        }
    }
    // The compression's checksum comes last.
    Ok(io::copy(&mut tar.into_inner(), &mut io::sink()).map(drop)?)
}

/// Drops downloads that have served their purpose.
pub fn forget(job: &Job<'_>, packages: &[&Package]) -> Result<()> {
    let downloads = job.store.folder("downloads")?;
    packages.iter().try_for_each(|package| tree::remove(&downloads.join(package.file)))
}

/// The package, checked against its pin: from an earlier download, else from the channel.
fn fetch(job: &Job<'_>, package: &Package) -> Result<fs_err::File> {
    let digest: Digest = format!("sha256:{}", package.sha256).parse()?;
    let kept = job.store.folder("downloads")?.join(package.file);
    let url = format!("{}/{SUBDIR}/{}", channel::url().trim_end_matches('/'), package.file);
    let partial = job.work.path().join(package.file);
    crate::download_file(&url, Some(&digest), &partial, job).with_context(|| {
        format!("cannot get {} (check the network and HTTPS_PROXY, or set SKIFF_CONDA_MIRROR)", package.file)
    })?;
    let file = fs_err::File::open(&partial)?;
    fs_err::rename(&partial, &kept)?;
    Ok(file)
}
