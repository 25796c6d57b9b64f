//! Showing progress: a spinner on a terminal, plain lines anywhere else.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::report;
use crate::base::{locked, text};
use crate::pi::progress::{Event, Progress};

pub fn on_stderr() -> Progress {
    let spinner = Mutex::new(None::<ProgressBar>);
    let animated =
        std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    Progress::new(move |event| {
        let mut spinner = locked(&spinner);
        match event {
            Event::Step(step) if animated => {
                *spinner = None;
                *spinner = Some(spin(&step));
            }
            Event::Detail(detail) => spinner.iter().for_each(|bar| bar.set_message(text::one_line(&detail))),
            Event::Step(text) | Event::Note(text) => {
                *spinner = None;
                report::note(text);
            }
            Event::Pause => *spinner = None,
        }
    })
}

/// Dropping it clears its line.
fn spin(step: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {prefix} ({elapsed}) {wide_msg:.dim}");
    let bar = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_prefix(text::one_line(step))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
