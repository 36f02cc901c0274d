//! `systemctl`, `journalctl` and `crictl` for nodes that lack them, so that scripts written for kind work.

mod crictl;
mod follow;
mod journalctl;
mod systemctl;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

/// Runs the program called `name`.
pub fn main(name: &str, args: Vec<OsString>) -> ExitCode {
    let argv = std::iter::once(name.into()).chain(args);
    let out = &mut io::stdout().lock();
    let result = match name {
        "systemctl" => systemctl::Cli::parse_from(argv).run(out),
        "journalctl" => journalctl::Cli::parse_from(argv).run(out).map(|()| ExitCode::SUCCESS),
        _ => crictl::Cli::parse_from(argv).run(out).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        // Errors from sockets carry context; a bare one came from writing to a reader that has gone away.
        let bare = error.chain().next().and_then(|outermost| outermost.downcast_ref::<io::Error>());
        if bare.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(io::stderr(), "{name}: {error:#}");
        ExitCode::FAILURE
    })
}

/// The service behind a unit name such as `kubelet.service`.
fn service_name(unit: &str) -> &str {
    unit.strip_suffix(".service").unwrap_or(unit)
}
