//! The result of one probe.

use serde::{Deserialize, Serialize};
use skiff_spec::{Cause, Fault};

/// Whether a finding needs nothing, is worked round by skiff, or stops a cluster from starting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Fine,
    Handled,
    Blocking,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fine => "fine",
            Self::Handled => "handled",
            Self::Blocking => "blocking",
        }
    }
}

/// A kernel setting that `doctor --fix` can raise.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sysctl {
    pub name: String,
    pub value: u64,
}

impl Sysctl {
    pub fn assignment(&self) -> String {
        format!("{}={}", self.name, self.value)
    }
}

/// What one probe found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// The cause that was probed for.
    pub id: Cause,
    pub status: Status,
    /// What was seen and, if it is handled, how.
    pub detail: String,
    /// Present if it is blocking, or if the host can be made better.
    pub fix: Option<String>,
    pub sysctls: Vec<Sysctl>,
}

impl Check {
    pub fn fine(id: Cause, detail: impl Into<String>) -> Self {
        Self { id, status: Status::Fine, detail: detail.into(), fix: None, sysctls: Vec::new() }
    }

    pub fn handled(id: Cause, detail: impl Into<String>) -> Self {
        Self { status: Status::Handled, ..Self::fine(id, detail) }
    }

    /// Has the catalogue's fix, until it is given a more exact one.
    pub fn blocking(id: Cause, detail: impl Into<String>) -> Self {
        Self { status: Status::Blocking, ..Self::fine(id, detail) }.with_usual_fix()
    }

    #[must_use]
    pub fn with_usual_fix(self) -> Self {
        let cause = crate::catalogue().cause(self.id.id());
        Self { fix: cause.map(|cause| cause.fix_with(Some("skiff")).to_owned()), ..self }
    }

    #[must_use]
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Makes setting these the fix, unless there are none.
    #[must_use]
    pub fn with_sysctls(self, sysctls: Vec<Sysctl>) -> Self {
        if sysctls.is_empty() {
            return self;
        }
        let settings: Vec<_> = sysctls.iter().map(Sysctl::assignment).collect();
        let fix = format!("Run `skiff doctor --fix`, or `sudo sysctl -w {}`.", settings.join(" "));
        Self { sysctls, ..self.with_fix(fix) }
    }

    pub fn fault(&self) -> Option<Fault> {
        (self.status == Status::Blocking)
            .then(|| Fault { fix: self.fix.clone(), ..Fault::new(self.id, &self.detail) })
    }
}

impl From<Fault> for Check {
    fn from(fault: Fault) -> Self {
        let check = Self::blocking(
            fault.cause,
            [fault.detail].into_iter().chain(fault.evidence).collect::<Vec<_>>().join(": "),
        );
        Self { fix: fault.fix.or(check.fix), ..check }
    }
}
