//! The log reader. The input is a log or an archive, as `skiff diagnose -` gets it.
#![no_main]

use std::io::{Cursor, Write};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use libfuzzer_sys::fuzz_target;
use skiff_diagnose::{Diagnosis, NONE, Reader, UNKNOWN, catalogue};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

fuzz_target!(|input: &[u8]| {
    let input = with_tar_checksums(input);
    let diagnosis = match diagnose(&input) {
        Ok(diagnosis) => diagnosis,
        Err(error) => return assert!(error.to_string().starts_with("cannot read log"), "{error:#}"),
    };

    let id = diagnosis.cause.id.as_str();
    if id != NONE && id != UNKNOWN {
        assert!(catalogue().cause(id).is_some(), "{id} is not in the catalogue");
        assert!(!diagnosis.evidence.is_empty() && !diagnosis.fix.is_empty(), "{diagnosis:?}");
    }
    for output in [diagnosis.to_text(), diagnosis.to_markdown(), diagnosis.to_json()] {
        assert!(output.chars().all(|c| c == '\n' || !c.is_control()), "{output:?}");
    }
    if input.is_ascii() {
        let lines = input.split(|&byte| byte == b'\n').count() as u64;
        let mut own = diagnosis.evidence.iter().filter(|quote| quote.file == "log");
        assert!(own.all(|quote| (1..=lines).contains(&quote.line)), "{diagnosis:?}");
    }

    // One more layer changes only the names of files, unless it is one too many.
    let pack = [gzip, tar, zip][input.len() % 3];
    match diagnose(&pack(&input).unwrap()) {
        Ok(packed) => assert_eq!((&packed.cause, quotes(&packed)), (&diagnosis.cause, quotes(&diagnosis))),
        Err(error) => assert!(format!("{error:#}").contains("past the limit"), "{error:#}"),
    }
});

fn diagnose(input: &[u8]) -> Result<Diagnosis> {
    let mut reader = Reader::new();
    reader.stream("log", input)?;
    Ok(reader.finish())
}

fn quotes(diagnosis: &Diagnosis) -> Vec<(u64, &str)> {
    diagnosis.evidence.iter().map(|quote| (quote.line, quote.text.as_str())).collect()
}

/// Without this, nearly every change to a tar header would end at its checksum.
fn with_tar_checksums(input: &[u8]) -> Vec<u8> {
    let mut repaired = input.to_vec();
    for block in repaired.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    repaired
}

fn gzip(contents: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(contents)?;
    Ok(encoder.finish()?)
}

fn tar(contents: &[u8]) -> Result<Vec<u8>> {
    let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(contents.len() as u64);
    builder.append_data(&mut header, "inner", contents)?;
    Ok(builder.into_inner()?)
}

fn zip(contents: &[u8]) -> Result<Vec<u8>> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    writer.start_file("inner", SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
    writer.write_all(contents)?;
    Ok(writer.finish()?.into_inner())
}
