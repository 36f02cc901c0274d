//! Progress on stderr: a spinner on a terminal, plain lines elsewhere.

mod interrupt;
mod paint;

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use skiff_process::Reporter;

use self::paint::{Color, Painter};
use crate::face::Face;

/// Off a terminal, a step says what it is doing only after it has been silent for this long.
const DETAIL_INTERVAL: Duration = Duration::from_secs(3);

/// How much to print. Every command takes these flags.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Global options", about = None, long_about = None)]
pub struct Volume {
    /// Print no progress and no warnings
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// Print more: 1 adds each step's duration, 2 kubeadm's config, 3 its output
    #[arg(short, long, global = true, value_name = "LEVEL", default_value_t = 0, hide_default_value = true)]
    pub verbosity: u8,
}

pub struct Console {
    face: Face,
    volume: Volume,
    painter: Painter,
    step: Mutex<Option<Step>>,
}

struct Step {
    name: String,
    began: Instant,
    spinner: Option<ProgressBar>,
    /// The last detail that was printed as a line, and when.
    said: (String, Instant),
}

impl Console {
    pub fn new(face: Face, volume: Volume) -> Self {
        Self { face, volume, painter: Painter::for_stderr(), step: Mutex::default() }
    }

    pub fn volume(&self) -> Volume {
        self.volume
    }

    /// Printed even under `--quiet`.
    pub fn error(&self, text: &str) {
        self.labelled(Color::Red, "error", text);
    }

    /// Prints the report of a known cause, which starts `ERROR [id]: `, even under `--quiet`.
    pub fn fault(&self, report: &str) {
        let (label, rest) = report.trim_end().split_once(": ").unwrap_or(("ERROR", report));
        if self.face == Face::Kind {
            // Scripts look for kind's `ERROR: <message>`, so the id moves to the end of that line.
            let (message, advice) = rest.split_once('\n').unwrap_or((rest, ""));
            self.error(format!("{message}{}\n{advice}", label.trim_start_matches("ERROR")).trim_end());
        } else {
            self.write(&format!("{} {rest}", self.painter.paint(Color::Red, &format!("{label}:"))));
        }
    }

    fn labelled(&self, color: Color, label: &str, text: &str) {
        let label = if self.face == Face::Kind { label.to_uppercase() } else { label.to_owned() };
        self.write(&format!("{} {text}", self.painter.paint(color, &format!("{label}:"))));
    }

    fn write(&self, line: &str) {
        // Nobody reads a closed stderr, and the work goes on without it.
        let write = || drop(io::stderr().write_all(format!("{line}\n").as_bytes()));
        match self.step().as_ref().and_then(|step| step.spinner.as_ref()) {
            Some(spinner) => spinner.suspend(write),
            None => write(),
        }
    }

    fn step(&self) -> MutexGuard<'_, Option<Step>> {
        self.step.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether `text` is worth a line of its own.
    fn is_news(&self, step: &Step, text: &str) -> bool {
        let (said, at) = &step.said;
        let overdue = self.face != Face::Kind && at.elapsed() >= DETAIL_INTERVAL;
        text != said && (overdue || self.volume.verbosity >= 2)
    }
}

impl Reporter for Console {
    fn begin(&self, name: &str) {
        let spinner = (self.painter.is_fancy() && !self.volume.quiet).then(|| spinner(name));
        if spinner.is_none() {
            self.note(&format!(" • {name}  ..."));
        }
        let began = Instant::now();
        *self.step() = Some(Step { name: name.to_owned(), began, spinner, said: (String::new(), began) });
    }

    fn detail(&self, text: &str) {
        let mut current = self.step();
        let Some(step) = current.as_mut() else { return };
        if let Some(spinner) = &step.spinner {
            spinner.set_message(text.lines().next().unwrap_or_default().to_owned());
        } else if self.is_news(step, text) {
            step.said = (text.to_owned(), Instant::now());
            drop(current);
            self.note(&format!("   {text}"));
        }
    }

    fn end(&self, succeeded: bool) {
        let Some(step) = self.step().take() else { return };
        if let Some(spinner) = step.spinner {
            spinner.finish_and_clear();
        }
        let (color, mark) = if succeeded { (Color::Green, "✓") } else { (Color::Red, "✗") };
        let time = match self.volume.verbosity {
            0 => String::new(),
            _ => format!(" ({:.2}s)", step.began.elapsed().as_secs_f64()),
        };
        self.note(&format!(" {} {}{time}", self.painter.paint(color, mark), step.name));
    }

    fn note(&self, text: &str) {
        self.debug(0, text);
    }

    fn warn(&self, text: &str) {
        if !self.volume.quiet {
            self.labelled(Color::Yellow, "warning", text);
        }
    }

    fn debug(&self, level: u8, text: &str) {
        if !self.volume.quiet && level <= self.volume.verbosity {
            self.write(text.trim_end_matches('\n'));
        }
    }

    fn interrupted(&self) -> bool {
        interrupt::requested()
    }
}

fn spinner(name: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(" {spinner} {prefix}  {wide_msg:.dim}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner())
        .tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ ");
    let spinner = ProgressBar::new_spinner().with_style(style).with_prefix(name.to_owned());
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
