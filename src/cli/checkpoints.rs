//! `pis checkpoints`

use std::process::ExitCode;

use super::{history, report};
use crate::base::{Project, Result, Settings};
use crate::checkpoint::{Checkpoint, Store};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let store = Store::find(settings, &Project::current()?.root)?;
    let checkpoints = store.map(|store| store.list()).transpose()?.unwrap_or_default();
    if args.json {
        return report::json(&checkpoints);
    } else if checkpoints.is_empty() {
        report::line("This project has no checkpoints. Each launch that can write it takes one.");
    } else {
        let row = |checkpoint: &Checkpoint| {
            [checkpoint.id.to_string(), history::age(checkpoint), checkpoint.description.clone()]
        };
        report::table(
            [["ID", "TAKEN", "STATE"].map(String::from)].into_iter().chain(checkpoints.iter().rev().map(row)),
        );
    }
    Ok(ExitCode::SUCCESS)
}
