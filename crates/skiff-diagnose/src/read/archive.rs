//! Opens gzip, tar and zip as streams, within limits. Nothing is written to disk.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Cursor, Read, Seek};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::{Reader, is_opinion};

const MIB: u64 = 1 << 20;
/// What one archive may expand to.
const MOST_EXPANDED: u64 = 2048 * MIB;
/// Past this size, an archive may expand to [`MOST_RATIO`] times its own.
const RATIO_FROM: u64 = 128 * MIB;
const MOST_RATIO: u64 = 500;
/// Layers of gzip, tar and zip.
const MOST_DEPTH: usize = 6;
const MOST_ENTRIES: u64 = 100_000;
/// A zip's index is at its end, so zips in pipes and in other archives are held in memory.
const MOST_HELD: u64 = 48 * MIB;
/// Bytes of tar headers before one entry, which the tar reader holds in memory.
const MOST_HEADER: u64 = MIB;

#[derive(Debug, Clone, Copy)]
pub enum PastLimit {
    Size,
    Ratio,
    Depth,
    Entries,
    Held,
    Header,
}

impl PastLimit {
    pub fn caused(error: &anyhow::Error) -> bool {
        error.chain().any(|link| {
            let inner = link.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
            link.is::<Self>() || inner.is_some_and(|inner| inner.is::<Self>())
        })
    }
}

impl fmt::Display for PastLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the archive is past the limit of ")?;
        match self {
            Self::Size => write!(f, "{} MiB of contents", MOST_EXPANDED / MIB),
            Self::Ratio => write!(f, "{MOST_RATIO} times its own size"),
            Self::Depth => write!(f, "{MOST_DEPTH} nested layers"),
            Self::Entries => write!(f, "{MOST_ENTRIES} entries"),
            Self::Held => write!(f, "{} MiB for a zip in a pipe or in another archive", MOST_HELD / MIB),
            Self::Header => write!(f, "{} MiB for an entry's headers", MOST_HEADER / MIB),
        }?;
        f.write_str("; if you trust it, unpack it and pass the folder")
    }
}

impl std::error::Error for PastLimit {}

/// Bytes that went into and came out of one archive.
#[derive(Default)]
struct Meter {
    packed: Cell<u64>,
    expanded: Cell<u64>,
}

impl Meter {
    fn check(&self, expanded: u64) -> Result<(), PastLimit> {
        if expanded > MOST_EXPANDED {
            Err(PastLimit::Size)
        } else if expanded > RATIO_FROM.max(self.packed.get().saturating_mul(MOST_RATIO)) {
            Err(PastLimit::Ratio)
        } else {
            Ok(())
        }
    }
}

/// Tells `count` the size of each read from `input`, and fails when that does.
struct Counted<R, F> {
    input: R,
    count: F,
}

impl<R: Read, F: FnMut(u64) -> Result<(), PastLimit>> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        (self.count)(read as u64).map_err(io::Error::other)?;
        Ok(read)
    }
}

#[derive(PartialEq)]
enum Format {
    Gzip,
    Tar,
    Zip,
    Text,
    Unreadable(&'static str),
}

/// The format of `input`, and the bytes that were taken from it to tell.
fn sniff(input: &mut dyn Read) -> io::Result<(Format, Vec<u8>)> {
    let mut head = Vec::new();
    input.take(512).read_to_end(&mut head)?;
    let format = match head.as_slice() {
        [0x1f, 0x8b, ..] => Format::Gzip,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Zip,
        _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) => Format::Tar,
        [0x7f, b'E', b'L', b'F', ..] => Format::Unreadable("it is a program"),
        [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [b'B', b'Z', b'h', _, b'1', b'A', ..]
        | [b'7', b'z', 0xbc, 0xaf, ..] => {
            Format::Unreadable("its compression is not gzip or zip; unpack it first")
        }
        _ => Format::Text,
    };
    Ok((format, head))
}

/// Feeds one input, with everything inside it, to a reader.
pub struct Unpacker<'a> {
    reader: &'a mut Reader,
    meter: Rc<Meter>,
    entries: u64,
    /// Bytes of the zips that are in memory now.
    held: u64,
}

impl<'a> Unpacker<'a> {
    pub fn new(reader: &'a mut Reader) -> Self {
        Self { reader, meter: Rc::default(), entries: 0, held: 0 }
    }

    pub fn file(mut self, name: &str, mut file: fs_err::File) -> Result<()> {
        let metadata = file.metadata()?;
        let (format, head) = sniff(&mut file)?;
        if format == Format::Zip && metadata.is_file() {
            self.meter.packed.set(metadata.len());
            return self.zip(name, io::BufReader::new(file), 1);
        }
        self.stream(name, &mut head.chain(file))
    }

    pub fn stream(mut self, name: &str, input: &mut dyn Read) -> Result<()> {
        let meter = Rc::clone(&self.meter);
        let count = |bytes| {
            meter.packed.update(|packed| packed + bytes);
            Ok(())
        };
        self.layer(name, &mut Counted { input, count }, 0)
    }

    /// Scans `input` if it is text, and else opens it. `depth` layers have been opened on the way to it.
    fn layer(&mut self, name: &str, input: &mut dyn Read, depth: usize) -> Result<()> {
        let (format, head) = sniff(input)?;
        let mut input = head.chain(input);
        match format {
            Format::Text => {
                self.reader.files += 1;
                let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
                Ok(self.reader.scanner.scan(name, text)?)
            }
            Format::Unreadable(why) => bail!(why),
            _ if depth >= MOST_DEPTH => bail!(PastLimit::Depth),
            Format::Gzip => self.expanding(name, MultiGzDecoder::new(input), depth + 1),
            Format::Tar => self.tar(name, &mut input, depth + 1),
            Format::Zip => {
                let mut bytes = Vec::new();
                let size = input.take(MOST_HELD - self.held + 1).read_to_end(&mut bytes)? as u64;
                anyhow::ensure!(self.held + size <= MOST_HELD, PastLimit::Held);
                self.held += size;
                let outcome = self.zip(name, Cursor::new(bytes), depth + 1);
                self.held -= size;
                outcome
            }
        }
    }

    /// Like [`Self::layer`], for the output of a decompressor, which counts towards the limits.
    fn expanding(&mut self, name: &str, input: impl Read, depth: usize) -> Result<()> {
        let meter = Rc::clone(&self.meter);
        let count = |bytes| {
            meter.expanded.update(|expanded| expanded + bytes);
            meter.check(meter.expanded.get())
        };
        self.layer(name, &mut Counted { input, count }, depth)
    }

    fn tar(&mut self, name: &str, input: &mut dyn Read, depth: usize) -> Result<()> {
        // The tar reader may take this much before it has to come up with the next entry.
        let allowance = Cell::new(MOST_HEADER);
        let count = |bytes| {
            allowance.set(allowance.get().checked_sub(bytes).ok_or(PastLimit::Header)?);
            Ok(())
        };
        let mut declared: u64 = 0;
        for entry in tar::Archive::new(Counted { input, count }).entries()? {
            let mut entry = entry?;
            declared = declared.saturating_add(entry.size());
            anyhow::ensure!(declared <= MOST_EXPANDED, PastLimit::Size);
            allowance.set(entry.size() + MOST_HEADER);
            let member = self.member(name, &String::from_utf8_lossy(&entry.path_bytes()))?;
            if let Some(member) = member.filter(|_| entry.header().entry_type().is_file()) {
                let outcome = self.layer(&member, &mut entry, depth);
                self.reader.tolerate(&member, outcome)?;
            }
            io::copy(&mut entry, &mut io::sink())?;
            allowance.set(MOST_HEADER);
        }
        Ok(())
    }

    fn zip(&mut self, name: &str, input: impl Read + Seek, depth: usize) -> Result<()> {
        let mut archive = zip::ZipArchive::new(input)?;
        let declared = archive.decompressed_size().unwrap_or(0);
        self.meter.check(u64::try_from(declared).unwrap_or(u64::MAX))?;
        for index in 0..archive.len() {
            let path = String::from_utf8_lossy(archive.by_index_raw(index)?.name_raw()).into_owned();
            let Some(member) = self.member(name, &path)? else { continue };
            let outcome = match archive.by_index(index) {
                Ok(entry) if entry.is_file() => self.expanding(&member, entry, depth),
                other => other.map(drop).map_err(Into::into),
            };
            self.reader.tolerate(&member, outcome)?;
        }
        Ok(())
    }

    /// Counts an entry, and names it if it is to be read.
    fn member(&mut self, archive: &str, path: &str) -> Result<Option<String>> {
        self.entries += 1;
        anyhow::ensure!(self.entries <= MOST_ENTRIES, PastLimit::Entries);
        Ok((!is_opinion(Path::new(path))).then(|| format!("{archive}/{}", path.trim_start_matches("./"))))
    }
}
