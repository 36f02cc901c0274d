//! Fetching and unpacking pinned conda-forge packages.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use skiff_oci::download::{Downloader, Expected};
use skiff_oci::http::{Route, parse_url};
use skiff_oci::{Digest, decompressed, tree};

use super::job::{Job, url_below};
use super::pins::{Package, SUBDIR};
use super::{channel, inventory};

/// Several times the size of the largest pinned package.
const LIMIT: u64 = 1 << 30;

/// Puts those of `programs` that `package` has into the folder `to`.
pub async fn install(
    job: &Job<'_>,
    package: Package,
    programs: &[&str],
    to: &Path,
) -> Result<inventory::Entry> {
    let digest = Digest::from_hex(package.sha256)?;
    let download = async {
        let url = url_below(&parse_url(&channel::url())?, &format!("{SUBDIR}/{}", package.file));
        let expected = Expected { digest: Some(&digest), limit: LIMIT };
        job.download(&Downloader::new(&Route::Environment)?, &url, expected).await
    };
    let bytes = download.await.context(
        "cannot fetch conda-forge's packages (check the network and HTTPS_PROXY, or set SKIFF_CONDA_MIRROR)",
    )?;
    let (paths, to): (Vec<_>, _) =
        (programs.iter().map(|it| Path::new("bin").join(it)).collect(), to.to_owned());
    let unpack = move || {
        let wanted = |path: &Path| paths.iter().any(|it| it == path);
        match package.file.strip_suffix(".conda") {
            Some(stem) => {
                let mut zip = zip::ZipArchive::new(Cursor::new(bytes))?;
                extract(zip.by_name(&format!("pkg-{stem}.tar.zst"))?, &wanted, &to)
            }
            None => extract(bytes.as_slice(), &wanted, &to),
        }
    };
    job.compute(unpack).await.with_context(|| format!("cannot unpack {}", package.file))?;
    let (name, version) = (package.name().to_owned(), package.version().to_owned());
    Ok(inventory::Entry { name, version, source: channel::CHANNEL.to_owned(), digest })
}

/// Puts the `wanted` files of a tar, compressed or not, side by side into the folder `to`, as programs.
pub fn extract(tar: impl Read, wanted: &dyn Fn(&Path) -> bool, to: &Path) -> Result<()> {
    let mut tar = tar::Archive::new(decompressed(tar)?);
    for entry in tar.entries()? {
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
    io::copy(&mut tar.into_inner(), &mut io::sink())?;
    Ok(())
}
