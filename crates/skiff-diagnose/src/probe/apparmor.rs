//! The AppArmor profile that lets one copy of skiff make user namespaces.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::read;

/// The profile as the packages install it.
const PACKAGED: &str = include_str!("../../../../packaging/apparmor/skiff");
const PACKAGED_NAME: &str = "skiff";
const PACKAGED_PROGRAM: &str = "/usr/bin/skiff";

/// Whether only programs with a profile may use a user namespace without root.
pub fn restricts_user_namespaces() -> bool {
    read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1"
}

#[derive(Debug, Clone)]
pub struct Profile {
    pub program: PathBuf,
    name: String,
}

impl Profile {
    /// The running program's profile, if this kernel asks for one and has not loaded it. Root needs none itself,
    /// and gets the same answer.
    pub fn missing() -> Result<Option<Self>> {
        if !restricts_user_namespaces() {
            return Ok(None);
        }
        let profile = Self::of(std::env::current_exe().context("cannot find skiff's own file")?);
        let label = read("/proc/self/attr/apparmor/current");
        Ok((label.split(' ').next() != Some(&profile.name)).then_some(profile))
    }

    /// Each copy has a name of its own, since a profile replaces the one that has its name.
    fn of(program: PathBuf) -> Self {
        if program == Path::new(PACKAGED_PROGRAM) {
            return Self { program, name: PACKAGED_NAME.to_owned() };
        }
        let mut checksum = flate2::Crc::new();
        checksum.update(program.as_os_str().as_encoded_bytes());
        Self { name: format!("{PACKAGED_NAME}-{:08x}", checksum.sum()), program }
    }

    /// Where AppArmor looks for it at each boot.
    pub fn file(&self) -> PathBuf {
        Path::new("/etc/apparmor.d").join(&self.name)
    }

    pub fn text(&self) -> String {
        // AppArmor reads a path as a pattern, so every byte that could have a meaning is written as an escape.
        let literal = |&byte: &u8| match byte {
            b'/' | b'.' | b'_' | b'-' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => {
                char::from(byte).to_string()
            }
            _ => format!("\\x{byte:02x}"),
        };
        let path: String = self.program.as_os_str().as_encoded_bytes().iter().map(literal).collect();
        let packaged = format!("profile {PACKAGED_NAME} {PACKAGED_PROGRAM} ");
        PACKAGED.replace(&packaged, &format!("profile {} {path} ", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packaged_copy_gets_the_packages_file() {
        let profile = Profile::of(PACKAGED_PROGRAM.into());
        assert_eq!((profile.file(), profile.text()), ("/etc/apparmor.d/skiff".into(), PACKAGED.to_owned()));
    }

    #[test]
    fn another_copy_gets_its_own_name_and_a_path_that_is_no_pattern() {
        let profile = Profile::of("/home/a b/*{x}\"/skiff".into());
        let head = format!(r"profile {} /home/a\x20b/\x2a\x7bx\x7d\x22/skiff flags=", profile.name);
        assert!(profile.text().contains(&head), "{}", profile.text());
        assert_ne!(profile.file(), Profile::of("/opt/skiff".into()).file());
    }
}
