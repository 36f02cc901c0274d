//! The commands that the README gives.

use skiff_testkit::{Host, seconds};

const README: &str = include_str!("../../../../../README.md");

/// Installing is for `scripts/try-install`, and this is already `scripts/test`.
pub fn commands() -> Vec<&'static str> {
    let blocks = README.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.flat_map(str::lines).filter(|line| line.starts_with("skiff ")).collect()
}

#[test]
fn the_readmes_blocks_run_as_written() {
    let commands = commands();
    let host = Host::new();
    let before = host.snapshot();
    let printed = host.sh(&commands.join("\n")).deadline(seconds(900)).ok();
    assert!(printed.contains("Address: 10.96.0.1"), "{commands:#?} printed: {printed}");
    host.assert_unchanged(&before);
}

#[test]
fn the_readmes_other_commands_exist() {
    let host = Host::without_image(&[]);
    let prose: String = README.split("```").step_by(2).collect();
    let commands: Vec<_> =
        prose.split('`').skip(1).step_by(2).filter_map(|code| code.strip_prefix("skiff ")).collect();
    assert!(!commands.is_empty());
    for command in commands {
        // clap reads from the left, so it refuses an unknown command or flag before it comes to --help.
        assert!(host.sh(&format!("skiff {command} --help")).ok().contains("Usage:"), "skiff {command}");
    }
}
