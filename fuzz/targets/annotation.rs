//! The annotation in which a pod selects networks.
#![no_main]

// The parser is private to its crate, so its source is compiled in.
#[path = "../../crates/skiff-cni/src/selection.rs"]
mod selection;

use libfuzzer_sys::fuzz_target;
use serde_json::{Value, json};

use crate::selection::{Selection, parse};

fuzz_target!(|annotation: &str| {
    let Ok(selections) = parse(annotation, "home") else { return };
    selections.iter().for_each(assert_safe);

    let gateways = || selections.iter().flat_map(|selection| selection.default_route.iter().flatten());
    assert!(gateways().filter(|gateway| gateway.is_ipv4()).count() <= 1);
    assert!(gateways().filter(|gateway| gateway.is_ipv6()).count() <= 1);

    // Each item of a JSON list is an object that names its network.
    if let Ok(Value::Array(items)) = serde_json::from_str(annotation) {
        let written: Vec<_> = items.iter().map(|item| item["name"].as_str()).collect();
        let read: Vec<_> = selections.iter().map(|selection| Some(selection.name.as_str())).collect();
        assert_eq!(read, written);
    }

    // Spelt out in full, it means the same in any namespace. Numbers in `cni-args` may lose their last digit.
    let spelt_out: Vec<_> = selections.iter().map(spell_out).collect();
    let again = parse(&json!(spelt_out).to_string(), "other").expect("the full form is refused");
    let meaning = |selection: &Selection| {
        let Selection { namespace, name, interface, default_route, .. } = selection;
        json!([namespace, name, interface, default_route, selection.args().collect::<Vec<_>>()])
    };
    assert!(again.iter().map(meaning).eq(selections.iter().map(meaning)));
});

/// Names go into API paths, the interface to the kernel, and arguments between the semicolons of `CNI_ARGS`.
fn assert_safe(selection: &Selection) {
    let is_made_of =
        |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    for name in [&selection.namespace, &selection.name] {
        assert!(name.starts_with(char::is_alphanumeric) && is_made_of(name, "-."), "{name:?}");
    }
    if let Some(interface) = &selection.interface {
        assert!(
            (1..=15).contains(&interface.len()) && interface != "." && interface != "..",
            "{interface:?}"
        );
        assert!(!interface.bytes().any(|byte| b"\0\t\n\x0b\x0c\r /:".contains(&byte)), "{interface:?}");
    }
    for argument in selection.args() {
        let (_, value) = argument.split_once('=').expect("an argument has no value");
        assert!(!value.is_empty() && is_made_of(value, ".:/,-"), "{argument:?}");
    }
}

fn spell_out(selection: &Selection) -> Value {
    let mut item = Value::from(selection.runtime_config());
    item["infiniband-guid"] = item["infinibandGUID"].take();
    item["name"] = json!(selection.name);
    item["namespace"] = json!(selection.namespace);
    item["interface"] = json!(selection.interface);
    item["cni-args"] = json!(selection.cni_args);
    item["default-route"] = json!(selection.default_route);
    item
}
