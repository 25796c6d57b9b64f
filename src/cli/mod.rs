//! The command lines: parse, call, print.

mod allow;
mod checkpoints;
mod completions;
mod diff;
mod doctor;
mod gc;
mod history;
mod info;
mod log;
mod login;
mod operator;
mod options;
mod packages;
mod pi;
pub mod piedpiper;
mod profiles;
mod progress;
mod ps;
mod report;
mod run;
mod runtime;
mod safeguard;
mod sessions_path;
mod setup;
mod split;
mod trust;
mod undo;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::base::{Result, Settings};
use crate::profile;

/// Runs the Pi coding agent, or any command, in an access profile that the kernel enforces.
#[derive(Parser)]
#[command(
    name = "pis",
    override_usage = "pis [OPTIONS] [PROFILE] [PI ARGUMENTS]...\n       pis <COMMAND>",
    after_help = "Profiles:
  project  Edits this project and reaches public hosts (the default)
  inspect  Reads the host, less its secrets, and changes nothing
  host     No sandbox: everything that you can do

What follows a profile's name goes to Pi: `pis project --help` lists Pi's own arguments."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: options::Options,
}

#[derive(Subcommand)]
#[command(defer = true)]
#[allow(clippy::large_enum_variant, reason = "only one is ever made")]
enum Command {
    /// Run any command in a profile, with its exit status
    Run(run::Args),
    /// List the profiles, or show one resolved, with where each rule came from
    Profiles(profiles::Args),
    /// Say whether a profile allows a path or a host, by which rule, and how to change that
    Why(why::Args),
    /// List the running sandboxes
    Ps(ps::Args),
    /// Show which hosts this project's sandboxes reached and were refused
    Log(log::Args),
    /// Let this project's running sandboxes reach a host, until they end
    Allow(allow::Args),
    /// Show what has changed in this project since a checkpoint
    Diff(diff::Args),
    /// Bring this project, or some of its paths, back to a checkpoint
    Undo(undo::Args),
    /// List the checkpoints that were taken of this project
    Checkpoints(checkpoints::Args),
    /// Let this project's .pis.toml widen the profile, until the file changes
    Trust(trust::Args),
    /// Install Pi and its add-ons, and choose the project profile's engine
    Setup(setup::Args),
    /// Update the managed Pi and the image, or show their versions
    Runtime(runtime::Args),
    /// Show the settings and paths that apply in this project
    Info(info::Args),
    #[command(flatten)]
    Packages(packages::Command),
    /// Start each profile, really try to break each guarantee, and check the set-up
    Doctor(doctor::Args),
    /// Remove what crashes left behind and caches long unused, and report the space in use
    Gc(gc::Args),
    /// Print a shell's completions, or write the man pages
    Completions(completions::Args),
    /// Talk about a running Pi session without interrupting it
    Operator(operator::Args),
    /// Sign in to a model provider, outside any sandbox
    Login(login::Args),
    /// Remove a provider's saved credentials
    Logout(login::LogoutArgs),
    /// Print the directory that holds this project's Pi sessions
    SessionsPath(sessions_path::Args),
}

pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    if words.get(1).is_some_and(|role| role == crate::doctor::ROLE) {
        return crate::doctor::prober(&words[2..])
            .map_or_else(|error| report::failure(&error), |()| ExitCode::SUCCESS);
    }
    block_on(async {
        let settings = Settings::load();
        let is_profile = |name: &str| settings.as_ref().is_ok_and(|settings| profile::exists(settings, name));
        let parser = Cli::command();
        let words = split::split(&parser, words, is_profile);
        let cli = match parser
            .try_get_matches_from(&words.ours)
            .and_then(|matches| Cli::from_arg_matches(&matches))
        {
            Ok(cli) => cli,
            Err(error) => return Ok(report::usage(&error)),
        };
        let settings = &settings?;
        let Some(command) = cli.command else {
            if cli.options.profile.is_none() {
                pi::refuse_slip(&words.pi, settings)?;
            }
            return pi::run(cli.options, words.ours.get(1..).unwrap_or_default(), words.pi, settings).await;
        };
        match command {
            Command::Run(args) => run::run(args, settings).await,
            Command::Profiles(args) => profiles::run(args, settings),
            Command::Why(args) => why::run(args, settings).await,
            Command::Ps(args) => ps::run(args, settings),
            Command::Log(args) => log::run(args, settings),
            Command::Allow(args) => allow::run(args, settings),
            Command::Doctor(args) => doctor::run(args, settings).await,
            Command::Gc(args) => gc::run(args, settings).await,
            Command::Completions(args) => completions::run(args),
            Command::Diff(args) => diff::run(args, settings),
            Command::Undo(args) => undo::run(args, settings),
            Command::Checkpoints(args) => checkpoints::run(args, settings),
            Command::Trust(args) => trust::run(args, settings),
            Command::Setup(args) => setup::run(args, settings).await,
            Command::Runtime(args) => runtime::run(args, settings).await,
            Command::Info(args) => info::run(args, settings),
            Command::Packages(command) => packages::run(command, settings).await,
            Command::Operator(args) => operator::run(args, settings).await,
            Command::Login(args) => login::run(args, settings).await,
            Command::Logout(args) => login::logout(args, settings).await,
            Command::SessionsPath(args) => sessions_path::run(args, settings),
        }
    })
}

/// Runs a binary's work to its exit status, reporting its failure.
fn block_on(work: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    if let Some(level) = std::env::var("PIS_LOG").ok().and_then(|level| level.parse::<tracing::Level>().ok())
    {
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let finished = runtime.map_err(Into::into).and_then(|runtime| {
        let finished = runtime.block_on(work);
        // A name lookup or a read of the terminal may never return.
        runtime.shutdown_background();
        finished
    });
    finished.unwrap_or_else(|error| report::failure(&error))
}
