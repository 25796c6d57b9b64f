//! Real work inside the jail, and outside it.

use crate::fixtures::{Fixtures, prepared, repository};
use crate::race::{contender, race, time};
use crate::support::{Run, World};
use crate::table::Line;

const CRATES: usize = 8;
const TEST_FILES: usize = 12;

const FUNCTION: &str = "pub fn count_N(text: &str) -> Vec<(String, usize)> {
    let mut counts = std::collections::BTreeMap::new();
    text.split_whitespace().for_each(|word| *counts.entry(format!(\"{word}N\")).or_default() += 1);
    counts.into_iter().filter(|(_, count)| *count > N).collect()
}\n";

const TEST: &str = "const fs = require('node:fs');
require('node:test')('reads the project', () => {
  const names = fs.readdirSync('parts', { recursive: true }).filter((name) => name.endsWith('.txt'));
  require('node:assert').equal(names.filter((name) => fs.readFileSync(`parts/${name}`).length).length, 500);
});\n";

pub fn cargo(_: &Fixtures) -> Vec<Line> {
    let world = repository(500);
    let package = |name: &str| format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n[dependencies]\n");
    let mut manifest = package("whole");
    for name in (0..CRATES).map(|index| format!("part{index}")) {
        world.write(format!("{name}/Cargo.toml"), package(&name));
        let functions = (0..12).map(|index| FUNCTION.replace('N', &(index + 1).to_string()));
        world.write(format!("{name}/src/lib.rs"), String::from_iter(functions));
        manifest += &format!("{name}.path = \"{name}\"\n");
    }
    world.write("Cargo.toml", manifest);
    world.write("src/main.rs", "fn main() { println!(\"{:?}\", part0::count_1(\"a a\")) }\n");
    let script = "rm -rf target && cargo build --offline && target/debug/whole";
    vec![inside_and_outside(&world, "`cargo build` in the jail", script, "[(\"a1\", 2)]")]
}

pub fn npm(_: &Fixtures) -> Vec<Line> {
    let world = repository(500);
    world.write("package.json", r#"{"scripts": {"test": "node --test"}}"#);
    world.write(".npmrc", "update-notifier=false\n");
    for index in 0..TEST_FILES {
        world.write(format!("test/{index}.test.js"), TEST);
    }
    let cases = [
        ("`npm test` in the jail", "npm test"),
        ("The same with `NODE_USE_ENV_PROXY=0`", "NODE_USE_ENV_PROXY=0 npm test"),
    ];
    cases
        .map(|(measure, script)| inside_and_outside(&world, measure, script, &format!("pass {TEST_FILES}\n")))
        .into()
}

fn inside_and_outside(world: &World, measure: &str, script: &str, proof: &str) -> Line {
    let tools = ["rust", "runtime"].map(|name| prepared(name).display().to_string());
    let which = "cargo --version && node --version";
    let options = ["--no-checkpoint", "--read", &tools[0], "--read", &tools[1]];
    assert_eq!(world.sandboxed(&options, which).ok().text(), world.sh(which).ok().text());
    let mut inside = world.sandboxed(&options, script);
    let mut outside = world.sh(script);
    let contenders =
        [contender("pis", || time(&mut inside, proof)), contender("outside", || time(&mut outside, proof))];
    let [inside, outside] = race(25, contenders);
    Line::times(measure, &inside, &[&outside]).at_most(1.03)
}
