//! `pis [options] [profile] [pi args]`

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use super::options::Options;
use super::safeguard::Safeguard;
use super::{report, setup, split};
use crate::bail;
use crate::base::{Result, Settings, text};
use crate::operator::Source;
use crate::pi::{self, Agent, Runtime};
use crate::profile::{self, Policy};
use crate::sandbox::RunDir;

/// `typed` are the words that gave `options`.
pub async fn run(
    options: Options,
    typed: &[OsString],
    args: Vec<OsString>,
    settings: &Settings,
) -> Result<ExitCode> {
    if pi::args::asks_version(&args) {
        match Runtime::find(settings)? {
            Some(runtime) if runtime.is_custom() => {}
            runtime => {
                let absent = concat!("pis ", env!("CARGO_PKG_VERSION"), "; `pis setup` installs Pi");
                report::line(runtime.as_ref().map_or(absent, Runtime::version));
                return Ok(ExitCode::SUCCESS);
            }
        }
    }
    // Set-up can read a registry's token, so the warden is forked first.
    let run = Some(RunDir::with_early_jail(settings)?);
    let runtime = setup::ensure(settings).await?;
    let policy = options.policy(settings)?;
    let again = Vec::from_iter(["pis".into()].into_iter().chain(typed.iter().map(text::quoted))).join(" ");
    let env = vec![("PIS_RESUME".into(), again.into())];
    let agent = Agent { args, env, run, handlers: vec![Source::new(settings)], ..Agent::default() };
    attend(settings, &runtime, &policy, agent).await
}

/// For a line that names no profile: refuses a first word that was probably meant to.
pub fn refuse_slip(args: &[OsString], settings: &Settings) -> Result<()> {
    let Some(word) = args.first().and_then(|word| word.to_str()).filter(|word| !word.starts_with('-')) else {
        return Ok(());
    };
    if let Some(name) = split::slip_for(word, profile::names(settings).iter().map(String::as_str)) {
        let word = text::quoted(word);
        bail!("there is no profile {word}"; "use `pis {name}`; to send it as a prompt, use `pis project {word}`");
    }
    Ok(())
}

/// Runs Pi on this terminal to its end.
pub async fn attend(
    settings: &Settings,
    runtime: &Runtime,
    policy: &Policy,
    mut agent: Agent,
) -> Result<ExitCode> {
    let safeguard = Safeguard::begin(settings, policy, None);
    agent.handlers.extend(safeguard.clone().map(|safeguard| Arc::new(safeguard) as _));
    let running = pi::start(settings, runtime, policy, agent).await?;
    safeguard.iter().for_each(|safeguard| safeguard.oversee(running.peer()));
    let (outcome, notices) = running.wait_with_notices().await?;
    notices.iter().for_each(report::note);
    if let Some(safeguard) = safeguard {
        safeguard.summary().await.iter().for_each(report::note);
        safeguard.tidy();
    }
    Ok(report::finish(outcome))
}
