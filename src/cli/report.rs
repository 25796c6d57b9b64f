//! Printing. All text passes through here, so none of it can steer the terminal.

use std::fmt::Display;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use nix::sys::signal::{SigSet, SigmaskHow};
use serde_json::{Map, Value};

use crate::base::{Error, Result, text};
use crate::sandbox::{self, Outcome, Signal};

/// The exit status of the launcher's own failure.
const FAILURE: u8 = 125;

/// Writes a line of a report to stdout. A reader that has gone is no failure.
pub fn line(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", text::printable(&line.to_string()));
}

/// Writes a path to stdout: exactly, for a script, and harmlessly, for a terminal.
pub fn path(path: &std::path::Path) {
    if std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        return line(path.display());
    }
    let _ = std::io::stdout().write_all(&[path.as_os_str().as_encoded_bytes(), b"\n"].concat());
}

static PROGRAM: std::sync::OnceLock<&str> = std::sync::OnceLock::new();

/// Names the binary whose messages these are, if it is not `pis`.
pub fn speak_as(program: &'static str) {
    let _ = PROGRAM.set(program);
}

/// Writes one of the launcher's own messages to stderr.
pub fn note(message: impl Display) {
    let program = PROGRAM.get().unwrap_or(&"pis");
    let _ = writeln!(std::io::stderr(), "{program}: {}", text::printable(&message.to_string()));
}

pub fn json(value: &impl serde::Serialize) -> Result<ExitCode> {
    let _ = writeln!(std::io::stdout(), "{}", text::printable_json(&serde_json::to_string_pretty(value)?));
    Ok(ExitCode::SUCCESS)
}

/// Writes `rows` to stdout in aligned columns.
pub fn table<Row: AsRef<[String]>>(rows: impl IntoIterator<Item = Row>) {
    const WIDEST_PADDING: usize = 60;
    let cells = |row: Row| row.as_ref().iter().map(|cell| text::one_line(cell)).collect();
    let rows: Vec<Vec<String>> = rows.into_iter().map(cells).collect();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().min(WIDEST_PADDING).max(*width);
        }
    }
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    for row in rows {
        let line: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        let _ = writeln!(out, "{}", line.trim_end());
    }
}

/// Prints named values, as a JSON object or as a table.
pub fn facts(facts: Map<String, Value>, as_json: bool) -> Result<ExitCode> {
    if as_json {
        return json(&facts);
    }
    table(facts.into_iter().map(|(name, value)| {
        let value = match value {
            Value::String(text) => text,
            Value::Null => "none".into(),
            value => value.to_string(),
        };
        [name.replace('_', " "), value]
    }));
    Ok(ExitCode::SUCCESS)
}

pub fn failure(error: &Error) -> ExitCode {
    note(error);
    ExitCode::from(FAILURE)
}

/// Prints the help or the mistake that the command-line parser stopped with.
pub fn usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if error.use_stderr() { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS }
}

/// Asks on the terminal. `option` is how a script says yes.
pub fn confirm(question: &str, option: &str) -> Result<bool> {
    use std::io::IsTerminal;
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        crate::bail!("there is no terminal on which to ask: {question}"; "add {option}");
    }
    prompt(|| dialoguer::Confirm::new().with_prompt(text::one_line(question)).default(false).interact())
}

/// Runs a dialog. It hides the cursor and raises SIGINT at Ctrl-C, so the signal waits for the cursor.
pub fn prompt<T>(dialog: impl FnOnce() -> dialoguer::Result<T>) -> Result<T> {
    let mask = SigSet::from(Signal::SIGINT).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let answer = dialog();
    let _ = dialoguer::console::Term::stderr().show_cursor();
    mask.thread_set_mask()?;
    Ok(answer?)
}

/// Says what was refused or set aside, and returns the command's exit status as a shell gives it.
pub fn finish(outcome: Outcome) -> ExitCode {
    if let Some(first) = outcome.refused.first() {
        let others = match outcome.refused.len() - 1 {
            0 => String::new(),
            more => format!(", and {more} more in `pis log --refused`"),
        };
        let fix = first.fix.as_ref().map(|_| format!(" To reach it, start with --allow {}", first.target));
        note(format!("refused {} ({}){others}.{}", first.target, first.reason, fix.unwrap_or_default()));
    }
    outcome.guard.lines().iter().for_each(note);
    if outcome.out_of_memory {
        note("a process was killed for going over the memory limit; PIS_MEMORY raises it");
    } else if outcome.vanished {
        note("the sandbox was killed from outside, as when Docker stops; what it wrote is kept");
    }
    let Outcome { status, typed_interrupt, .. } = outcome;
    drop(outcome);
    // A shell ends a loop only if its command died of the interrupt.
    if status.signal() == Some(Signal::SIGINT as i32) {
        sandbox::suffer(Signal::SIGINT, typed_interrupt);
    }
    ExitCode::from(
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(FAILURE.into()) as u8
    )
}
