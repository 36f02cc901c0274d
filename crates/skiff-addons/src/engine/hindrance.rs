//! What stands in the way of a workload or a pod, and how long it is worth waiting for it to clear.

use std::time::Duration;

use serde_json::Value;
use skiff_kube::object::text;

/// Waiting will not help.
pub(super) const NO_GRACE: Duration = Duration::ZERO;
/// Long enough for a second try.
pub(super) const SHORT: Duration = Duration::from_secs(12);
/// Long enough for something else to come up.
pub(super) const LONG: Duration = Duration::from_secs(60);

pub(super) const PULL: &str = "cannot get its image";
pub(super) const START: &str = "cannot start a container";

pub(super) struct Hindrance {
    /// Follows the object's name in a sentence.
    pub what: &'static str,
    pub detail: String,
    /// How long it may last.
    pub grace: Duration,
    pub advice: &'static str,
    /// The container whose log tells more.
    pub container: Option<String>,
}

impl Hindrance {
    pub(super) fn new(what: &'static str, detail: &str, grace: Duration, advice: &'static str) -> Self {
        Self { what, detail: detail.to_owned(), grace, advice, container: None }
    }

    pub(super) fn with_log_of(self, container: &str) -> Self {
        Self { container: Some(container.to_owned()), ..self }
    }

    pub(super) fn failed(detail: &str) -> Self {
        Self::new("failed", detail, NO_GRACE, "Correct its command.")
    }

    /// From the scheduler's `message`.
    pub(super) fn unschedulable(message: &str) -> Self {
        let may_pass =
            ["PersistentVolumeClaim", "free ports", "node.kubernetes.io/", "pod affinity", "anti-affinity"];
        let grace = if mentions(message, &may_pass) { LONG } else { SHORT };
        let advice = "Change what the pod asks for, or add a node that fits with `skiff create node`.";
        Self::new("cannot be scheduled", message, grace, advice)
    }

    /// While `others_starting`, a container may be failing for want of one of them, and gets more time.
    pub(super) fn of_container(status: &Value, others_starting: bool) -> Option<Self> {
        let (reason, message) =
            (text(status, "/state/waiting/reason"), text(status, "/state/waiting/message"));
        let start = |grace| Some(Self::new(START, message, grace, "Correct the pod's manifest."));
        match reason {
            "InvalidImageName" | "ErrImageNeverPull" | "ErrImagePull" | "ImagePullBackOff" => {
                let settled =
                    ["not found", "manifest unknown", "denied", "invalid reference", "pull policy of Never"];
                let grace = if mentions(message, &settled) { NO_GRACE } else { SHORT };
                let detail = format!("{} ({reason}): {message}", text(status, "/image"));
                let advice = "Correct the image's name, or load it with `skiff load`.";
                Some(Self::new(PULL, &detail, grace, advice))
            }
            "CreateContainerConfigError" if others_starting => start(LONG),
            "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => start(SHORT),
            _ => Self::crash(status, if others_starting { 4 } else { 2 }),
        }
    }

    /// Of a container that is down. It is given up on by the count of its restarts, not by the clock.
    fn crash(status: &Value, most_restarts: u64) -> Option<Self> {
        let (current, last) = (&status["state"]["terminated"], &status["lastState"]["terminated"]);
        let ended = [current, last].into_iter().find(|end| end.is_object())?;
        let is_backing_off = text(status, "/state/waiting/reason") == "CrashLoopBackOff";
        let has_just_failed = current.is_object() && current["exitCode"] != 0;
        if !is_backing_off && !has_just_failed {
            return None;
        }
        let name = text(status, "/name");
        let how = format!("{} {}", text(ended, "/reason"), text(ended, "/message"));
        let detail =
            format!("CrashLoopBackOff: {name} exited with code {} ({})", ended["exitCode"], how.trim());
        let restarts = status["restartCount"].as_u64().unwrap_or(0);
        let grace = if restarts >= most_restarts { NO_GRACE } else { Duration::MAX };
        let advice = "Correct its command or configuration.";
        Some(Self::new("keeps crashing", &detail, grace, advice).with_log_of(name))
    }
}

fn mentions(message: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| message.contains(phrase))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn grace(status: Value, others_starting: bool) -> Option<Duration> {
        Hindrance::of_container(&status, others_starting).map(|hindrance| hindrance.grace)
    }

    #[test]
    fn a_crash_is_final_at_the_third_exit_or_the_fifth_while_others_start() {
        let exited =
            |code, restarts| json!({"restartCount": restarts, "state": {"terminated": {"exitCode": code}}});
        assert_eq!(grace(exited(1, 1), false), Some(Duration::MAX));
        assert_eq!(grace(exited(1, 2), false), Some(NO_GRACE));
        assert_eq!(grace(exited(1, 3), true), Some(Duration::MAX));
        assert_eq!(grace(exited(1, 4), true), Some(NO_GRACE));
        assert_eq!(grace(exited(0, 0), false), None);

        let after_exit =
            |state| json!({"restartCount": 2, "state": state, "lastState": {"terminated": {"exitCode": 0}}});
        assert_eq!(
            grace(after_exit(json!({"waiting": {"reason": "CrashLoopBackOff"}})), false),
            Some(NO_GRACE)
        );
        assert_eq!(grace(after_exit(json!({"running": {}})), false), None);
    }

    #[test]
    fn only_a_pull_that_may_work_later_is_waited_for() {
        let pull = |message| json!({"state": {"waiting": {"reason": "ErrImagePull", "message": message}}});
        assert_eq!(grace(pull("a:1: not found"), false), Some(NO_GRACE));
        assert_eq!(grace(pull("connection refused"), false), Some(SHORT));
    }
}
