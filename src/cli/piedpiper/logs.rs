//! `piedpiper logs`

use std::process::ExitCode;

use serde_json::json;

use crate::base::{Result, Settings};
use crate::cli::report;
use crate::piper::view;

/// Show what a run was asked, and what it did and said
#[derive(clap::Args)]
pub struct Args {
    /// The run's ID, or a unique beginning of it
    run: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let (store, change, run) = &super::find_run(settings, &args.run)?;
    let [prompt, log, summary] = ["prompt", "log", "summary"].map(|name| store.read_run_file(&run.id, name));
    if args.json {
        let session = store.run_file(&run.id, "session").display().to_string();
        return report::json(&json!({
            "change": change.id, "run": run, "prompt": prompt?, "log": log?, "summary": summary?, "session": session,
        }));
    }
    report::line(format!("{}\n\n{}\n\n{}", view::run(change, run), prompt?.trim_end(), log?.trim_end()));
    Ok(ExitCode::SUCCESS)
}
