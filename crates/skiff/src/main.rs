//! Local clusters of upstream Kubernetes.
//!
//! One binary has several roles, chosen by the name that it runs under and by its first argument.

mod commands;
mod completion;
mod console;
mod context;
mod face;
mod failure;
mod kind;
mod manual;
mod microk8s;
mod output;
mod watchdog;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let program = args.next().unwrap_or_default();
    let name = Path::new(&program).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let args: Vec<OsString> = args.collect();
    // Tools name their download after its version or platform, as in `kind-linux-amd64`.
    let is_kind = name == "kind" || name.starts_with("kind-") || name.starts_with("kind_");
    // `microk8s.kubectl` is the snap's name for `microk8s kubectl`.
    let microk8s_words = match name.split_once('.') {
        Some(("microk8s", command)) => Some(vec![OsString::from(command)]),
        _ => (name == "microk8s").then(Vec::new),
    };
    // skiff runs its own file as `native` and `probe`, and that file may be a copy under one of these names.
    #[cfg(target_os = "linux")]
    let is_face = is_kind || microk8s_words.is_some();
    match (name, args.first().and_then(|first| first.to_str())) {
        #[cfg(target_os = "linux")]
        ("systemctl" | "journalctl" | "crictl", _) => skiff_node::shims::main(name, args),
        #[cfg(target_os = "linux")]
        ("multus", _) => skiff_cni::main(),
        #[cfg(target_os = "linux")]
        (_, Some("node")) if !is_face => skiff_node::main(args[1..].to_vec()),
        #[cfg(target_os = "linux")]
        (_, Some("agent")) if !is_face => skiff_agent::main(args[1..].to_vec()),
        #[cfg(target_os = "linux")]
        (_, Some("native")) => skiff_provider::native::main(args[1..].to_vec()),
        #[cfg(target_os = "linux")]
        (_, Some("probe")) => skiff_diagnose::probe::main(args[1..].to_vec()),
        _ if is_kind => kind::main(args),
        _ => match microk8s_words {
            Some(words) => microk8s::main([words, args].concat()),
            None => commands::main(args),
        },
    }
}
