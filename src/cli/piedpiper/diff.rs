//! `piedpiper diff`

use std::io::{BufRead, BufReader, IsTerminal};
use std::process::ExitCode;

use serde_json::json;

use crate::base::{Result, Settings};
use crate::cli::report;
use crate::git::work::{Patch, Repo};

/// Show what a change does to its base, or what one result does
#[derive(clap::Args)]
pub struct Args {
    /// A change, a run or its result [default: the newest change started here]
    id: Option<String>,
    /// Show only how much each file changes
    #[arg(long)]
    stat: bool,
    /// Print the two commits and the changed paths as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let result = args.id.as_deref().filter(|id| id.starts_with("result-") || id.starts_with("run-"));
    let (change, result) = match result {
        None => (super::choose(settings, args.id.as_deref())?.1, None),
        Some(id) => {
            let (_, change, run) = super::find_run(settings, id)?;
            (change, Some(run.result.as_ref().map_or_else(|| run.result_id(), |result| result.id.clone())))
        }
    };
    let branch = change.branch()?;
    let (old, new) = match result.map(|id| change.result(&id)).transpose()? {
        Some((run, result)) => {
            (run.origin.as_ref().map_or(&branch.head, |origin| &origin.head), &result.commit)
        }
        None => (&branch.base_commit, &branch.head),
    };
    let repo = Repo::open(change.directory.clone(), branch.common_dir.clone())?;
    if args.json {
        let paths: Vec<_> =
            repo.differences(old, new)?.iter().map(|found| found.path.display().to_string()).collect();
        return report::json(&json!({"base": old, "head": new, "paths": paths}));
    }
    if repo.differences(old, new)?.is_empty() {
        report::note("no file is changed");
        return Ok(ExitCode::SUCCESS);
    } else if args.stat {
        report::line(repo.diff_stat(old, new)?);
        return Ok(ExitCode::SUCCESS);
    }
    let patch = tempfile::NamedTempFile::new()?;
    let on_terminal = std::io::stdout().is_terminal();
    repo.write_patch(old, new, if on_terminal { Patch::ToRead } else { Patch::ToApply }, patch.path())?;
    if on_terminal {
        for line in BufReader::new(patch.reopen()?).split(b'\n') {
            report::line(String::from_utf8_lossy(&line?).trim_end_matches('\r'));
        }
    } else {
        // A pipe gets the exact bytes, for `git apply`. A reader that has gone is no failure.
        let _ = std::io::copy(&mut patch.reopen()?, &mut std::io::stdout());
    }
    Ok(ExitCode::SUCCESS)
}
