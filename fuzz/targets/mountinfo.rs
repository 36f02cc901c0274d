//! The mount table. The input serves as a table, and as a path inside one.
#![no_main]

use std::os::unix::ffi::OsStrExt;

use libfuzzer_sys::fuzz_target;
use skiff_linux::mountinfo::{holding, parse};

fuzz_target!(|input: &[u8]| {
    let mounts = parse(input);

    // A bad line costs no other.
    let by_line: Vec<_> = input.split(|&byte| byte == b'\n').map(parse).collect();
    assert!(by_line.iter().all(|found| found.len() <= 1));
    assert_eq!(by_line.concat(), mounts);

    // Whatever the ids say, the search ends, and on the way to the path.
    for mount in mounts.iter().take(8) {
        assert!(holding(&mounts, &mount.point).is_none_or(|holder| mount.point.starts_with(&holder.point)));
    }

    // No path can pass for another field or another line.
    let path = [b"/", input].concat();
    let field = escape(&path);
    let line = [&b"2 1 0:1"[..], &field, &field, b"rw - tmpfs", &field, b"rw\n"].join(&b' ');
    let [mount] = &parse(&line)[..] else { panic!("not one mount") };
    for read in [&mount.root, &mount.point, &mount.source] {
        assert_eq!(read.as_os_str().as_bytes(), path);
    }
    assert!(mount.fs_type == "tmpfs" && !mount.read_only && !mount.shared);
});

/// As the kernel does it.
fn escape(path: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    for &byte in path {
        match byte {
            b' ' | b'\t' | b'\n' | b'\\' | b'#' => field.extend(format!("\\{byte:03o}").bytes()),
            _ => field.push(byte),
        }
    }
    field
}
