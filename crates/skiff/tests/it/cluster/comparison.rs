//! The comparison with the real kind.

use std::process::Command;

use skiff_testkit::{Cmd, seconds, skiff_binary};

fn compare(args: &[&str]) -> String {
    let script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../compare/run"));
    Cmd::from(script).args(args).env("SKIFF_TEST_BINARY", skiff_binary()).deadline(seconds(1800)).ok()
}

#[test]
fn one_node_differs_from_kinds_only_as_documented() {
    assert_eq!(compare(&["--nodes", "1"]).matches("all are explained").count(), 2);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn one_node_and_three_differ_from_kinds_exactly_as_documented() {
    assert_eq!(compare(&[]).matches("all are explained").count(), 4);
}

#[test]
fn the_manuals_table_is_current() {
    compare(&["--check-docs"]);
}
