//! `piedpiper clean`

use std::process::ExitCode;

use crate::base::{Result, Settings};
use crate::cli::report;
use crate::piper::Store;
use crate::piper::clean::{self, Cleaned, Depth};

/// Reclaim the worktrees of finished changes, and list those that are kept
///
/// Branches and conversations stay, so a change can still be resumed. Nothing is deleted from a
/// change that has untracked files or unintegrated work.
#[derive(clap::Args)]
pub struct Args {
    /// Only this change, even if it is not delivered
    id: Option<String>,
    /// Also delete its state and conversation. A branch that has commits stays
    #[arg(long, requires = "id")]
    forget: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let (stores, depth) = match &args.id {
        Some(id) => (vec![Store::find(settings, id)?], if args.forget { Depth::Forget } else { Depth::Open }),
        None => (Store::all(settings)?, Depth::Finished),
    };
    let cleaned: Vec<_> = stores.iter().filter_map(|store| clean::clean(store, depth)).collect();
    if args.json {
        report::json(&cleaned)?;
    } else if cleaned.is_empty() {
        report::line("Nothing to reclaim.");
    } else {
        report::table(cleaned.iter().map(|Cleaned { id, bytes, kept }| {
            let done = if args.forget { "forgotten" } else { "reclaimed" };
            let outcome = kept.as_ref().map_or(done.into(), |reason| format!("kept: {reason}"));
            [id.clone(), bytesize::ByteSize(*bytes).to_string(), outcome]
        }));
    }
    let refused = args.id.is_some() && cleaned.iter().any(|change| change.kept.is_some());
    Ok(if refused { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
