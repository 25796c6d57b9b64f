//! Whether what a launch needs is in place: the runtime, a login and Docker.

use serde::Serialize;

use crate::bail;
use crate::base::{Context, Error, Result, Settings};
use crate::pi::runtime::supported;
use crate::pi::{Runtime, credentials};
use crate::profile::{self, Engine, Policy};
use crate::sandbox::{self, docker};

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
    pub fix: Option<String>,
}

impl Check {
    pub fn new(name: &'static str, result: Result<String>) -> Self {
        match result {
            Ok(detail) => Self { name, ok: true, detail, fix: None },
            Err(Error { message, hint }) => Self { name, ok: false, detail: message, fix: hint },
        }
    }
}

pub async fn check_set_up(settings: &Settings, policies: &[Policy]) -> Vec<Check> {
    let mut checks = Vec::new();
    let runtime = Runtime::find(settings)
        .and_then(|found| found.ok_or(Error::new("Pi is not installed")))
        .hint(|| "run `pis setup`");
    checks.push(Check::new("Kernel", Ok(format!("Landlock ABI {}", sandbox::landlock_abi()))));
    checks.push(Check::new("Runtime", runtime.clone().and_then(|runtime| try_runtime(&runtime))));
    checks.extend(runtime.ok().map(|runtime| Check::new("Credentials", lent(settings, &runtime))));
    checks.push(Check::new("Docker", daemon(policies).await));
    checks
}

fn try_runtime(runtime: &Runtime) -> Result<String> {
    let command = runtime.command();
    let output = std::process::Command::new(&command[0])
        .args(&command[1..])
        .arg("--version")
        .current_dir("/")
        .output();
    match output {
        Ok(output) if output.status.success() => {
            let version = String::from_utf8_lossy(&output.stdout);
            supported::pi(version.trim()).map(|()| format!("Pi {}", version.trim()))
        }
        Ok(output) => {
            bail!("Pi does not start: {}", String::from_utf8_lossy(&output.stderr).trim(); "run `pis runtime update host`")
        }
        Err(error) => bail!("Pi does not start: {error}"; "run `pis runtime update host`"),
    }
}

fn lent(settings: &Settings, runtime: &Runtime) -> Result<String> {
    let policy = profile::load_anywhere(settings, profile::DEFAULT)?;
    let lent = credentials::lend(settings, &policy, runtime)?;
    if let Some(fault) = lent.faults.first() {
        bail!("{fault}"; "mend the file: until then Pi runs without it");
    }
    match (lent.providers.as_slice(), lent.withheld.first()) {
        ([], Some(withheld)) => bail!("{} cannot be brokered", withheld.provider; "{}", withheld.reason),
        ([], None) => bail!("no model provider is signed in"; "run `pis login`, or export an API key"),
        (providers, _) => {
            let withheld = lent.withheld.iter().map(|withheld| format!("{} (withheld)", withheld.provider));
            Ok(Vec::from_iter(providers.iter().map(|provider| provider.name.clone()).chain(withheld))
                .join(", "))
        }
    }
}

async fn daemon(policies: &[Policy]) -> Result<String> {
    let daemon = match docker::connect().await {
        Err(_) if policies.iter().all(|policy| policy.engine.value != Engine::Container) => {
            return Ok("no local daemon, and no profile needs one".into());
        }
        daemon => daemon?,
    };
    let version = daemon.client.version().await?.version.unwrap_or_default();
    Ok(format!("{version} at {}{}", daemon.endpoint, if daemon.rootless { ", rootless" } else { "" }))
}
