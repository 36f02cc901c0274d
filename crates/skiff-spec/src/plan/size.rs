//! Amounts of CPU and memory, as `--cpus` and `--memory` take them.

use anyhow::{Context, Result, ensure};

/// Below this not even an idle node fits, so the unit was probably forgotten.
const MIN_MEMORY: u64 = 128 << 20;

/// Thousandths of a CPU, from `2`, `1.5` or `500m`.
pub fn parse_cpus(text: &str) -> Result<u64> {
    (milli_cpus(text).filter(|milli| *milli >= 10)).with_context(|| {
        format!("{text:?} is not a number of CPUs; use 0.01 or more, such as 2, 1.5 or 500m")
    })
}

/// Bytes, from `2Gi`, `2g`, `1.5GB` or `512m`. As in Docker, every unit is a power of 1024.
pub fn parse_memory(text: &str) -> Result<u64> {
    let bytes =
        bytes(text).with_context(|| format!("{text:?} is not an amount of memory, such as 2Gi or 512Mi"))?;
    ensure!(bytes >= MIN_MEMORY, "{text:?} is less than the 128Mi that a node needs; give a unit, as in 2Gi");
    Ok(bytes)
}

pub(crate) fn milli_cpus(text: &str) -> Option<u64> {
    text.strip_suffix('m').map_or_else(|| scaled(text, 1000), |milli| scaled(milli, 1))
}

/// Any amount, in the units of [`parse_memory`].
pub fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return None,
    };
    scaled(number, 1 << shift)
}

fn scaled(number: &str, factor: u64) -> Option<u64> {
    /// Whole numbers are exact up to here.
    const LIMIT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let value = number.trim().parse::<f64>().ok()? * factor as f64;
    (0.0..LIMIT).contains(&value).then(|| value.round() as u64)
}
