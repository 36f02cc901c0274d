//! Local clusters of upstream Kubernetes.
//!
//! One binary has several roles, chosen by the name that it runs under and by its first argument.

mod commands;
mod completion;
mod console;
mod context;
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
    match (name, args.first().and_then(|first| first.to_str())) {
        ("kind", _) => kind::main(args),
        ("microk8s", _) => microk8s::main(args),
        #[cfg(target_os = "linux")]
        ("systemctl" | "journalctl" | "crictl", _) => skiff_node::shims::main(name, args),
        #[cfg(target_os = "linux")]
        ("multus", _) => skiff_cni::main(),
        #[cfg(target_os = "linux")]
        (_, Some("node")) => skiff_node::main(args[1..].to_vec()),
        #[cfg(target_os = "linux")]
        (_, Some("agent")) => skiff_agent::main(args[1..].to_vec()),
        #[cfg(target_os = "linux")]
        (_, Some("native")) => skiff_provider::native::main(args[1..].to_vec()),
        #[cfg(target_os = "linux")]
        (_, Some("probe")) => skiff_diagnose::probe::main(args[1..].to_vec()),
        _ => commands::main(args),
    }
}
