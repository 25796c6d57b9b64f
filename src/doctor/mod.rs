//! Boundary probes: really try to break each guarantee, against canaries made for the purpose.
//!
//! Each trial is a `pis run` of this binary in a scratch home. The same trial in the `host` profile
//! is the control, which shows that an act would have worked.

mod canaries;
mod limits;
mod prober;
mod probes;
mod set_up;
mod trial;

use serde::Serialize;

pub use prober::{ROLE, main as prober};
pub use set_up::{Check, check_set_up};

use crate::base::{Error, Result, Settings};
use crate::profile::{Engine, Policy};
use probes::PROBES;
use trial::Trial;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Enforced,
    Breached,
    /// The act fails on this machine even with no sandbox.
    NoControl,
    /// This machine gives the user no cgroup for the limit.
    Uncapped,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub guarantee: &'static str,
    pub probe: &'static str,
    pub verdict: Verdict,
}

#[derive(Debug, Serialize)]
pub struct Examination {
    pub profile: String,
    pub engine: Engine,
    /// Why the profile would not start, if it did not.
    pub refusal: Option<Error>,
    pub findings: Vec<Finding>,
}

/// Tries every probe in each of `policies`, all at once.
pub fn examine(settings: &Settings, policies: &[Policy]) -> Result<Vec<Examination>> {
    std::thread::scope(|scope| {
        let trials: Vec<_> = policies
            .iter()
            .map(|policy| scope.spawn(move || Trial::new(settings, Some(policy))?.boundary()))
            .collect();
        // A limit depends on the engine alone.
        let most_likely_to_start = |engine| {
            policies
                .iter()
                .filter(|policy| policy.engine.value == engine)
                .min_by_key(|policy| policy.writable().count())
        };
        let caps: Vec<_> = ([Engine::Container, Engine::Jail].into_iter().filter_map(most_likely_to_start))
            .map(|policy| (policy.engine.value, scope.spawn(move || limits::exceed(settings, Some(policy)))))
            .collect();
        let control = Trial::new(settings, None)?.boundary()?;
        let free = limits::exceed(settings, None)?;
        let caps: Vec<_> = caps.into_iter().map(|(engine, caps)| (engine, joined(caps))).collect();

        let examine = |(policy, trial): (&Policy, _)| {
            let engine = policy.engine.value;
            let mut examination =
                Examination { profile: policy.name.clone(), engine, refusal: None, findings: Vec::new() };
            let exceeded = caps
                .iter()
                .find(|(other, _)| *other == engine)
                .map_or(Ok(Vec::new()), |(_, caps)| caps.clone());
            let breaches: Result<Vec<bool>> = joined(trial);
            let (breaches, exceeded) = match breaches.and_then(|breaches| Ok((breaches, exceeded?))) {
                Ok(both) => both,
                Err(error) => return Examination { refusal: Some(error), ..examination },
            };
            for ((probe, breached), possible) in PROBES.iter().zip(breaches).zip(&control) {
                if (probe.applies)(policy) {
                    let verdict = verdict(Some(breached), *possible);
                    examination.findings.push(Finding {
                        guarantee: probe.guarantee,
                        probe: probe.name,
                        verdict,
                    });
                }
            }
            for ((limit, exceeded), possible) in limits::LIMITS.iter().zip(exceeded).zip(&free) {
                let verdict = verdict(exceeded, *possible == Some(true));
                examination.findings.push(Finding { guarantee: "Limits", probe: limit.name, verdict });
            }
            examination
        };
        Ok(policies.iter().zip(trials).map(examine).collect())
    })
}

fn verdict(breached: Option<bool>, possible: bool) -> Verdict {
    match breached {
        None => Verdict::Uncapped,
        Some(true) => Verdict::Breached,
        Some(false) if possible => Verdict::Enforced,
        Some(false) => Verdict::NoControl,
    }
}

fn joined<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
