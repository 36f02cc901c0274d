use std::path::Path;

use clap::Command;
use regex::Regex;

use super::*;

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

fn faces() -> [Command; 3] {
    [Cli::command(), crate::kind::command(), crate::microk8s::command()].map(|mut root| {
        root.build();
        root
    })
}

#[test]
fn the_generated_pages_are_current() {
    for (name, page) in [("commands", commands::page(Cli::command())), ("environment", environment::page())] {
        let committed = fs_err::read_to_string(repository().join(format!("docs/{name}.md"))).unwrap();
        assert!(committed == page, "run `cargo run -- manual {name} > docs/{name}.md`");
    }
}

#[test]
fn every_variable_in_the_code_is_listed() {
    let (page, variable) = (environment::page(), Regex::new(r#""((?:SKIFF|KIND)_[A-Z_]*[A-Z])""#).unwrap());
    let is_product = |path: &Path| !path.iter().any(|part| part == "tests" || part == "skiff-testkit");
    let crates = repository().join("crates").canonicalize().unwrap();
    let files = walkdir::WalkDir::new(&crates).into_iter().map(|entry| entry.unwrap().into_path());
    let mut missing = Vec::new();
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
        if is_product(path.strip_prefix(&crates).unwrap()) {
            let source = fs_err::read_to_string(&path).unwrap();
            let names = variable.captures_iter(&source).map(|found| format!("`{}", &found[1]));
            missing.extend(names.filter(|name| !page.contains(name)));
        }
    }
    assert!(missing.is_empty(), "add these to manual/environment.rs: {missing:?}");
}

#[test]
fn every_help_has_examples_that_parse() {
    for root in faces() {
        for command in commands::descendants(&root).into_iter().chain([&root]) {
            let name = command.get_bin_name().unwrap_or(root.get_name());
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("Example") && help.contains(name), "`{name} --help` has no example");
            assert!(command.get_about().is_some(), "`{name}` has no description");
            for line in help.lines().filter(|line| line.starts_with(&format!("  {} ", root.get_name()))) {
                let words = shlex::split(line).unwrap().into_iter();
                let words = words.take_while(|word| !["|", ">", "<", "&&", "2>&1"].contains(&word.as_str()));
                if let Err(error) = root.clone().try_get_matches_from(words) {
                    assert!(!error.use_stderr(), "the example `{line}` is refused: {error}");
                }
            }
        }
    }
}

#[test]
fn every_command_has_a_man_page() {
    let dir = tempfile::tempdir().unwrap();
    Manual::Man { dir: dir.path().to_owned() }.run().unwrap();
    let page = fs_err::read_to_string(dir.path().join("skiff-create-cluster.1")).unwrap();
    assert!(page.contains("workers"));
    assert_eq!(fs_err::read_dir(dir.path()).unwrap().count(), commands::descendants(&faces()[0]).len() + 1);
}
