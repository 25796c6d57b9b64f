//! `pis diff`

use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Write};
use std::process::{Child, Command, ExitCode, Stdio};

use serde_json::json;

use super::{history, report};
use crate::bail;
use crate::base::{Result, Settings, text};
use crate::checkpoint::{Change, Comparison, Id};

#[derive(clap::Args)]
pub struct Args {
    /// The checkpoint [default: the last launch's]
    id: Option<Id>,
    /// Show only how much each file has changed
    #[arg(long)]
    stat: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,
    /// Do not use $PAGER
    #[arg(long)]
    no_pager: bool,
    /// Print the changed paths as JSON
    #[arg(long, conflicts_with = "stat")]
    json: bool,
}

pub fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let comparison = Comparison::new(&history::store(settings, args.id)?, args.id)?;
    if args.json {
        let row = |change: &Change| json!({"path": change.path.to_string_lossy(), "change": change.step(), "git": change.is_gits()});
        let changes = comparison.changes.iter().filter(|change| !change.is_directory());
        return report::json(
            &json!({"checkpoint": comparison.checkpoint, "changes": Vec::from_iter(changes.map(row))}),
        );
    } else if comparison.changes.is_empty() {
        report::note(format!("nothing has changed since {}", history::name(&comparison.checkpoint)));
        return Ok(ExitCode::SUCCESS);
    }
    let is_terminal = io::stdout().is_terminal();
    let colours = match args.color {
        clap::ColorChoice::Auto => {
            is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        }
        choice => choice == clap::ColorChoice::Always,
    };
    let mut pager = (is_terminal && !args.no_pager).then(pager).flatten();
    let out: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
        Some(input) => Box::new(input),
        None => Box::new(io::stdout()),
    };
    let shown = show(&comparison, args.stat, colours, BufWriter::new(out));
    pager.as_mut().map(Child::wait).transpose()?;
    match shown {
        Ok(true) => Ok(ExitCode::SUCCESS),
        Ok(false) => bail!("git could not compare the checkpoint"),
        // The reader has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ExitCode::SUCCESS),
        Err(error) => Err(error.into()),
    }
}

fn pager() -> Option<Child> {
    let words = shlex::split(&std::env::var("PAGER").unwrap_or("less".into()))?;
    let (program, arguments) = words.split_first()?;
    let less = std::env::var_os("LESS").unwrap_or("FRX".into());
    Command::new(program).args(arguments).env("LESS", less).stdin(Stdio::piped()).spawn().ok()
}

/// Git's output holds the agent's text, so it is made harmless first and coloured after. Says
/// whether git succeeded.
fn show(comparison: &Comparison, stat: bool, colours: bool, mut out: impl Write) -> io::Result<bool> {
    let mut git =
        comparison.command(if stat { "--stat" } else { "--patch" }).stdout(Stdio::piped()).spawn()?;
    let mut in_hunk = false;
    for line in git.stdout.take().into_iter().flat_map(|output| BufReader::new(output).split(b'\n')) {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let (line, ending) = line.strip_suffix('\r').map_or((&*line, "\n"), |line| (line, "\r\n"));
        in_hunk = line.starts_with("@@") || in_hunk && !line.starts_with("diff ");
        let line = text::printable(line);
        write!(out, "{}{ending}", if colours { paint(&line, stat, in_hunk) } else { line })?;
    }
    for change in comparison.changes.iter().filter(|change| !change.is_gits()) {
        if change.is_oversize {
            writeln!(out, "# too large to show: {}", history::some_of([&change.path]))?;
        } else if let Some((then, now)) = change.hidden_modes() {
            writeln!(out, "# mode {then:o} became {now:o}: {}", history::some_of([&change.path]))?;
        }
    }
    if let Some(paths) = history::gits_changes(&[], &comparison.changes) {
        writeln!(out, "# git's own files changed: {paths}")?;
    }
    out.flush()?;
    Ok(git.wait()?.success())
}

fn paint(line: &str, stat: bool, in_hunk: bool) -> String {
    let styled = |code: u8, text: &str| {
        if text.is_empty() { String::new() } else { format!("\x1b[{code}m{text}\x1b[m") }
    };
    if stat {
        let (start, bar) = line.split_at(line.trim_end_matches(['+', '-']).len());
        let (added, removed) = bar.split_at(bar.find('-').unwrap_or(bar.len()));
        return format!("{start}{}{}", styled(32, added), styled(31, removed));
    }
    match line.bytes().next() {
        _ if !in_hunk => styled(1, line),
        Some(b'@') => styled(36, line),
        Some(b'+') => styled(32, line),
        Some(b'-') => styled(31, line),
        _ => line.to_owned(),
    }
}
