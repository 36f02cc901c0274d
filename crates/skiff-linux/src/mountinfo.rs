//! The mount table, as `/proc/PID/mountinfo` gives it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    id: u64,
    /// The mount that this one is attached to, which the table need not list.
    parent: u64,
    /// `major:minor`.
    pub device: String,
    /// The directory of the file system that is mounted here.
    pub root: PathBuf,
    pub point: PathBuf,
    pub read_only: bool,
    pub shared: bool,
    pub fs_type: String,
    pub source: PathBuf,
    pub super_options: Vec<String>,
}

/// The mounts of the calling thread, those that others hide included.
pub fn read() -> Result<Vec<Mount>> {
    Ok(parse(&fs_err::read("/proc/thread-self/mountinfo")?))
}

/// Skips lines that it cannot read.
pub fn parse(table: &[u8]) -> Vec<Mount> {
    table.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

/// The mount that holds `path`, which must be canonical.
///
/// It goes from mount to mount as the kernel does, since a later mount on `/a` hides an earlier one on `/a/b`.
pub fn holding<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let mut on_the_way: Vec<_> = mounts.iter().filter(|mount| path.starts_with(&mount.point)).collect();
    let depth = |mount: &&Mount| mount.point.components().count();
    let has_parent =
        |mount: &Mount| on_the_way.iter().any(|other| other.id == mount.parent && other.id != mount.id);
    let mut current =
        on_the_way.iter().copied().rev().filter(|mount| !has_parent(mount)).min_by_key(depth)?;
    loop {
        on_the_way.retain(|mount| mount.id != current.id);
        let children = on_the_way.iter().copied().rev().filter(|mount| mount.parent == current.id);
        // A mount on `/` hides no other: a process keeps the root that it had.
        match children.min_by_key(|mount| (mount.point == Path::new("/"), depth(mount))) {
            Some(child) => current = child,
            None => return Some(current),
        }
    }
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let [id, parent, device, root, point, options, rest @ ..] = fields.as_slice() else { return None };
    let (tags, tail) = rest.split_at(rest.iter().position(|field| field == b"-")?);
    let [_, fs_type, source, super_options, ..] = tail else { return None };
    let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
    Some(Mount {
        id: text(id).parse().ok()?,
        parent: text(parent).parse().ok()?,
        device: text(device),
        root: unescape(root),
        point: unescape(point),
        read_only: options.split(|&byte| byte == b',').any(|option| option == b"ro"),
        shared: tags.iter().any(|tag| tag.starts_with(b"shared:")),
        fs_type: text(fs_type),
        source: unescape(source),
        super_options: text(super_options).split(',').map(str::to_owned).collect(),
    })
}

/// The kernel writes space, tab, newline and backslash as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    while let [first, rest @ ..] = field {
        if let (b'\\', [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..]) = (first, rest) {
            bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
            field = after;
        } else {
            bytes.push(*first);
            field = rest;
        }
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_tags_and_finds_the_topmost_mount() {
        let mounts = parse(
            b"32 2 254:0 / / rw shared:1 master:4 - ext4 /dev/vda rw\n\
              40 32 0:36 /pod /var ro,nosuid - tmpfs old rw\n\
              41 40 0:37 / /var rw - overlay overlay rw,lowerdir=/a\n",
        );
        assert!(mounts[0].shared && !mounts[0].read_only);
        assert!(mounts[1].read_only && !mounts[1].shared);
        assert_eq!(holding(&mounts, Path::new("/var/lib")).unwrap().fs_type, "overlay");
        assert_eq!(holding(&mounts, Path::new("/various")).unwrap().fs_type, "ext4");
    }

    #[test]
    fn a_mount_under_a_later_one_holds_nothing() {
        let mounts = parse(
            b"61 60 0:41 / /proc/sys ro - proc hidden rw\n\
              50 50 0:1 / / rw - rootfs root rw\n\
              60 50 0:41 / /proc rw - proc old rw\n\
              62 60 0:42 / /proc rw - proc new rw\n\
              63 62 0:43 / /proc/fs rw - tmpfs inner rw\n\
              64 50 0:44 / / rw - tmpfs cover rw\n",
        );
        let source = |path| holding(&mounts, Path::new(path)).unwrap().source.to_str().unwrap();
        assert_eq!(["/proc/sys/net", "/proc/fs"].map(source), ["new", "inner"]);
    }

    #[test]
    fn the_kernels_own_table_is_followed() {
        assert_eq!(holding(&read().unwrap(), Path::new("/proc/1")).unwrap().fs_type, "proc");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_path_survives_the_kernels_escaping(path in "/[ \t\n\\\\0-7a-z\u{e9}-]{0,30}") {
            let escaped: String = path
                .chars()
                .map(|c| if " \t\n\\".contains(c) { format!("\\{:03o}", c as u32) } else { c.to_string() })
                .collect();
            let mounts = parse(format!("1 2 0:1 / {escaped} rw - tmpfs none rw").as_bytes());
            prop_assert_eq!(mounts[0].point.to_str(), Some(path.as_str()));
        }

        #[test]
        fn noise_gives_at_most_a_mount_for_each_line(noise in "[- \n\\\\0-9a-z:]{0,200}") {
            prop_assert!(parse(noise.as_bytes()).len() <= noise.lines().count());
        }
    }
}
