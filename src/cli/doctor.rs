//! `pis doctor`

use std::process::ExitCode;

use serde::Serialize;

use super::report;
use crate::bail;
use crate::base::{Context, Error, Result, Settings};
use crate::doctor::{self, Examination, Verdict};
use crate::pi::credentials;
use crate::pi::runtime::Runtime;
use crate::profile::{self, Engine, Policy};
use crate::sandbox::{self, CGROUP_FIX, docker};

const APPARMOR: &str = include_str!("../../defaults/apparmor");

#[derive(clap::Args)]
pub struct Args {
    /// Try only this profile
    #[arg(long, value_name = "NAME")]
    profile: Vec<String>,
    /// Show every probe, not only each guarantee
    #[arg(long, short)]
    verbose: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the AppArmor profile that lets the jail use user namespaces on Ubuntu
    #[arg(long, exclusive = true)]
    apparmor: bool,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<String>,
}

impl Check {
    fn new(name: &'static str, result: Result<String>) -> Self {
        match result {
            Ok(detail) => Self { name, ok: true, detail, fix: None },
            Err(Error { message, hint }) => Self { name, ok: false, detail: message, fix: hint },
        }
    }
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    if args.apparmor {
        return apparmor();
    }
    let names = if args.profile.is_empty() { profile::names(settings) } else { args.profile };
    let (mut policies, mut checks) = (Vec::new(), Vec::new());
    for name in names {
        match profile::load_anywhere(settings, &name) {
            Ok(policy) if policy.engine.value == Engine::Host => {}
            Ok(policy) => policies.push(policy),
            Err(error) => checks.push(Check::new("Profile", Err(error))),
        }
    }
    let runtime = Runtime::find(settings)
        .and_then(|found| found.ok_or(Error::new("Pi is not installed")))
        .hint(|| "run `pis setup`");
    checks.push(Check::new("Kernel", Ok(format!("Landlock ABI {}", sandbox::landlock_abi()))));
    checks.push(Check::new("Runtime", runtime.clone().and_then(|runtime| try_runtime(&runtime))));
    checks.extend(runtime.ok().map(|runtime| Check::new("Credentials", lent(settings, &runtime))));
    checks.push(Check::new("Docker", daemon(&policies).await));
    let examinations = doctor::examine(settings, &policies)?;

    let breached = |examination: &Examination| {
        examination.findings.iter().any(|finding| finding.verdict == Verdict::Breached)
    };
    let ok = checks.iter().all(|check| check.ok)
        && !examinations.iter().any(|one| one.refusal.is_some() || breached(one));
    if args.json {
        report::json(&serde_json::json!({"ok": ok, "checks": checks, "profiles": examinations}))?;
    } else {
        print(&checks, &examinations, args.verbose);
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn apparmor() -> Result<ExitCode> {
    let program = std::env::current_exe()?;
    let directory = program.parent().unwrap_or(&program).to_string_lossy();
    let literal = |c: char| ("\\\"*?[]{}^@".contains(c).then_some('\\')).into_iter().chain([c]);
    report::line(
        APPARMOR.trim_end().replace("@DIRECTORY@", &String::from_iter(directory.chars().flat_map(literal))),
    );
    Ok(ExitCode::SUCCESS)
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
            Ok(format!("Pi {}", String::from_utf8_lossy(&output.stdout).trim()))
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

fn print(checks: &[Check], examinations: &[Examination], verbose: bool) {
    report::table(
        checks.iter().map(|check| {
            [check.name, if check.ok { "ok" } else { "FAILED" }, &check.detail].map(String::from)
        }),
    );
    report::line("");
    let label = |finding: &doctor::Finding| match verbose {
        true => format!("{}: {}", finding.guarantee, finding.probe),
        false => finding.guarantee.to_owned(),
    };
    let mut labels = Vec::new();
    let most_probed = examinations.iter().max_by_key(|examination| examination.findings.len());
    for finding in most_probed.into_iter().chain(examinations).flat_map(|examination| &examination.findings) {
        if !labels.contains(&label(finding)) {
            labels.push(label(finding));
        }
    }
    let row = |title: &str, cell: &dyn Fn(&Examination) -> String| {
        Vec::from_iter([title.to_owned()].into_iter().chain(examinations.iter().map(cell)))
    };
    let mut rows = vec![row("", &|one| one.profile.clone()), row("Engine", &|one| one.engine.to_string())];
    rows.push(row("Starts", &|one| if one.refusal.is_some() { "REFUSED" } else { "yes" }.into()));
    for title in &labels {
        rows.push(row(title, &|one| {
            cell(
                one.findings
                    .iter()
                    .filter(|finding| label(finding) == *title)
                    .map(|finding| finding.verdict)
                    .collect(),
            )
        }));
    }
    report::table(rows);

    let mut advice: Vec<String> =
        checks.iter().filter_map(|check| Some(format!("{}: {}", check.name, check.fix.as_ref()?))).collect();
    for Examination { profile, engine, refusal, findings } in examinations {
        advice.extend(refusal.as_ref().map(ToString::to_string));
        let probes = |verdict| {
            let probes: Vec<_> = findings
                .iter()
                .filter(|finding| finding.verdict == verdict)
                .map(|finding| finding.probe)
                .collect();
            (!probes.is_empty()).then(|| probes.join(", "))
        };
        advice.extend(probes(Verdict::Breached).map(|probes| {
            format!("In `{profile}` a probe could: {probes}.\nhint: look for a rule that allows this in `pis profiles {profile}`")
        }));
        advice.extend(
            probes(Verdict::Uncapped)
                .map(|probes| format!("With no cgroup, a {engine} can: {probes}.\nhint: {CGROUP_FIX}")),
        );
    }
    let mut said = std::collections::HashSet::new();
    advice.iter().filter(|line| said.insert(*line)).for_each(|line| report::line(format!("\n{line}")));
}

/// How many of the probes that can work on this machine were stopped.
fn cell(verdicts: Vec<Verdict>) -> String {
    let count = |wanted| verdicts.iter().filter(|verdict| **verdict == wanted).count();
    let (enforced, tried) = (count(Verdict::Enforced), verdicts.len() - count(Verdict::NoControl));
    match tried {
        0 => "-".into(),
        _ if count(Verdict::Breached) > 0 => format!("BREACHED {enforced}/{tried}"),
        _ => format!("{enforced}/{tried}"),
    }
}
