//! `pis ps`

use std::process::ExitCode;
use std::time::Duration;

use super::report;
use crate::base::{Result, Settings, clock};
use crate::sandbox;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let runs = sandbox::running(settings)?;
    if args.json {
        return report::json(&runs);
    }
    let now = clock::seconds();
    let rows = runs.into_iter().map(|run| {
        let age =
            humantime::format_duration(Duration::from_secs(now.saturating_sub(run.started))).to_string();
        let (engine, network, project) =
            (run.engine.to_string(), run.network.to_string(), run.project.display().to_string());
        [
            run.id,
            run.pid.to_string(),
            run.profile,
            engine,
            network,
            age,
            run.label.unwrap_or_default(),
            project,
        ]
    });
    let head = ["ID", "PID", "PROFILE", "ENGINE", "NETWORK", "UP", "RUNS", "PROJECT"].map(String::from);
    report::table([head].into_iter().chain(rows));
    Ok(ExitCode::SUCCESS)
}
