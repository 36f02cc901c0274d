//! The log format of the long-lived roles: the time in RFC 3339, the level, the message and its fields.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

/// Sends `tracing`'s events of level `INFO` and above to standard error.
pub fn init() {
    init_to(std::io::stderr);
}

/// Sends them to `writer` instead. Only a process's first call has an effect.
pub fn init_to(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let format = tracing_subscriber::fmt().with_target(false).log_internal_errors(false);
    // kube logs every failed request, without saying which. Its callers get the same errors, and report them.
    let targets = Targets::new().with_default(LevelFilter::INFO).with_target("kube", LevelFilter::OFF);
    let _ = format.with_writer(writer).finish().with(targets).try_init();
}
