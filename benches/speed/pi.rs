//! From the start of Pi, with the add-ons, to its first RPC reply.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use pis::base::Settings;
use serde_json::{Value, json};

use crate::fixtures::{Fixtures, prepared};
use crate::race::{Contender, contender, ms, race};
use crate::sandboxes::docker_run;
use crate::support::model::{MODEL, Model, PROVIDER};
use crate::support::{Run, World};
use crate::table::Line;

/// Each add-on, and a command that shows it has loaded.
const ADD_ONS: [(&str, &str); 3] =
    [("pi-subagents", "subagents"), ("pi-web-access", "websearch"), ("pi-btw", "btw")];

pub const RPC: [&str; 6] = ["--mode", "rpc", "--provider", PROVIDER, "--model", MODEL];

/// Runs while the registry can still be reached. The data directory is kept for later runs.
pub fn install_add_ons() {
    let done = prepared("add-ons").join("installed");
    if !done.exists() {
        let world = World::new().online();
        let packages = ADD_ONS.map(|(name, _)| format!("npm:{name}")).join(" ");
        let mut setup = world.pis(["setup", "host"]);
        with_add_ons(&world, &mut setup).env("PIS_PACKAGES", packages).ok().lacks("could not be installed");
        world.write(done, "");
    }
}

pub fn jail(fixtures: &Fixtures) -> Vec<Line> {
    beside_plain_pi(fixtures.ordinary(), "Pi's first reply in the jail, 500 files", 41)
}

pub fn large(fixtures: &Fixtures) -> Vec<Line> {
    beside_plain_pi(fixtures.large(), "Pi's first reply in the jail, 50,000 files", 41)
}

pub fn container(fixtures: &Fixtures) -> Vec<Line> {
    let world = fixtures.ordinary();
    let (runtime, data) =
        (prepared("runtime").display().to_string(), prepared("add-ons").display().to_string());
    let mut docker = world.command("docker");
    docker.args(docker_run(world)).args(["--interactive", "--env=HOME=/tmp", "--env=PI_OFFLINE"]);
    docker.args([format!("--volume={runtime}:{runtime}:ro"), format!("--volume={data}:{data}")]);
    docker.args([
        "--env=PI_CODING_AGENT_DIR",
        "--env=PI_CODING_AGENT_SESSION_DIR=/tmp/sessions",
        "pis:latest",
    ]);
    docker.args(words());
    let ours = world.pis(["--engine", "container", "project"]);
    let [ours, docker] = race(3, [starter("pis", world, ours), starter("docker", world, docker)]);
    vec![Line::times("Pi's first reply in a container", &ours, &[&docker]).at_most(0.25)]
}

fn beside_plain_pi(world: &World, measure: &str, rounds: usize) -> Vec<Line> {
    let contenders =
        [starter("pis", world, world.pis(["project"])), starter("plain Pi", world, plain(world))];
    let [ours, plain] = race(rounds, contenders);
    vec![Line::times(measure, &ours, &[&plain]).at_most(1.05)]
}

fn starter<'a>(name: &str, world: &World, mut command: Command) -> Contender<'a> {
    world.write(prepared("add-ons").join("agent/models.json"), Model::scripted([]).models_json());
    with_add_ons(world, &mut command).args(RPC);
    contender(name, move || {
        let started = Instant::now();
        let mut pi = Rpc::start(&mut command);
        let reply = pi.ask(json!({"type": "get_commands"}));
        let took = ms(started.elapsed());
        for (add_on, own) in ADD_ONS {
            let loaded = reply["commands"].as_array().unwrap().iter().any(|command| command["name"] == own);
            assert!(loaded, "{command:?} did not load {add_on}: {reply}");
        }
        pi.finish();
        took
    })
}

/// Pi's caches know add-ons by their paths, so those stay where they were installed.
fn with_add_ons<'a>(world: &World, command: &'a mut Command) -> &'a mut Command {
    command.envs([
        ("PIS_DATA_DIR", prepared("add-ons")),
        ("PIS_DOCKER_HOME", world.data_dir().join("docker-home")),
        ("PIS_SESSION_DIR", world.data_dir().join("sessions")),
        ("PI_CODING_AGENT_DIR", prepared("add-ons").join("agent")),
        ("PI_CODING_AGENT_SESSION_DIR", world.home.join("plain-sessions")),
    ])
}

/// The runtime's Node and Pi.
pub fn words() -> Vec<OsString> {
    let mut settings = Settings::for_home(&prepared("worlds"));
    settings.runtime_dir = prepared("runtime");
    pis::pi::Runtime::find(&settings).unwrap().unwrap().command()
}

/// The same Pi, with no `pis`.
pub fn plain(world: &World) -> Command {
    let words = words();
    let mut command = world.command(&words[0]);
    command.args(&words[1..]);
    command
}

/// A Pi in RPC mode. It reads without polling, so a reply is seen as it arrives.
pub struct Rpc {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Rpc {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a command, requires that it succeeds, and returns its data.
    pub fn ask(&mut self, command: Value) -> Value {
        self.child.stdin.as_ref().unwrap().write_all(format!("{command}\n").as_bytes()).unwrap();
        let mut response = self.next("response");
        assert!(response["success"] == true, "{command}: {response}");
        response["data"].take()
    }

    pub fn next(&mut self, kind: &str) -> Value {
        let mut records =
            (&mut self.output).lines().filter_map(|line| serde_json::from_str(&line.unwrap()).ok());
        records.find(|record: &Value| record["type"] == kind).unwrap_or_else(|| panic!("Pi sent no {kind}"))
    }

    pub fn finish(mut self) {
        drop(self.child.stdin.take());
        std::io::copy(&mut self.output, &mut std::io::sink()).unwrap();
        assert!(self.child.wait().unwrap().success(), "Pi failed");
    }
}
