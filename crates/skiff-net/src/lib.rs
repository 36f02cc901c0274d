//! The small network services that run both in nodes and on the host.
//!
//! Each listener has one thread with an event loop, whatever the number of its clients. The sockets that it opens
//! are in that thread's network namespace.
#![cfg(target_os = "linux")]

pub mod dns;
mod limits;
pub mod relay;
pub mod resolv;

use std::io;

use tokio::runtime::{Builder, Runtime};

/// How many calls that block, such as lookups of names, one event loop makes at once. More wait their turn.
const BLOCKING_THREADS: usize = 128;
const LARGEST_DATAGRAM: usize = u16::MAX as usize;

/// A runtime for the calling thread alone.
pub fn event_loop() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build()
}

/// Runs `work` on a new thread. When none can be had, it is dropped with whatever it holds.
fn in_background(work: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().spawn(work) {
        tracing::warn!("cannot start a thread: {error}");
    }
}
