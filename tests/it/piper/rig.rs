//! A project, a GitHub and a scripted model for which the test itself speaks as Piper.
//!
//! A Worker's prompt is its script: each line that starts with `@` is one turn. The Reviewer takes
//! its turns from a queue.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::github::GitHub;
use crate::support::model::{Gate, Model, Reply, Request};
use crate::support::{Output, PATIENCE, Process, Run, World, wait_until};

pub const MODE: &str = r#"
[modes.local]
piper = { provider = "mock", model = "m1", thinking = "high" }
worker = { provider = "mock", model = "m2", thinking = "low" }
"#;

/// A project whose one check fails while there is a file named `broken`.
pub const PLAIN: &[(&str, &str)] = &[
    ("piedpiper.toml", "[checks.test]\nrun = ['sh', '-c', '! ls broken']\n"),
    ("a.txt", "one\n"),
    ("b.txt", "one\n"),
];

type Turn = (Request, Sender<Reply>);

pub struct Rig {
    pub model: Model,
    pub github: GitHub,
    pub world: World,
    turns: Receiver<Turn>,
    /// Piper's request that has yet to be answered.
    turn: Mutex<Option<Turn>>,
    cast: Arc<Cast>,
}

#[derive(Default)]
struct Cast {
    gates: Mutex<HashMap<String, Gate>>,
    reviewer: Mutex<VecDeque<Reply>>,
}

impl Cast {
    fn gate(&self, name: &str) -> Gate {
        self.gates.lock().unwrap().entry(name.into()).or_default().clone()
    }

    /// Once its script has run out, a Worker's summary is all that its tools said.
    fn worker(&self, request: &Request) -> Reply {
        let prompts = request.texts("user").join("\n");
        let mut script = prompts.lines().filter_map(|line| line.strip_prefix('@'));
        let Some(line) = script.nth(request.turn()) else {
            return Reply::text(format!("Done.\n{}", request.texts("tool").join("\n")));
        };
        match line.split_once(' ').unwrap_or((line, "")) {
            ("sh", command) => Reply::bash(command),
            ("wait", gate) => Reply::tool("read", json!({"path": "README.md"})).after(&self.gate(gate)),
            ("spend", tokens) => Reply::bash("true").usage(tokens.parse().unwrap(), 0),
            ("error", status) => Reply::error(status.parse().unwrap(), &format!("made-up failure {status}")),
            ("hang", _) => Reply::hang(),
            (tool, input) => Reply::tool(tool, serde_json::from_str(input).unwrap()),
        }
    }
}

impl Rig {
    /// The plain project, on GitHub as `acme/app`.
    pub fn new() -> Self {
        Self::with(World::new(), PLAIN)
    }

    pub fn with(world: World, files: &[(&str, &str)]) -> Self {
        let rig = Self::outside_git(world);
        files.iter().for_each(|(path, content)| drop(rig.world.write(path, content)));
        rig.world.git_init();
        rig.github.host(&rig.world, "acme/app", "origin");
        rig
    }

    pub fn outside_git(world: World) -> Self {
        let ((asked, turns), cast) = (channel(), Arc::<Cast>::default());
        let actors = cast.clone();
        let model = Model::answering(move |request| {
            if request.tools().contains(&"delegate") {
                let (answer, answered) = channel();
                let _ = asked.send((request.clone(), answer));
                answered.recv().unwrap_or_else(|_| Reply::error(400, "the test has moved on"))
            } else if !request.tools().contains(&"submit_review") {
                actors.worker(request)
            } else if request.last_text().contains("review is recorded") {
                Reply::text("Reviewed.")
            } else {
                actors.reviewer.lock().unwrap().pop_front().unwrap_or_else(|| verdict("accepted", &[]))
            }
        });
        world.write(world.agent_dir().join("models.json"), model.models_json());
        world.write(
            world.agent_dir().join("settings.json"),
            r#"{"retry": {"maxRetries": 1, "baseDelayMs": 1}}"#,
        );
        let rig = Self { model, github: GitHub::new(&world), world, turns, turn: Mutex::default(), cast };
        rig.configure("");
        rig
    }

    /// Writes the user's `piedpiper.toml`: `text`, and the mode `local`.
    pub fn configure(&self, text: &str) {
        self.world.write(self.world.config_dir().join("piedpiper.toml"), format!("{text}\n{MODE}"));
    }

    pub fn piedpiper(&self, args: &[&str]) -> Command {
        let mut command = self.world.command(self.world.bin.join("piedpiper"));
        command.args(args);
        command
    }

    /// Starts a change without a terminal. Piper's first request is then waiting.
    pub fn start(&self, options: &[&str]) -> Process {
        self.begin(&[&["--mode", "local"], options].concat())
    }

    pub fn resume(&self, options: &[&str]) -> Process {
        self.begin(&[options, &["--resume"]].concat())
    }

    fn begin(&self, options: &[&str]) -> Process {
        while self.turns.try_recv().is_ok() {}
        let mut process = self.piedpiper(&[&["-p", "Go."], options].concat()).start();
        wait_until("Piper asks its model", || {
            assert!(process.is_running(), "piedpiper has exited: {}", process.stderr());
            self.poll()
        });
        process
    }

    /// Takes Piper's next request, if it has come.
    pub fn poll(&self) -> bool {
        self.turns.try_recv().map(|turn| *self.turn.lock().unwrap() = Some(turn)).is_ok()
    }

    /// Waits for Piper's next request, and returns its newest message.
    #[track_caller]
    pub fn hear(&self) -> String {
        *self.turn.lock().unwrap() = Some(self.turns.recv_timeout(PATIENCE).expect("Piper asks its model"));
        self.request().last_text()
    }

    pub fn request(&self) -> Request {
        self.turn.lock().unwrap().as_ref().unwrap().0.clone()
    }

    pub fn reply(&self, reply: Reply) {
        let _ = self.turn.lock().unwrap().take().unwrap().1.send(reply);
    }

    /// Has Piper call a tool, and returns what the tool said.
    #[track_caller]
    pub fn call(&self, tool: &str, input: Value) -> Said {
        self.reply(Reply::tool(tool, input));
        Said(self.hear())
    }

    /// Has Piper say its last words, and waits for the exit.
    #[track_caller]
    pub fn finish(&self, process: Process) -> Output {
        self.reply(Reply::text("All done."));
        process.wait().ok().stdout_has("All done.")
    }

    #[track_caller]
    pub fn delegate(&self, scope: &[&str], prompt: &str) -> String {
        self.call("delegate", json!({"permission": "write", "scope": scope, "prompt": prompt})).id("run-")
    }

    #[track_caller]
    pub fn report(&self, run: &str) -> Said {
        self.call("agent_wait", json!({"run_id": run}))
    }

    /// The report of a writer that runs one shell command.
    #[track_caller]
    pub fn work(&self, scope: &[&str], command: &str) -> Said {
        self.report(&self.delegate(scope, &format!("Do the work\n@sh {command}")))
    }

    /// As [`Rig::work`], starting from the result that `earlier` names.
    #[track_caller]
    pub fn rework(&self, earlier: &Said, scope: &[&str], command: &str) -> Said {
        let (prompt, result) = (format!("Go on\n@sh {command}"), earlier.id("result-"));
        let input = json!({"permission": "write", "scope": scope, "prompt": prompt, "from_result": result});
        self.report(&self.call("delegate", input).id("run-"))
    }

    #[track_caller]
    pub fn integrate(&self, report: &Said) -> Said {
        self.call("integrate_result", json!({"result_id": report.id("result-")}))
    }

    /// Has a writer run `command`, and integrates its result.
    #[track_caller]
    pub fn land(&self, command: &str) -> Said {
        let report = self.work(&["."], command);
        self.integrate(&report).has("Integrated");
        report
    }

    #[track_caller]
    pub fn deliver(&self, review: bool) -> Said {
        self.call(
            "deliver_change",
            json!({"title": "The change", "requirements": "As asked.", "review": review}),
        )
    }

    pub fn open(&self, gate: &str) {
        self.cast.gate(gate).open();
    }

    pub fn reviewer(&self, turns: impl IntoIterator<Item = Reply>) {
        self.cast.reviewer.lock().unwrap().extend(turns);
    }

    /// The first request of a Worker whose prompt holds `words`, once it has had `turn` turns.
    pub fn worker_request(&self, words: &str, turn: usize) -> Request {
        self.model
            .wait_for(|request| request.model() == "m2" && request.turn() == turn && request.mentions(words))
    }

    /// The newest change.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.piedpiper(&["status", "--json"]).ok().json()
    }

    pub fn field(&self, pointer: &str) -> String {
        self.status()
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_else(|| panic!("no {pointer}"))
            .to_owned()
    }

    pub fn branch(&self) -> String {
        self.field("/branch/name")
    }

    pub fn directory(&self) -> PathBuf {
        self.world.data_dir().join("piedpiper").join(self.field("/id"))
    }

    /// A file on the change's branch.
    pub fn show(&self, path: &str) -> String {
        self.world.git(["show", &format!("{}:{path}", self.branch())])
    }

    /// The paths that the change alters.
    pub fn changed(&self) -> Value {
        self.piedpiper(&["diff", "--json"]).ok().json()["paths"].clone()
    }

    /// Runs a script in someone else's clone of `acme/app`.
    pub fn colleague(&self, script: &str) {
        let clone = "cd $(mktemp -d) && git clone -q https://github.com/acme/app.git . && ";
        self.world.sh(&format!("{clone}{script}")).ok();
    }
}

pub fn verdict(verdict: &str, blocking: &[&str]) -> Reply {
    Reply::tool(
        "submit_review",
        json!({"verdict": verdict, "summary": "I read it all.", "blocking": blocking}),
    )
}

/// What a tool told Piper.
pub struct Said(pub String);

impl Said {
    #[track_caller]
    pub fn has(self, words: &str) -> Self {
        assert!(self.0.contains(words), "expected {words:?} in:\n{}", self.0);
        self
    }

    #[track_caller]
    pub fn lacks(self, words: &str) -> Self {
        assert!(!self.0.contains(words), "did not expect {words:?} in:\n{}", self.0);
        self
    }

    /// The first ID of this kind.
    #[track_caller]
    pub fn id(&self, kind: &str) -> String {
        let at = self.0.find(kind).unwrap_or_else(|| panic!("no {kind} in:\n{}", self.0));
        self.0[at..at + kind.len() + 12].to_owned()
    }
}
