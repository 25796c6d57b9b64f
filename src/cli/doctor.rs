//! `pis doctor`

use std::process::ExitCode;

use super::report;
use crate::base::{Result, Settings};
use crate::doctor::{self, Check, Examination, Verdict};
use crate::profile::{self, Engine};
use crate::sandbox::CGROUP_FIX;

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
    checks.extend(doctor::check_set_up(settings, &policies).await);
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
