//! Ends a command that is stuck, past its deadline, in something that takes no time limit.

use std::time::{Duration, Instant};

use anyhow::Result;
use skiff_process::deadline;

/// The time that the command has to notice the deadline by itself, and to say what it was waiting for.
const MARGIN: Duration = Duration::from_secs(3);

/// Exiting at any point is safe, since every command may be killed and run again.
pub fn start() -> Result<()> {
    std::thread::Builder::new().spawn(|| {
        // Cleaning up moves the deadline.
        while let Some((end, bound)) = deadline::end().zip(deadline::bound()) {
            let now = Instant::now();
            if now.saturating_duration_since(end) >= MARGIN {
                eprintln!("\nerror: {bound}");
                std::process::exit(1);
            }
            std::thread::sleep(end.saturating_duration_since(now).max(MARGIN / 10));
        }
    })?;
    Ok(())
}
