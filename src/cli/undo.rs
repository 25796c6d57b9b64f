//! `pis undo`

use std::path::PathBuf;
use std::process::ExitCode;

use super::{history, report};
use crate::base::{Project, Result, Settings, files};
use crate::checkpoint::{Step, Undo};

const MOST_LISTED: usize = 40;

#[derive(clap::Args)]
#[command(override_usage = "pis undo [OPTIONS] [ID] [PATH]...")]
pub struct Args {
    /// The checkpoint [default: the last launch's], then the paths [default: all, with git's state]
    #[arg(value_name = "ID|PATH")]
    words: Vec<PathBuf>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let id = args.words.first().and_then(|word| word.to_str()?.parse().ok());
    let here = Project::current()?.root;
    // A link on the way may be the agent's, so none is followed.
    let paths: Vec<_> = args.words[usize::from(id.is_some())..]
        .iter()
        .map(|path| files::normalise(&here.join(path)))
        .collect();
    let undo = Undo::plan(settings, &history::store(settings, id)?, id, &paths)?;
    let mut name = history::name(&undo.checkpoint);
    if undo.project != here {
        name += &format!(" of {}", history::some_of([&undo.project]));
    }
    if undo.changes.is_empty() && undo.refs.is_empty() && undo.resumes.is_none() {
        report::line(format!("Nothing differs from {name}. `pis checkpoints` lists the others."));
        left_out(&undo);
        return Ok(ExitCode::SUCCESS);
    }
    report::line(format!(
        "{} {name}:",
        if undo.resumes.is_some() { "Finishing the interrupted undo to" } else { "Back to" }
    ));
    preview(&undo);
    if !args.yes && !report::confirm("Go ahead? The present state is checkpointed first.", "--yes")? {
        return Ok(ExitCode::FAILURE);
    }
    let replaced = undo.apply(settings)?;
    report::line(format!("Done. `pis undo {replaced}` reverses this."));
    Ok(ExitCode::SUCCESS)
}

fn preview(undo: &Undo) {
    let mut listed: Vec<_> = undo.changes.iter().filter(|change| !change.is_gits()).collect();
    if listed.iter().any(|change| !change.is_directory()) {
        listed.retain(|change| !change.is_directory());
    }
    for change in listed.iter().take(MOST_LISTED) {
        let verb = match change.step() {
            Step::Added => "remove ",
            Step::Deleted => "restore",
            Step::Modified => "revert ",
        };
        let path = if change.path.is_empty() { ".".as_ref() } else { change.path.as_os_str() };
        report::line(format!("  {verb} {}", history::some_of([path])));
    }
    if listed.len() > MOST_LISTED {
        report::line(format!(
            "  and {} more: `pis diff {} --stat` lists them",
            listed.len() - MOST_LISTED,
            undo.checkpoint.id
        ));
    }
    if let Some(paths) = history::gits_changes(&undo.refs, &undo.changes) {
        report::line(format!("  revert  git's state: {paths}"));
        if !undo.kept_branches.is_empty() {
            report::line(format!(
                "Checked out in other worktrees, so not moved: {}",
                history::some_of(&undo.kept_branches)
            ));
        }
    }
    for (old, new) in &undo.renames {
        let [old, new] = [old, new].map(|path| history::some_of([path]));
        report::line(format!("{old} is now too large to checkpoint, so that version is kept as {new}"));
    }
    left_out(undo);
}

fn left_out(undo: &Undo) {
    if !undo.left_out.is_empty() {
        let paths = history::some_of(&undo.left_out);
        report::line(format!(
            "Ignored directories and files that are too large are in no checkpoint, and stay as they are: {paths}"
        ));
    }
    if !undo.gone.is_empty() {
        let paths = history::some_of(&undo.gone);
        report::line(format!("Deleted or moved, and in no checkpoint, so they will not come back: {paths}"));
    }
}
