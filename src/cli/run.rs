//! `pis run`

use std::ffi::OsString;
use std::process::ExitCode;

use super::options::Options;
use super::report;
use super::safeguard::Safeguard;
use crate::base::{Result, Settings};
use crate::pi;
use crate::sandbox::{self, Launch, RunDir};

#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let run = RunDir::with_early_jail(settings)?;
    let policy = args.options.policy(settings)?;
    // The arguments may hold a secret, so only the program is named.
    let label = args.command.first().map(|program| program.to_string_lossy().into_owned());
    let safeguard = Safeguard::begin(settings, &policy, label.as_deref());
    let gate = safeguard.as_ref().map(Safeguard::gate);
    let launch = Launch { command: args.command, label, gate, ..Launch::default() };
    let running = sandbox::launch(settings, &policy, run, launch).await?;
    let outcome = running.wait().await?;
    // This is git's status when it finds no repository.
    if outcome.status.code() == Some(128)
        && let Some(top) = pi::repository_out_of_sight(&policy, &settings.home)
    {
        report::note(format!(
            "git does not work here: start pis in {}, the top of the repository",
            top.display()
        ));
    }
    let status = report::finish(outcome);
    safeguard.iter().for_each(Safeguard::tidy);
    Ok(status)
}
