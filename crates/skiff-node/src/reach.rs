//! Tries addresses from inside a node.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::Result;
use skiff_process::parallel::map_in_parallel;

const DIAL_LIMIT: Duration = Duration::from_millis(500);

/// Runs `skiff node reach ADDRESS:PORT...`, which prints those that take no TCP connection.
pub fn print_silent(addresses: &[&str]) -> Result<()> {
    let silent = map_in_parallel(addresses, |address| {
        Ok(TcpStream::connect_timeout(&address.parse()?, DIAL_LIMIT).is_err().then_some(address))
    })?;
    Ok(silent.into_iter().flatten().try_for_each(|address| writeln!(std::io::stdout(), "{address}"))?)
}
