//! The short report of a failed command.

use skiff_spec::Fault;

use super::page;
use crate::catalogue::catalogue;
use crate::text::{mask_secrets, printable, shorten};

const MOST_DETAIL: usize = 3;
const MOST_EVIDENCE: usize = 4;
const MOST_FIX: usize = 3;
const WIDTH: usize = 400;

/// The cause, what is wrong, the evidence, the fix and where the logs are, in at most 13 lines.
///
/// That leaves room for a command's progress in a report of 20.
pub fn render_fault(fault: &Fault) -> String {
    let cause = catalogue().cause(fault.cause.id());
    // An error's chain of reasons often ends with the very line that is its evidence.
    let repeated =
        fault.evidence.iter().find_map(|line| fault.detail.strip_suffix(line.as_str())?.strip_suffix(": "));
    let mut lines = labelled(
        &format!("ERROR [{}]: ", printable(fault.cause.id())),
        repeated.unwrap_or(&fault.detail),
        MOST_DETAIL,
    );
    if !fault.evidence.is_empty() {
        lines.push("Evidence:".to_owned());
        lines.extend(labelled("  ", &fault.evidence.join("\n"), MOST_EVIDENCE));
    }
    if let Some(fix) = fault.fix.as_deref().or(cause.map(|cause| cause.fix_with(Some("skiff")))) {
        lines.extend(labelled("Fix: ", fix, MOST_FIX));
    }
    lines.extend(fault.logs.iter().map(|path| format!("Logs: {}", printable(&path.to_string_lossy()))));
    lines.extend(cause.map(|cause| format!("More: skiff explain {}", cause.id)));
    page(lines)
}

/// The first `most` lines of `text`: one after `label`, the others indented.
fn labelled(label: &str, text: &str, most: usize) -> Vec<String> {
    let text = mask_secrets(text);
    let mut lines =
        text.lines().filter(|line| !line.trim().is_empty()).map(|line| shorten(&printable(line), WIDTH));
    let first = format!("{label}{}", lines.next().unwrap_or_default());
    [first].into_iter().chain(lines.map(|line| format!("  {line}"))).take(most).collect()
}

#[cfg(test)]
mod tests {
    use skiff_spec::Cause;

    use super::*;

    #[test]
    fn a_wordy_fault_stays_short_and_keeps_every_part() {
        let many = "line \x1b[2J\n".repeat(50);
        let mut fault = Fault::new(Cause::DiskFull, &many).evidence(&many).fix(&many);
        fault.logs = Some("/logs".into());
        let text = render_fault(&fault);
        assert_eq!(text.lines().count(), 13);
        assert!(text.starts_with("ERROR [disk-full]: line") && text.contains("\nFix: line"), "{text}");
        assert!(text.contains("\nLogs: /logs\n") && !text.contains('\x1b'), "{text}");
        assert_eq!(crate::diagnose_texts([("paste", text)]).cause.id, "disk-full");
    }
}
