//! From the start of a sandbox around `/bin/true` to its exit.

use crate::fixtures::Fixtures;
use crate::race::{Contender, contender, race, time};
use crate::sandboxes::Sandbox;
use crate::support::World;
use crate::table::Line;

const PROJECT: Sandbox = Sandbox::Pis(&[]);
const INSPECT: Sandbox = Sandbox::Pis(&["--profile", "inspect"]);
const CONTAINER: Sandbox = Sandbox::Pis(&["--engine", "container"]);

pub fn jail(fixtures: &Fixtures) -> Vec<Line> {
    jails(fixtures.ordinary(), "500 files", 31)
}

pub fn large(fixtures: &Fixtures) -> Vec<Line> {
    jails(fixtures.large(), "50,000 files", 31)
}

pub fn container(fixtures: &Fixtures) -> Vec<Line> {
    let [ours, docker] =
        race(15, [CONTAINER, Sandbox::Docker].map(|sandbox| launcher(fixtures.ordinary(), sandbox)));
    vec![Line::times("`/bin/true` in a container", &ours, &[&docker]).at_most(0.5)]
}

fn jails(world: &World, size: &str, rounds: usize) -> Vec<Line> {
    use Sandbox::{AiJail, Bwrap, Codex, Nono, Srt};
    let sandboxes = [PROJECT, Bwrap, INSPECT, AiJail, Nono, Codex, Srt];
    let [project, bwrap, inspect, mut peers @ ..] =
        race(rounds, sandboxes.map(|sandbox| launcher(world, sandbox)));
    peers.sort_by(|one, other| one.value.total_cmp(&other.value));
    let lines = [("project", project), ("inspect", inspect)].map(|(profile, ours)| {
        let measure = format!("`/bin/true` in `{profile}`, {size}");
        [
            Line::times(&measure, &ours, &peers.each_ref()).at_most(0.5),
            Line::times(measure, &ours, &[&bwrap]).at_most(1.0),
        ]
    });
    lines.into_iter().flatten().collect()
}

fn launcher(world: &World, sandbox: Sandbox) -> Contender<'_> {
    sandbox.prove(world);
    let mut command = sandbox.command(world, ["/bin/true"]);
    contender(sandbox.name(), move || time(&mut command, ""))
}
