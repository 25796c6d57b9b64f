//! Every fuzz target. `scripts/fuzz` explores from their seeds, and the tests run the seeds alone.

pub use crate::base::fuzz::Target;
use crate::{base, broker, git, pi, piper, profile, sandbox};

pub fn targets() -> impl Iterator<Item = &'static Target> {
    let all = [
        base::fuzz::TARGETS,
        profile::fuzz::TARGETS,
        git::fuzz::TARGETS,
        broker::fuzz::TARGETS,
        sandbox::guard::fuzz::TARGETS,
        pi::fuzz::TARGETS,
        piper::fuzz::TARGETS,
    ];
    all.into_iter().flatten()
}

#[test]
fn every_seed_passes() {
    for target in targets() {
        for seed in target.seeds {
            println!("{}: {seed:?}", target.name);
            (target.check)(seed.as_bytes());
        }
    }
}
