//! The `piedpiper` command line.

mod clean;
mod diff;
mod list;
mod logs;
mod migrate;
mod start;
mod status;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::{completions, report};
use crate::bail;
use crate::base::{Project, Result, Settings, files};
use crate::piper::Store;
use crate::piper::state::{Change, Run};

/// Takes a request to a verified pull request with a team of Pi agents, each in its own sandbox.
#[derive(Parser)]
#[command(name = "piedpiper", version, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    start: start::Args,
}

#[derive(Subcommand)]
enum Command {
    List(list::Args),
    Status(status::Args),
    Diff(diff::Args),
    Logs(logs::Args),
    Clean(clean::Args),
    Migrate(migrate::Args),
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    report::speak_as("piedpiper");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return report::usage(&error),
    };
    super::block_on(async {
        let settings = &Settings::load()?;
        match cli.command {
            None => start::run(cli.start, settings).await,
            Some(Command::List(args)) => list::run(args, settings),
            Some(Command::Status(args)) => status::run(args, settings),
            Some(Command::Diff(args)) => diff::run(args, settings),
            Some(Command::Logs(args)) => logs::run(args, settings),
            Some(Command::Clean(args)) => clean::run(args, settings),
            Some(Command::Migrate(args)) => migrate::run(args, settings),
            Some(Command::Completions(args)) => completions::generate(args, Cli::command()),
        }
    })
}

/// The change as it stands. If its controller has died, so have its runs.
fn load(store: Store) -> Result<(Store, Change)> {
    let mut loaded = store.load()?;
    loaded.damage.iter().for_each(report::note);
    if !store.is_running() {
        loaded.change.interrupt_all();
    }
    Ok((store, loaded.change))
}

/// Every change that can be read, the newest first.
fn all(settings: &Settings) -> Result<Vec<(Store, Change)>> {
    let loaded = Store::all(settings)?.into_iter().filter_map(|store| load(store).map_err(report::note).ok());
    let mut changes: Vec<_> = loaded.collect();
    changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.created));
    Ok(changes)
}

/// The one run, of any change, that `typed` names or whose result it names.
fn find_run(settings: &Settings, typed: &str) -> Result<(Store, Change, Run)> {
    let start = format!("run-{}", typed.trim_start_matches("run-"));
    let names_result = |run: &Run| {
        typed.starts_with("result-") && run.result.iter().any(|result| result.id.starts_with(typed))
    };
    let changes = all(settings)?;
    let runs =
        changes.iter().flat_map(|(store, change)| change.runs.iter().map(move |run| (store, change, run)));
    let mut found = runs.filter(|(_, _, run)| run.id.starts_with(&start) || names_result(run));
    match (found.next(), found.next()) {
        (Some((store, change, run)), None) => Ok((store.clone(), change.clone(), run.clone())),
        (Some(one), Some(other)) => bail!("`{typed}` could be {} or {}", one.2.id, other.2.id),
        _ => bail!("there is no run or result `{typed}`"; "`piedpiper status` lists them"),
    }
}

/// The change that `id` names, or else the newest one of the current directory.
fn choose(settings: &Settings, id: Option<&str>) -> Result<(Store, Change)> {
    if let Some(id) = id {
        return load(Store::find(settings, id)?);
    }
    let here = Project::current()?.root;
    let is_here = |change: &Change| match &change.branch {
        Some(branch) => files::within(&here, &change.directory) || files::within(&here, &branch.worktree),
        None => here == change.directory,
    };
    match all(settings)?.into_iter().find(|(_, change)| is_here(change)) {
        Some(found) => Ok(found),
        None => bail!("no change was started in {}", here.display(); "name one from `piedpiper list`"),
    }
}
