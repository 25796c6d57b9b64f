//! `piedpiper list`

use std::process::ExitCode;

use serde_json::json;

use crate::base::{Result, Settings};
use crate::cli::report;
use crate::piper::view;

/// List every change, the newest first
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let changes = super::all(settings)?;
    if args.json {
        let entries = changes.iter().map(|(store, change)| {
            json!({
                "id": change.id,
                "stage": view::stage(change),
                "running": store.is_running(),
                "mode": change.mode.name,
                "usage": change.usage(),
                "directory": change.directory.to_string_lossy(),
                "goal": change.brief.value.goal,
                "pull_request": change.delivery.as_ref().and_then(|delivery| delivery.url.as_ref()),
            })
        });
        return report::json(&entries.collect::<Vec<_>>());
    } else if changes.is_empty() {
        report::line("There are no changes. Run `piedpiper` in a project to start one.");
        return Ok(ExitCode::SUCCESS);
    }
    let rows = changes.iter().map(|(store, change)| {
        [
            change.id.clone(),
            format!("{}{}", view::stage(change), if store.is_running() { ", running" } else { "" }),
            change.mode.name.clone(),
            format!("${:.2}", change.usage().cost),
            change.directory.display().to_string(),
            change.brief.value.goal.lines().next().unwrap_or_default().chars().take(60).collect(),
        ]
    });
    report::table(
        [["CHANGE", "STAGE", "MODE", "COST", "DIRECTORY", "GOAL"].map(String::from)].into_iter().chain(rows),
    );
    Ok(ExitCode::SUCCESS)
}
