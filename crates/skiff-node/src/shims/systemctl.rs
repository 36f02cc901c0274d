//! `systemctl` over init's control socket and status file, with systemd's exit codes.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use skiff_spec::layout::LOG_DIR;
use skiff_spec::node::{ServiceRequest, ServiceStatus, Status};

use super::follow::{self, Log};
use super::service_name;
use crate::init::{control, status};

const FAILED: u8 = 1;
const INACTIVE: u8 = 3;
const UNKNOWN: u8 = 4;
const NOT_INSTALLED: u8 = 5;

/// Controls the node's services. The node runs skiff's init, and reads no unit files
#[derive(clap::Parser)]
#[command(args_override_self = true, after_help = "Example:\n  systemctl restart containerd")]
pub struct Cli {
    #[arg(default_value = "list-units")]
    verb: Verb,
    units: Vec<String>,
    /// Answer by exit code alone
    #[arg(short, long)]
    quiet: bool,
    /// With `enable`, also start the service
    #[arg(long)]
    now: bool,
    /// With `status`, this many log lines
    #[arg(short = 'n', long, default_value_t = 10)]
    lines: usize,
    /// With `show`, only these properties
    #[arg(short, long, value_delimiter = ',')]
    property: Vec<String>,
    /// With `show`, only the values
    #[arg(long)]
    value: bool,
    /// Flags that scripts pass by habit, and that change nothing here.
    #[arg(long = "no-pager", hide = true, short = 'l', short_alias = 'a')]
    #[arg(aliases = ["full", "all", "no-block", "no-legend", "system"])]
    _habitual: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Verb {
    Start,
    Stop,
    #[value(aliases = ["reload", "reload-or-restart", "force-reload"])]
    Restart,
    TryRestart,
    Enable,
    Status,
    Show,
    IsActive,
    IsEnabled,
    IsSystemRunning,
    ListUnits,
    #[value(aliases = ["daemon-reexec", "reset-failed"])]
    DaemonReload,
}

impl Cli {
    pub fn run(&self, out: &mut dyn Write) -> Result<ExitCode> {
        let mut sink = io::sink();
        let out = if self.quiet { &mut sink } else { out };
        let status = status::read()?;
        let code = match self.verb {
            Verb::DaemonReload => 0,
            Verb::IsSystemRunning => {
                let running = status.stage == Status::RUNNING;
                writeln!(out, "{}", if running { "running" } else { "starting" })?;
                if running { 0 } else { FAILED }
            }
            Verb::ListUnits | Verb::Status if self.units.is_empty() => {
                for (name, service) in &status.services {
                    let (active, detail) = states(service);
                    writeln!(out, "{:20} loaded {active:10} {detail}", format!("{name}.service"))?;
                }
                0
            }
            _ => self.for_each_unit(&status, out)?,
        };
        Ok(code.into())
    }

    fn for_each_unit(&self, status: &Status, out: &mut dyn Write) -> Result<u8> {
        ensure!(!self.units.is_empty(), "name a service, as in `systemctl restart containerd`");
        let mut codes = Vec::new();
        for name in self.units.iter().map(|unit| service_name(unit)) {
            codes.push(match status.services.get(name) {
                Some(service) => self.act(name, service, out)?,
                None => self.refuse(name, status, out)?,
            });
        }
        // `is-active` succeeds if any unit is active, and the other verbs only if all went well.
        let code = if self.verb == Verb::IsActive { codes.iter().min() } else { codes.iter().max() };
        Ok(code.copied().unwrap_or_default())
    }

    fn act(&self, name: &str, service: &ServiceStatus, out: &mut dyn Write) -> Result<u8> {
        let running = service.pid.is_some();
        match self.verb {
            Verb::Start => control::send(&ServiceRequest::Start(name.into()))?,
            Verb::Enable if self.now => control::send(&ServiceRequest::Start(name.into()))?,
            Verb::Stop => control::send(&ServiceRequest::Stop(name.into()))?,
            Verb::Restart => control::send(&ServiceRequest::Restart(name.into()))?,
            Verb::TryRestart if running => control::send(&ServiceRequest::Restart(name.into()))?,
            Verb::Status | Verb::ListUnits => self.describe(name, service, out)?,
            Verb::Show => self.show(name, service, out)?,
            Verb::IsActive => writeln!(out, "{}", states(service).0)?,
            Verb::IsEnabled => writeln!(out, "enabled")?,
            Verb::Enable | Verb::TryRestart | Verb::IsSystemRunning | Verb::DaemonReload => {}
        }
        Ok(if matches!(self.verb, Verb::Status | Verb::IsActive) && !running { INACTIVE } else { 0 })
    }

    fn refuse(&self, name: &str, status: &Status, out: &mut dyn Write) -> Result<u8> {
        if self.verb == Verb::IsActive {
            writeln!(out, "inactive")?;
            return Ok(UNKNOWN);
        }
        let known: Vec<_> = status.services.keys().map(String::as_str).collect();
        writeln!(
            io::stderr(),
            "Unit {name}.service could not be found. This node has: {}.",
            known.join(", ")
        )?;
        Ok(if matches!(self.verb, Verb::Status | Verb::IsEnabled) { UNKNOWN } else { NOT_INSTALLED })
    }

    fn describe(&self, name: &str, service: &ServiceStatus, out: &mut dyn Write) -> Result<()> {
        let (active, detail) = states(service);
        writeln!(out, "{} {name}.service", if service.pid.is_some() { '●' } else { '○' })?;
        writeln!(out, "     Loaded: loaded (skiff's init; enabled)")?;
        writeln!(out, "     Active: {active} ({detail})")?;
        if let Some(pid) = service.pid {
            writeln!(out, "   Main PID: {pid} ({name})")?;
        }
        if let Some(exit) = &service.last_exit {
            writeln!(out, "  Last exit: {exit}")?;
        }
        writeln!(out)?;
        let mut lines = Log::new(Path::new(LOG_DIR).join(format!("{name}.log"))).new_lines()?;
        follow::keep_last(&mut lines, Some(self.lines));
        Ok(out.write_all(&lines.concat())?)
    }

    fn show(&self, name: &str, service: &ServiceStatus, out: &mut dyn Write) -> io::Result<()> {
        let (active, detail) = states(service);
        [
            ("Id", format!("{name}.service")),
            ("MainPID", service.pid.unwrap_or_default().to_string()),
            ("NRestarts", service.crashes.to_string()),
            ("LoadState", "loaded".to_owned()),
            ("ActiveState", active.to_owned()),
            ("SubState", detail.to_owned()),
        ]
        .into_iter()
        .filter(|(key, _)| self.property.is_empty() || self.property.iter().any(|wanted| wanted == key))
        .try_for_each(|(key, value)| {
            if self.value { writeln!(out, "{value}") } else { writeln!(out, "{key}={value}") }
        })
    }
}

/// systemd's active state and sub-state.
fn states(service: &ServiceStatus) -> (&'static str, &'static str) {
    match (service.pid, service.crashes) {
        (Some(_), _) => ("active", "running"),
        (None, 0) => ("inactive", "dead"),
        (None, _) => ("activating", "auto-restart"),
    }
}
